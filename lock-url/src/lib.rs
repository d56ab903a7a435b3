#![doc = include_str!("../README.md")]

mod login;
mod mistake;
mod options;
mod url;

pub use login::split_login;
pub use mistake::Mistake;
pub use options::{Options, plain};
pub use url::{Url, host_and_port, split_port};
