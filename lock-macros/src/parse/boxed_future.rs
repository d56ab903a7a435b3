//! The shape that `#[async_trait]` leaves behind: a plain `fn` whose whole body is
//! `Box::pin(async move { … })`. The lock belongs inside that block.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::token::Brace;
use syn::visit_mut::VisitMut;
use syn::{AssocType, Error, Path, Token, Type, braced, parenthesized};

use super::item::Item;

/// Where the awaited code is.
pub(crate) enum Body {
    AsyncFn,
    /// Nowhere: it blocks.
    Plain,
    Boxed(Box<BoxedFuture>),
}

pub(crate) struct BoxedFuture {
    /// `Box::pin`, as it was spelt.
    pub(crate) constructor: Path,
    pub(crate) brace: Brace,
    pub(crate) statements: TokenStream,
    /// The `T` of `Future<Output = T>`, unless an alias hides it.
    pub(crate) output: Option<Type>,
}

impl BoxedFuture {
    pub(super) fn find(item: &Item) -> Option<Self> {
        let mut future = Self::parse_call.parse2(item.statements.clone()).ok()?;
        let mut output = FutureOutput(None);
        output.visit_return_type_mut(&mut item.signature.output.clone());
        future.output = output.0;
        Some(future)
    }

    fn parse_call(input: ParseStream) -> syn::Result<Self> {
        let constructor: Path = input.parse()?;
        let names = constructor.segments.iter().rev().map(|segment| segment.ident.to_string());
        if !names.take(2).eq(["pin", "Box"]) {
            return Err(Error::new_spanned(constructor, "expected `Box::pin`"));
        }
        let (argument, block);
        parenthesized!(argument in input);
        argument.parse::<Token![async]>()?;
        argument.parse::<Token![move]>()?;
        let brace = braced!(block in argument);
        Ok(Self { constructor, brace, statements: block.parse()?, output: None })
    }
}

struct FutureOutput(Option<Type>);

impl VisitMut for FutureOutput {
    fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
        if binding.ident == "Output" {
            self.0.get_or_insert_with(|| binding.ty.clone());
        }
    }
}

/// Finds the statement in which `#[async_trait]` moves `parameter` into the future, and returns the
/// pattern that it binds and the statements with `prefix` put before that one.
///
/// The search descends into groups, since another attribute may have wrapped the block by now.
pub(crate) fn edit_rebinding(
    statements: TokenStream,
    parameter: &Ident,
    prefix: &TokenStream,
) -> Option<(TokenStream, TokenStream)> {
    let mut tokens: Vec<TokenTree> = statements.into_iter().collect();
    for at in 0..tokens.len() {
        if let Some(pattern) = rebound_pattern(&tokens[at..], parameter) {
            let pattern = pattern.iter().cloned().collect();
            tokens.splice(at..at, prefix.clone());
            return Some((pattern, tokens.into_iter().collect()));
        }
        if let TokenTree::Group(group) = &mut tokens[at]
            && let Some((pattern, edited)) = edit_rebinding(group.stream(), parameter, prefix)
        {
            let span = group.span();
            *group = Group::new(group.delimiter(), edited);
            group.set_span(span);
            return Some((pattern, tokens.into_iter().collect()));
        }
    }
    None
}

/// Matches `let PATTERN = parameter;` and `let PATTERN = { let parameter = …; parameter };`.
fn rebound_pattern<'a>(tokens: &'a [TokenTree], parameter: &Ident) -> Option<&'a [TokenTree]> {
    let is_parameter = |token: &TokenTree| matches!(token, TokenTree::Ident(i) if i == parameter);
    let rest = match tokens.split_first()? {
        (TokenTree::Ident(keyword), rest) if keyword == "let" => rest,
        _ => return None,
    };
    let end = rest.iter().position(|token| is_punct(token, ';'))?;
    let [pattern @ .., equals, value] = &rest[..end] else { return None };
    let moves_parameter = match value {
        TokenTree::Group(block) if block.delimiter() == Delimiter::Brace => {
            block.stream().into_iter().nth(1).is_some_and(|token| is_parameter(&token))
        }
        token => is_parameter(token),
    };
    (is_punct(equals, '=') && moves_parameter).then_some(pattern)
}

fn is_punct(token: &TokenTree, expected: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == expected)
}
