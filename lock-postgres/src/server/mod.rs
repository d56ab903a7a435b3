//! The connections to the server, and whether its answers may be believed.

pub(crate) mod database;
pub(crate) mod description;
pub(crate) mod pool;
pub(crate) mod pooled;
pub(crate) mod session;
pub(crate) mod statements;
pub(crate) mod verdict;

mod health;
mod overdue;
mod survey;
