//! The annotated function.

use syn::Error;
use syn::parse::{Parse, ParseStream};

use super::arguments::{self, Argument};
use super::boxed_future::{Body, BoxedFuture};
use super::item::Item;

/// A function that a lock can go around.
pub(crate) struct Function {
    pub(crate) item: Item,
    pub(crate) body: Body,
    pub(crate) arguments: Vec<Argument>,
}

impl Parse for Function {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let item: Item = input.parse()?;
        let body = if item.signature.asyncness.is_some() {
            Body::AsyncFn
        } else if let Some(future) = BoxedFuture::find(&item) {
            Body::Boxed(Box::new(future))
        } else {
            return Err(Error::new(
                item.signature.fn_token.span,
                "`#[distributed_lock]` needs an `async fn`; add `async`, or call \
                 `manager.lock(key).acquire_blocking()` from blocking code",
            ));
        };
        let arguments = arguments::of(&item.signature, &body);
        Ok(Self { item, body, arguments })
    }
}
