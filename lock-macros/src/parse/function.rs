//! The annotated function. Its body stays unparsed, so a half-typed one passes through.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, TokenStreamExt};
use syn::parse::{Parse, ParseStream};
use syn::token::Brace;
use syn::{Attribute, Error, Signature, Token, Visibility, braced};

use super::arguments::{self, Argument};
use super::boxed_future::BoxedFuture;

/// Any function with a body.
pub(crate) struct Item {
    pub(crate) attributes: Vec<Attribute>,
    visibility: Visibility,
    defaultness: Option<Token![default]>,
    pub(crate) signature: Signature,
    pub(crate) brace: Brace,
    inner_attributes: Vec<Attribute>,
    pub(crate) statements: TokenStream,
}

/// A function that a lock can go around.
pub(crate) struct Function {
    pub(crate) item: Item,
    pub(crate) body: Body,
    pub(crate) arguments: Vec<Argument>,
}

/// Where the awaited code is.
pub(crate) enum Body {
    AsyncFn,
    Boxed(Box<BoxedFuture>),
}

impl Parse for Item {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let defaultness = input.parse()?;
        let signature: Signature = input.parse().map_err(|_| {
            Error::new(Span::call_site(), "`#[distributed_lock]` goes on an `async fn`")
        })?;
        if input.peek(Token![;]) {
            return Err(Error::new(
                signature.ident.span(),
                "this method has no body to lock; put `#[distributed_lock]` on each implementation",
            ));
        }
        let content;
        let brace = braced!(content in input);
        let inner_attributes = content.call(Attribute::parse_inner)?;
        let statements = content.parse()?;
        Ok(Self {
            attributes,
            visibility,
            defaultness,
            signature,
            brace,
            inner_attributes,
            statements,
        })
    }
}

impl ToTokens for Item {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.append_all(&self.attributes);
        self.visibility.to_tokens(tokens);
        self.defaultness.to_tokens(tokens);
        self.signature.to_tokens(tokens);
        self.brace.surround(tokens, |tokens| {
            tokens.append_all(&self.inner_attributes);
            self.statements.to_tokens(tokens);
        });
    }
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
