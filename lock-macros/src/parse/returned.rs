//! Work that a return type shows to be unfinished when the function returns.

use proc_macro2::{Ident, TokenStream, TokenTree};

pub(crate) const FUTURES: &[&str] =
    &["Future", "TryFuture", "IntoFuture", "BoxFuture", "LocalBoxFuture"];
pub(crate) const OTHER_WORK: &[&str] =
    &["Stream", "TryStream", "BoxStream", "LocalBoxStream", "JoinHandle", "JoinSet"];

/// The first of `names` in a type.
pub(crate) fn named_in(written: TokenStream, names: &[&str]) -> Option<Ident> {
    written.into_iter().find_map(|token| match token {
        TokenTree::Ident(word) => names.iter().any(|name| word == name).then_some(word),
        TokenTree::Group(group) => named_in(group.stream(), names),
        _ => None,
    })
}
