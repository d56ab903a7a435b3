//! Keys: templates resolved against the function's arguments, and their limits.

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprArray, ExprLit, Index, Lit, LitStr};

use crate::limits::{MAX_KEY_BYTES, MAX_KEYS};
use crate::parse::{Function, Piece, Placeholder, identifier, parse_template};
use crate::suggest::suggestion;

pub(crate) enum Keys {
    One(Key),
    Listed(Vec<Key>),
    Collection(Expr),
}

pub(crate) enum Key {
    /// The arguments for `format!`.
    Template(TokenStream),
    Expression(Expr),
}

impl Keys {
    pub(super) fn one(value: &Expr, function: &Function) -> syn::Result<Self> {
        if matches!(value, Expr::Array(_)) {
            return Err(Error::new_spanned(value, "`key` takes one key; write `keys = [...]`"));
        }
        Key::new(value, function).map(Self::One)
    }

    pub(super) fn many(value: &Expr, function: &Function) -> syn::Result<Self> {
        match value {
            Expr::Array(array) => {
                if array.elems.iter().map(name).collect::<HashSet<_>>().len() > MAX_KEYS {
                    let fix = "one call takes at most 1,000 keys; lock a coarser key";
                    return Err(Error::new_spanned(array, fix));
                }
                let keys = array.elems.iter().map(|key| Key::new(key, function));
                keys.collect::<syn::Result<_>>().map(Self::Listed)
            }
            Expr::Lit(_) => Err(Error::new_spanned(
                value,
                "`keys` and `any` take an array or a collection; write `key = …` for one key",
            )),
            _ => Ok(Self::Collection(value.clone())),
        }
    }
}

impl Key {
    pub(super) fn new(value: &Expr, function: &Function) -> syn::Result<Self> {
        match value {
            Expr::Lit(ExprLit { lit: Lit::Str(template), .. }) => {
                let scope = Scope { function, span: template.span() };
                let arguments = scope.format_arguments(&template.value());
                arguments.map(Self::Template).map_err(|fix| Error::new(template.span(), fix))
            }
            Expr::Lit(_) => Err(Error::new_spanned(value, "a key is text; put it in quotes")),
            _ => Ok(Self::Expression(value.clone())),
        }
    }
}

/// Looks through `&…`, `(…)` and `vec![…]` around templates, which would otherwise be taken as fixed
/// text without a word.
pub(super) fn uncovered(value: Expr) -> Expr {
    let inner = match &value {
        Expr::Reference(reference) => uncovered((*reference.expr).clone()),
        Expr::Paren(parenthesized) => uncovered((*parenthesized.expr).clone()),
        Expr::Macro(call) if call.mac.path.is_ident("vec") => {
            let items = &call.mac.tokens;
            let array = syn::parse2(quote_spanned!(call.span()=> [#items]));
            return array.map_or(value, |array| uncovered(Expr::Array(array)));
        }
        Expr::Array(array) => {
            let elems = array.elems.iter().cloned().map(uncovered).collect();
            Expr::Array(ExprArray { elems, ..array.clone() })
        }
        Expr::Group(group) => return uncovered((*group.expr).clone()),
        _ => return value,
    };
    if matches!(inner, Expr::Lit(_) | Expr::Array(_)) { inner } else { value }
}

/// The text of a template, or the source of an expression.
pub(super) fn name(value: &Expr) -> String {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Str(template), .. }) => template.value(),
        Expr::Array(array) => array.elems.iter().map(name).collect::<Vec<_>>().join(", "),
        _ => value.to_token_stream().to_string(),
    }
}

/// What one template can name.
struct Scope<'a> {
    function: &'a Function,
    span: Span,
}

impl Scope<'_> {
    fn format_arguments(&self, template: &str) -> Result<TokenStream, String> {
        let mut format = String::new();
        let mut fixed_bytes = 0;
        let mut values = Vec::new();
        let mut counts = Vec::new();
        for piece in parse_template(template)? {
            match piece {
                Piece::Text(text) => {
                    fixed_bytes += text.len();
                    format += &text.replace('{', "{{").replace('}', "}}");
                }
                Piece::Placeholder(placeholder) => {
                    let colon = if placeholder.spec.is_empty() { "" } else { ":" };
                    format += &format!("{{{}{colon}{}}}", values.len(), placeholder.spec);
                    values.push(self.value(&placeholder)?);
                    counts.extend(placeholder.counts);
                }
            }
        }
        if template.is_empty() || fixed_bytes > MAX_KEY_BYTES {
            return Err(format!("a key must be 1 to 2,048 bytes long; this one has {fixed_bytes}"));
        }
        counts.sort();
        counts.dedup();
        for count in counts {
            let (label, value) = (identifier(&count, self.span), self.variable(&count)?);
            values.push(quote_spanned!(self.span=> #label = #value));
        }
        let format = LitStr::new(&format, Span::mixed_site().located_at(self.span));
        Ok(quote_spanned!(self.span=> #format #(, #values)*))
    }

    fn value(&self, placeholder: &Placeholder) -> Result<TokenStream, String> {
        let path = match placeholder.path.as_slice() {
            [name] => vec![self.variable(name)?],
            path => path.iter().map(|segment| identifier(segment, self.span)).collect(),
        };
        // Marked as generated, or the compiler would offer to replace the template with one field.
        let span = Span::mixed_site().located_at(self.span);
        let fields = placeholder.fields.iter().map(|field| match field.parse() {
            Ok(index) => Index { index, span }.into_token_stream(),
            Err(_) => identifier(field, span).into_token_stream(),
        });
        Ok(quote_spanned!(self.span=> #(#path)::* #(.#fields)*))
    }

    /// An argument keeps its own hygiene, so a template works when a macro supplies either one.
    fn variable(&self, name: &str) -> Result<Ident, String> {
        let receiver = self.function.item.signature.receiver();
        let receiver = receiver.map(|receiver| Ident::from(receiver.self_token));
        let arguments = self.function.arguments.iter().flat_map(|argument| &argument.names);
        let known: Vec<Ident> =
            receiver.into_iter().chain(arguments.map(|name| name.ident.clone())).collect();
        if let Some(argument) = known.iter().find(|argument| argument.unraw() == name) {
            let mut argument = argument.clone();
            argument.set_span(argument.span().located_at(self.span));
            Ok(argument)
        } else if name.trim_start_matches('_').starts_with(char::is_uppercase) {
            // A constant, which only the compiler can look up.
            Ok(identifier(name, self.span))
        } else {
            let names: Vec<String> = known.iter().map(|name| name.unraw().to_string()).collect();
            Err(format!("`{name}` in this key is not an argument; {}", suggestion(name, &names)))
        }
    }
}
