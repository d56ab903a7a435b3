//! The function's parameters, and the names that they bind.

use proc_macro2::{Ident, Span, TokenStream};
use quote::format_ident;
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Pat, PatIdent, PatType, Signature, Type};

use super::boxed_future::{Body, edit_rebinding};

/// A parameter other than the receiver.
pub(crate) struct Argument {
    /// Its index in the signature.
    pub(crate) position: usize,
    pub(crate) attributes: Vec<Attribute>,
    /// As the user wrote it.
    pub(crate) pattern: Pat,
    pub(crate) names: Vec<PatIdent>,
    pub(crate) binding: Binding,
}

/// How a parameter's names come to be bound.
pub(crate) enum Binding {
    /// By the signature, once. The value has no destructor to put in order.
    InPlace,
    /// By the signature, and again by the body, which takes the value.
    Named(Ident),
    /// By the body alone. Until then the whole value waits under this name, because the parts that
    /// a pattern leaves out must be dropped under the lock too.
    Destructured(Ident),
}

impl Binding {
    /// The variable from which the body takes the value.
    pub(crate) fn holder(&self) -> Option<&Ident> {
        match self {
            Self::InPlace => None,
            Self::Named(holder) | Self::Destructured(holder) => Some(holder),
        }
    }
}

pub(super) fn of(signature: &Signature, body: &Body) -> Vec<Argument> {
    let argument = |(position, input): (usize, &FnArg)| {
        let FnArg::Typed(parameter) = input else { return None };
        let (mut pattern, binding) = match body {
            _ if matches!(*parameter.ty, Type::Reference(_)) => in_place(parameter),
            Body::AsyncFn | Body::Plain => of_async_fn(parameter, position),
            Body::Boxed(future) => {
                of_async_trait(parameter, &future.statements).unwrap_or_else(|| in_place(parameter))
            }
        };
        let mut names = BoundNames(Vec::new());
        names.visit_pat_mut(&mut pattern);
        let attributes = parameter.attrs.clone();
        Some(Argument { position, attributes, pattern, names: names.0, binding })
    };
    signature.inputs.iter().enumerate().filter_map(argument).collect()
}

fn in_place(parameter: &PatType) -> (Pat, Binding) {
    ((*parameter.pat).clone(), Binding::InPlace)
}

fn of_async_fn(parameter: &PatType, position: usize) -> (Pat, Binding) {
    let binding = match plain_name(&parameter.pat) {
        Some(name) => Binding::Named(name.clone()),
        None => Binding::Destructured(format_ident!("__arg{position}", span = Span::mixed_site())),
    };
    ((*parameter.pat).clone(), binding)
}

/// `#[async_trait]` has already moved the user's pattern from the signature into the body.
fn of_async_trait(parameter: &PatType, statements: &TokenStream) -> Option<(Pat, Binding)> {
    let holder = plain_name(&parameter.pat)?;
    let (pattern, _) = edit_rebinding(statements.clone(), holder, &TokenStream::new())?;
    let pattern = Pat::parse_single.parse2(pattern).ok()?;
    if plain_name(&pattern) == Some(holder) {
        Some((pattern, Binding::Named(holder.clone())))
    } else {
        let is_renamed = holder.to_string().starts_with("__arg");
        is_renamed.then(|| (pattern, Binding::Destructured(holder.clone())))
    }
}

fn plain_name(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(PatIdent { by_ref: None, subpat: None, ident, .. }) => Some(ident),
        _ => None,
    }
}

struct BoundNames(Vec<PatIdent>);

impl VisitMut for BoundNames {
    fn visit_pat_ident_mut(&mut self, name: &mut PatIdent) {
        // A capitalised name is a unit struct or a constant, which binds nothing.
        let is_binding = !name.ident.unraw().to_string().starts_with(char::is_uppercase);
        if is_binding && self.0.iter().all(|known| known.ident != name.ident) {
            self.0.push(name.clone());
        }
        visit_mut::visit_pat_ident_mut(self, name);
    }
}
