//! What each part of the expansion works from.

use proc_macro2::{Span, TokenStream};

use crate::parse::Function;
use crate::validate::Plan;

/// Yields the value of a `Result`, or leaves for the error handler.
pub(super) fn or_fail(result: &TokenStream) -> TokenStream {
    code! {
        match #result {
            ::core::result::Result::Ok(__lock_value) => __lock_value,
            ::core::result::Result::Err(__lock_error) => break '__lock __lock_error,
        }
    }
}

pub(super) struct Expansion<'a> {
    pub(super) function: &'a Function,
    pub(super) plan: &'a Plan,
    /// The path to `lock-core`.
    pub(super) core: TokenStream,
}

impl Expansion<'_> {
    /// The path to a function in `lock_core::__private`, whose errors are shown at `place`.
    pub(super) fn private(&self, function: &str, place: Span) -> TokenStream {
        let relocate = |mut token: proc_macro2::TokenTree| {
            token.set_span(token.span().located_at(place));
            token
        };
        let core: TokenStream = self.core.clone().into_iter().map(relocate).collect();
        let function = proc_macro2::Ident::new(function, Span::mixed_site().located_at(place));
        code!(at place => #core::__private::#function)
    }
}
