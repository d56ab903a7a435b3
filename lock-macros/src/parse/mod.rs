//! Tokens to syntax. Nothing here knows what a value means.

mod arguments;
mod boxed_future;
mod function;
mod item;
mod options;
mod returned;
mod template;

pub(crate) use arguments::{Argument, Binding};
pub(crate) use boxed_future::{Body, edit_rebinding};
pub(crate) use function::Function;
pub(crate) use item::Item;
pub(crate) use options::{Options, Setting, lease_name};
pub(crate) use template::{Piece, Placeholder, identifier, parse_template};
