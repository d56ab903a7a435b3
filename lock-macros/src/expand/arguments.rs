//! Handing the arguments to the options, and then to the body.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, FnArg, Pat, PatIdent, ReceiverKind, parse_quote};

use super::mentions::Mentions;
use crate::parse::{Argument, Binding, Body, Function, edit_rebinding};

/// Leaves a plain name in the signature for each value that the body takes.
pub(super) fn hold_in_signature(function: &mut Function) {
    if matches!(function.body, Body::Boxed(_)) {
        return;
    }
    for argument in &function.arguments {
        if let Some(holder) = argument.binding.holder()
            && let FnArg::Typed(parameter) = &mut function.item.signature.inputs[argument.position]
        {
            *parameter.pat = parse_quote!(#holder);
            parameter.attrs.retain(|attribute| !expects_unused(attribute));
        }
    }
}

/// Binds the arguments in the body just as the compiler does for an `async fn`, so they are dropped
/// in the same order, and before the release. A captured `self` goes last, as it should.
pub(super) fn move_into_body(function: &Function, used_by_options: &Mentions) -> TokenStream {
    let mut statements = TokenStream::new();
    if let Some(receiver) = function.item.signature.receiver()
        && !matches!(receiver.kind, ReceiverKind::Reference(..))
    {
        let receiver = receiver.self_token;
        statements.extend(code!(let _ = &#receiver;));
    }
    for argument in &function.arguments {
        let Some(holder) = argument.binding.holder() else { continue };
        let (pattern, conditions) = (&argument.pattern, conditions(argument));
        if matches!(argument.binding, Binding::Destructured(_)) {
            statements.extend(code!(#conditions let mut #holder = #holder;));
        } else if holder.to_string().starts_with('_') {
            statements.extend(code! {
                #[allow(clippy::used_underscore_binding, clippy::no_effect_underscore_binding)]
            });
        }
        let attributes = argument.attributes.iter().filter(|attribute| follows_binding(attribute));
        statements.extend(code!(#(#attributes)* let #pattern = #holder;));
        // An argument that only an option reads is not unused.
        for PatIdent { ident, .. } in mentioned(argument, used_by_options) {
            statements.extend(code!(#conditions let _ = &#ident;));
        }
    }
    statements
}

/// `#[async_trait]` has bound the arguments already, and would call one unused that only an option
/// reads.
pub(super) fn excuse_unused(
    function: &Function,
    statements: &TokenStream,
    used_by_options: &Mentions,
) -> TokenStream {
    let allow = code!(#[allow(unused_variables)]);
    let mut statements = statements.clone();
    for argument in &function.arguments {
        if let Some(holder) = argument.binding.holder()
            && mentioned(argument, used_by_options).next().is_some()
            && let Some((_, edited)) = edit_rebinding(statements.clone(), holder, &allow)
        {
            statements = edited;
        }
    }
    statements
}

/// Binds the names that `reader` takes from patterns, without moving anything: each is a copy if
/// its type is `Copy`, and a reference otherwise.
pub(super) fn peek(function: &Function, reader: &TokenStream, core: &TokenStream) -> TokenStream {
    destructured(function, reader, |argument, holder, mentions| {
        let mut pattern = argument.pattern.clone();
        WithoutBindingModes.visit_pat_mut(&mut pattern);
        let copies = mentioned(argument, mentions).filter(|name| name.by_ref.is_none());
        let copies = copies.map(|name| &name.ident);
        let allow = code!(#[allow(unused_variables)]);
        let conditions = conditions(argument);
        code! {
            #conditions #allow let #pattern = &#holder;
            #(#conditions #allow let #copies = {
                use #core::__private::PeekByReference as _;
                #core::__private::Peek(#copies).peek()
            };)*
        }
    })
}

/// Binds the names that `fallback` takes from patterns by value, since the body will not run.
pub(super) fn take_for_fallback(function: &Function, fallback: &TokenStream) -> TokenStream {
    destructured(function, fallback, |argument, holder, _| {
        let (pattern, conditions) = (&argument.pattern, conditions(argument));
        code! {
            #conditions let mut #holder = #holder;
            #conditions #[allow(unused_variables, unused_mut)] let #pattern = #holder;
        }
    })
}

/// Calls `bind` for each pattern that binds a name which `reader` mentions.
fn destructured(
    function: &Function,
    reader: &TokenStream,
    bind: impl Fn(&Argument, &proc_macro2::Ident, &Mentions) -> TokenStream,
) -> TokenStream {
    let mut statements = TokenStream::new();
    let mut mentions = None;
    for argument in &function.arguments {
        let Binding::Destructured(holder) = &argument.binding else { continue };
        let mentions = mentions.get_or_insert_with(|| Mentions::of(reader));
        if mentioned(argument, mentions).next().is_some() {
            statements.extend(bind(argument, holder, mentions));
        }
    }
    statements
}

fn mentioned<'a>(
    argument: &'a Argument,
    mentions: &'a Mentions,
) -> impl Iterator<Item = &'a PatIdent> {
    argument.names.iter().filter(|name| mentions.contains(&name.ident))
}

fn conditions(argument: &Argument) -> TokenStream {
    let conditions =
        argument.attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    code!(#(#conditions)*)
}

/// Other attributes on a parameter belong to other macros, which look for them in the signature.
fn follows_binding(attribute: &Attribute) -> bool {
    let copied = ["cfg", "cfg_attr", "allow", "warn", "deny", "forbid"];
    copied.iter().any(|name| attribute.path().is_ident(name)) || expects_unused(attribute)
}

/// Such an expectation is met where the body binds the name, and would be unmet in the signature.
fn expects_unused(attribute: &Attribute) -> bool {
    attribute.path().is_ident("expect")
        && attribute.meta.to_token_stream().to_string().contains("unused")
}

/// Makes a pattern fit to match through a reference, where `mut`, `ref` and `&` are not allowed.
struct WithoutBindingModes;

impl VisitMut for WithoutBindingModes {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        while let Pat::Reference(reference) = pattern {
            *pattern = (*reference.pat).clone();
        }
        if let Pat::Ident(name) = pattern {
            (name.by_ref, name.mutability) = (None, None);
        }
        visit_mut::visit_pat_mut(self, pattern);
    }
}
