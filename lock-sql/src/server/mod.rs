//! The connections to a database server, and whether its answers may be believed.
//!
//! A backend implements [`Driver`], and shares one [`Database`]. Each runtime has its own
//! [`Connections`], on which statements run, and a [`Verifier`], through which calls go.

mod database;
mod driver;
mod health;
mod line;
mod overdue;
mod pool;
mod pooled;
mod session;
mod settings;
mod survey;
mod verdict;

pub use database::Database;
pub use driver::{Driver, Failure, NoConnection, Sighting};
pub use pool::Connections;
pub use pooled::Pooled;
pub use settings::Settings;
pub use verdict::Verifier;
