//! The annotated function.

use proc_macro2::Ident;
use quote::ToTokens;
use syn::Error;
use syn::parse::{Parse, ParseStream};

use super::arguments::{self, Argument};
use super::boxed_future::{Body, BoxedFuture};
use super::item::Item;
use super::returned::{FUTURES, OTHER_WORK, named_in};

/// A function that a lock can go around.
pub(crate) struct Function {
    pub(crate) item: Item,
    pub(crate) body: Body,
    pub(crate) arguments: Vec<Argument>,
}

impl Function {
    /// The part of its value's type that names a future, a stream or a task.
    pub(crate) fn returned_work(&self) -> Option<Ident> {
        let value = match &self.body {
            Body::Boxed(future) => future.output.to_token_stream(),
            Body::AsyncFn | Body::Plain => self.item.signature.output.to_token_stream(),
        };
        named_in(value, &[FUTURES, OTHER_WORK].concat())
    }
}

impl Parse for Function {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let item: Item = input.parse()?;
        let body = if item.signature.asyncness.is_some() {
            Body::AsyncFn
        } else if let Some(future) = BoxedFuture::find(&item) {
            Body::Boxed(Box::new(future))
        } else if let Some(future) = named_in(item.signature.output.to_token_stream(), FUTURES) {
            return Err(Error::new(
                future.span(),
                "the future that this returns would run after the lock is released; write an `async fn`",
            ));
        } else {
            Body::Plain
        };
        let arguments = arguments::of(&item.signature, &body);
        Ok(Self { item, body, arguments })
    }
}
