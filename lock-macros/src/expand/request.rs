//! The builder call that the options stand for.

use std::time::Duration;

use proc_macro2::{Ident, TokenStream};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, UnOp};

use super::context::{Expansion, or_fail};
use crate::validate::{Key, Keys, Quantity};

/// Statements whose last expression is the `LockRequest`.
pub(super) fn build(expansion: &Expansion) -> TokenStream {
    let Expansion { function, plan, core } = expansion;
    let keys = match &plan.keys {
        Keys::One(one) => key(expansion, one),
        Keys::Listed(listed) => {
            let count = listed.len();
            let listed = listed.iter().map(|one| key(expansion, one));
            code!(::core::convert::identity::<[#core::__private::String; #count]>([#(#listed),*]))
        }
        Keys::Collection(collection) => keys_of(expansion, collection),
    };

    let mut conversions = TokenStream::new();
    let mut settings = TokenStream::new();
    for (option, quantity) in &plan.quantities {
        let mut converted = |converter, expression: &Expr| {
            conversions.extend(convert(expansion, option, converter, expression));
            let variable = variable_for(option);
            code!(#variable)
        };
        let value = match quantity {
            Quantity::Duration(duration) => duration_literal(*duration),
            Quantity::Count(count) => code!(#count),
            Quantity::DurationExpression(expression) => converted("duration", expression),
            Quantity::CountExpression(expression) => converted("count", expression),
        };
        settings.extend(code!(.#option(#value)));
    }
    settings.extend(plan.flags.iter().map(|flag| code!(.#flag())));
    settings.extend(plan.label.as_ref().map(|label| match label {
        Key::Template(arguments) => code!(.label(::core::format_args!(#arguments))),
        Key::Expression(value) => code!(at value.span() => .label(&(#value))),
    }));
    settings.extend(plan.renew.as_ref().map(|renew| code!(.renew(#renew))));
    settings.extend(plan.on_lost.as_ref().map(|choice| code!(.on_lost(#core::OnLost::#choice))));

    let name = &plan.name;
    let function = format!("::{}", function.item.signature.ident.unraw());
    let start = start(expansion, &code!(#name, ::core::concat!(::core::module_path!(), #function)));
    code! {
        let __lock_keys = #keys;
        #conversions
        #start #settings
    }
}

fn start(expansion: &Expansion, site: &TokenStream) -> TokenStream {
    let Expansion { plan, core, .. } = expansion;
    let lock = match plan.keys {
        _ if plan.any => code!(lock_any),
        Keys::One(_) => code!(lock),
        Keys::Listed(_) | Keys::Collection(_) => code!(lock_all),
    };
    if let Some(manager) = &plan.manager {
        let function = expansion.private("manager", manager.span());
        let manager = borrowed(manager);
        code!(#core::__private::#lock(#function(#manager), __lock_keys, #site))
    } else {
        let manager = or_fail(&code!(#core::LockManager::current()));
        code!(#core::__private::#lock(#manager, __lock_keys, #site))
    }
}

fn key(expansion: &Expansion, key: &Key) -> TokenStream {
    let core = &expansion.core;
    match key {
        Key::Template(arguments) => {
            code!({
                // A statement, since its temporaries must not live across an await in a later key.
                let __lock_key = #core::__private::render(::core::format_args!(#arguments));
                __lock_key
            })
        }
        Key::Expression(expression) => {
            let function = expansion.private("key", expression.span());
            let text = borrowed(expression);
            code!(#function(#text))
        }
    }
}

/// A collection that has a name is only read, so the body can still use it. Anything else may be an
/// iterator, and is consumed.
fn keys_of(expansion: &Expansion, collection: &Expr) -> TokenStream {
    let place = collection.span();
    let items = match collection {
        Expr::Reference(reference) => return keys_of(expansion, &reference.expr),
        Expr::Path(_) | Expr::Field(_) | Expr::Index(_) => code!(at place => #collection.iter()),
        Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => {
            code!(at place => (#collection).iter())
        }
        _ => code!(#collection),
    };
    let function = expansion.private("keys", place);
    code!(#function(#items))
}

/// Converts a run-time value while the key, which its error names, is still at hand.
fn convert(expansion: &Expansion, option: &Ident, converter: &str, value: &Expr) -> TokenStream {
    let keys = match expansion.plan.keys {
        Keys::One(_) => code!(::core::slice::from_ref(&__lock_keys)),
        Keys::Listed(_) | Keys::Collection(_) => code!(&__lock_keys),
    };
    let function = expansion.private(converter, value.span());
    let (value, name, lock) = (borrowed(value), option.to_string(), &expansion.plan.name);
    let value = or_fail(&code!(#function(#value, #name, #lock, #keys)));
    let variable = variable_for(option);
    code!(let #variable = #value;)
}

fn variable_for(option: &Ident) -> Ident {
    Ident::new(&format!("__lock_{option}"), proc_macro2::Span::mixed_site())
}

fn borrowed(expression: &Expr) -> TokenStream {
    code!(at expression.span() => &(#expression))
}

fn duration_literal(duration: Duration) -> TokenStream {
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    code!(::core::time::Duration::new(#seconds, #nanoseconds))
}
