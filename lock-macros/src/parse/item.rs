//! A function's outline. Its body stays unparsed, so a half-typed one passes through.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, TokenStreamExt};
use syn::parse::{Parse, ParseStream};
use syn::token::Brace;
use syn::{Attribute, Error, Signature, Token, Visibility, braced};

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

impl Parse for Item {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let attributes = input.call(Attribute::parse_outer)?;
        let visibility = input.parse()?;
        let defaultness = input.parse()?;
        let signature: Signature = input.parse().map_err(|_| {
            Error::new(Span::call_site(), "`#[distributed_lock]` goes on a function")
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
