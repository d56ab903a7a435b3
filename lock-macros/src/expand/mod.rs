//! Meaning to code: build the request, enter the section, run the body in it.
//!
//! Generated code carries the mixed-site span, which keeps its variables apart from the user's and
//! lints away from it. Their names still have a prefix, since hygiene does not hide constants.

/// `quote!`, with the mixed-site span, optionally shown at a token of the user's.
macro_rules! code {
    (at $place:expr => $($tokens:tt)*) => {{
        let span = proc_macro2::Span::mixed_site().located_at($place);
        quote::quote_spanned!(span=> $($tokens)*)
    }};
    ($($tokens:tt)*) => {{
        let span = proc_macro2::Span::mixed_site();
        quote::quote_spanned!(span=> $($tokens)*)
    }};
}

mod arguments;
mod context;
mod mentions;
mod request;

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::token::Brace;
use syn::{Attribute, Error, ReturnType, Type, parse_quote};

use self::context::{Expansion, or_fail};
use self::mentions::Mentions;
use crate::parse::{Binding, Body, Function, Item, lease_name};
use crate::validate::Plan;

pub(crate) fn locked_function(
    mut function: Function,
    plan: &Plan,
    options: &TokenStream,
) -> TokenStream {
    let core = plan.core.as_ref().map_or_else(|| code!(::lock_core), ToTokens::to_token_stream);
    if must_follow_instrument(&function) {
        function.item.attributes.push(parse_quote!(#[#core::distributed_lock(#options)]));
        return function.item.into_token_stream();
    }

    let expansion = Expansion { function: &function, plan, core };
    let request = request::build(&expansion);
    let mut used = Mentions::of(&request);
    for expression in [&plan.when, &plan.on_busy, &plan.on_error] {
        used.add(expression.to_token_stream());
    }
    let statements = match &function.body {
        Body::AsyncFn | Body::Plain => {
            let rebound = arguments::move_into_body(&function, &used);
            let block = braced(function.item.brace, &function.item.statements);
            // A match arm drops the block's last temporaries before the arguments, as the body of
            // an `async fn` does, and the block keeps the drop order of its own edition.
            expansion.run_locked(&request, &code!(#rebound match () { () => #block }))
        }
        Body::Boxed(future) => {
            let statements = arguments::excuse_unused(&function, &future.statements, &used);
            let block = braced(future.brace, &statements);
            let locked = expansion.run_locked(&request, &code!(match () { () => #block }));
            let constructor = &future.constructor;
            code!(#constructor(async move { #locked }))
        }
    };
    arguments::hold_in_signature(&mut function);
    function.item.statements = statements;
    function.item.into_token_stream()
}

/// The error, and the item as it was, so that its callers and the editor carry on.
pub(crate) fn stand_in(options: &TokenStream, item: &TokenStream, error: &Error) -> TokenStream {
    let error = error.to_compile_error();
    let Ok(mut function) = syn::parse2::<Item>(item.clone()) else {
        return code!(#error #item);
    };
    // An argument may have been meant for the key alone.
    function.attributes.push(parse_quote!(#[allow(unused_variables)]));
    let Some(lease) = lease_name(options) else {
        return code!(#error #function);
    };
    // The compiler reports nothing more about a variable whose value is an error.
    let statements = &function.statements;
    function.statements = code!(let #lease = #error; #statements);
    function.into_token_stream()
}

/// `#[tracing::instrument]` reads the names in parameter patterns, so it has to see them before
/// they are moved into the body.
fn must_follow_instrument(function: &Function) -> bool {
    let is_instrument = |attribute: &Attribute| {
        attribute.path().segments.last().is_some_and(|segment| segment.ident == "instrument")
    };
    let mut bindings = function.arguments.iter().map(|argument| &argument.binding);
    !matches!(function.body, Body::Boxed(_))
        && function.item.attributes.iter().any(is_instrument)
        && bindings.any(|binding| matches!(binding, Binding::Destructured(_)))
}

/// The return type, if it can be written in an expression. That compiles sooner than a hint.
fn nameable(output: &ReturnType) -> Option<&Type> {
    fn is_plain(token: TokenTree) -> bool {
        match token {
            TokenTree::Group(group) => group.stream().into_iter().all(is_plain),
            TokenTree::Ident(word) => word != "impl",
            // The never type, or a macro that may stand for anything.
            TokenTree::Punct(mark) => mark.as_char() != '!',
            TokenTree::Literal(_) => true,
        }
    }
    let ReturnType::Type(_, written) = output else { return None };
    written.to_token_stream().into_iter().all(is_plain).then_some(written)
}

fn braced(brace: Brace, statements: &TokenStream) -> TokenStream {
    let mut block = TokenStream::new();
    brace.surround(&mut block, |block| statements.to_tokens(block));
    block
}

impl Expansion<'_> {
    fn run_locked(&self, request: &TokenStream, body: &TokenStream) -> TokenStream {
        let core = &self.core;
        let output = match &self.function.body {
            Body::Boxed(future) => future.output.as_ref().map(|output| code!(::<#output>)),
            Body::AsyncFn | Body::Plain => {
                nameable(&self.function.item.signature.output).map(|it| code!(::<#it>))
            }
        };
        let returns_never = matches!(
            &self.function.item.signature.output,
            ReturnType::Type(_, written) if matches!(**written, Type::Never(_))
        );
        let allow = returns_never
            .then(|| code!(#[allow(unreachable_code, clippy::diverging_sub_expression)]));
        // Never taken. It gives the body the function's return type before inference reads it.
        let type_hint = code! {
            if false {
                #allow return __lock_returns.hint();
            }
        };
        let is_typed = output.is_some() && !matches!(self.function.body, Body::Boxed(_));
        let outer_hint = (!is_typed).then_some(&type_hint);
        let for_handler = self.peek(&self.plan.on_error);
        let enter = self.enter(request);
        let lease = self.plan.lease.as_ref().map(|name| match self.plan.when {
            Some(_) => code!(let #name = __lock_section.lease_if_locked();),
            None => code!(let #name = __lock_section.lease();),
        });
        let run = code!(__lock_section.run(async move { #type_hint #body }));
        let value = or_fail(&match (&self.function.body, &self.plan.outlives) {
            (Body::Plain, _) => code!(__lock_section.run_blocking(move || { #type_hint #body })),
            (_, Some(place)) => {
                let outlive = self.private("outlive", *place);
                code!(at *place => #outlive(#run).await)
            }
            (_, None) => code!(#run.await),
        });
        // A lease may be bound in order to lend it to that work.
        let warning = self.function.returned_work().filter(|_| lease.is_none()).map(|work| {
            let name = Ident::new("RETURNS_UNLOCKED_WORK", work.span());
            code!(let () = #core::__private::#name;)
        });
        let handle_error = self.handle_error();
        code! {
            let __lock_returns = #core::__private::Returns #output::NEW;
            #warning
            #outer_hint
            #for_handler
            let __lock_error = '__lock: {
                let __lock_section = #enter;
                #lease
                #allow return #value;
            };
            #handle_error
        }
    }

    /// The request is a statement of its own, so that no temporary of it lives across the await.
    fn enter(&self, request: &TokenStream) -> TokenStream {
        let on_busy = self.plan.on_busy.as_ref().map(|value| {
            let arguments = arguments::take_for_fallback(self.function, &value.to_token_stream());
            code! {
                ::core::result::Result::Err(__lock_error) if __lock_error.is_busy() => {
                    #arguments
                    #[allow(unreachable_code, clippy::diverging_sub_expression)]
                    return #value;
                }
            }
        });
        let (core, peeked) = (&self.core, self.peek(request));
        let entered = match self.function.body {
            Body::Plain => code!(#core::__private::enter_blocking(__lock_request)),
            _ => code!(#core::__private::enter(__lock_request).await),
        };
        let enter = code!({
            let __lock_request = { #peeked #request };
            match #entered {
                ::core::result::Result::Ok(__lock_value) => __lock_value,
                #on_busy
                ::core::result::Result::Err(__lock_error) => break '__lock __lock_error,
            }
        });
        let Some(condition) = &self.plan.when else { return enter };
        let peeked = self.peek(condition);
        code!(if { #peeked #condition } #enter else { #core::__private::Section::unlocked() })
    }

    fn handle_error(&self) -> TokenStream {
        if let Some(handler) = &self.plan.on_error {
            return code!(__lock_returns.handle(__lock_error, #handler));
        }
        let signature = &self.function.item.signature;
        let return_type = match (&self.function.body, &signature.output) {
            (Body::Boxed(future), _) if future.output.is_some() => future.output.span(),
            (_, ReturnType::Type(_, written)) => written.span(),
            (_, ReturnType::Default) => signature.ident.span(),
        };
        let function = self.private("fail", return_type);
        code!(at return_type => #function(__lock_error))
    }

    fn peek(&self, reader: &impl ToTokens) -> TokenStream {
        arguments::peek(self.function, &reader.to_token_stream(), &self.core)
    }
}
