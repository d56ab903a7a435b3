//! Annotated functions that the tests of `lock-macros` call.

#![forbid(unsafe_code)]
#![deny(clippy::pedantic)]

mod twins;

use ::locks as core_path;

pub use twins::drop_orders;
