//! The `#[distributed_lock]` attribute. Use it through `lock-core`, which re-exports it.

mod expand;
mod limits;
mod parse;
mod suggest;
mod validate;

use proc_macro2::TokenStream;

use crate::parse::{Function, Options};
use crate::validate::Plan;

/// Runs a function, async or plain, under a distributed lock.
///
/// It goes on free functions, methods, default trait methods, `#[async_trait]` methods and web
/// handlers. Callers see the same signature. Lock failures leave through the function's own
/// `Result<T, E>`, where `E: From<LockError>`, or through `on_error`.
///
/// ```
/// use lock_core::{LockError, distributed_lock};
///
/// #[distributed_lock(key = "order:{id}", ttl = 30)]
/// async fn ship(id: u64) -> Result<(), LockError> {
///     // One caller at a time, across every process.
///     Ok(())
/// }
/// ```
///
/// | Option | Meaning | Default |
/// |---|---|---|
/// | `key = "user:{id}"` | A template over arguments, their fields and constants. Any other expression is borrowed as the key. | `key`, `keys` or `any` is required |
/// | `keys = ["a:{x}", "a:{y}"]` | Several keys at once: an array of templates, or a collection. | |
/// | `any = ["signer:1", "signer:2"]` | Exactly one of these keys: the first to be free. | |
/// | `skip_locked` | Of `keys`, only those that are free now. | |
/// | `ttl = 30` | Lease length: how soon a crashed holder's lock frees. | 30 s |
/// | `wait = 5`, `0`, `"forever"` | How long to wait for a held lock. | 30 s |
/// | `shared` | A read lock, which excludes only exclusive holders. | exclusive |
/// | `permits = 10` | At most this many holders. | |
/// | `renew = false` | A fixed lease. | renewed |
/// | `min_hold = "1m"` | The key stays taken this long from the grant. Makes `wait` default to 0. | |
/// | `max_hold = "10m"` | The lock counts as lost after this long. | |
/// | `once_per = "1h"` | One run in each period of the calendar. Makes `wait` default to 0. | |
/// | `on_drop = cancel`, `finish` | Whether a started body is dropped with its caller or goes on. | `cancel` |
/// | `on_lost = cancel`, `finish` | Whether a loss drops the body or lets it end. | `cancel` |
/// | `on_busy = expression` | Returned in place of `Busy`. | |
/// | `on_error = closure or path` | Turns a `LockError` into the return value. | `From` |
/// | `when = expression` | Lock only if true. | always |
/// | `lease = name` | Binds a `Lease` in the body (an `Option` with `when`). | |
/// | `name = "orders"` | Stands for the key in errors, spans and metrics. | the key as written |
/// | `label = expression` | Shown to whoever inspects the lock. A string literal is a template. | |
/// | `manager = expression` | The `LockManager` to use. | `LockManager::current()` |
/// | `crate = path` | For a renamed or re-exported `lock-core`. | `::lock_core` |
///
/// A duration is whole seconds, a string literal with a unit (`"500ms"`, `"2m"`) or a `Duration`.
///
/// # Cancel safety
///
/// Dropping the function's future drops the body and the arguments, and then frees the lock or the
/// place in its queue. With `on_drop = finish`, a body that has started goes on as a task.
#[proc_macro_attribute]
pub fn distributed_lock(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    transform(&options.into(), &item.into()).into()
}

/// Gives `lock-core` the limits, since a crate of macros can export nothing else.
#[doc(hidden)]
#[proc_macro]
pub fn __limits(_: proc_macro::TokenStream) -> proc_macro::TokenStream {
    limits::SOURCE.parse().expect("it has been compiled once")
}

fn transform(options: &TokenStream, item: &TokenStream) -> TokenStream {
    try_transform(options, item).unwrap_or_else(|error| expand::stand_in(options, item, &error))
}

fn try_transform(options: &TokenStream, item: &TokenStream) -> syn::Result<TokenStream> {
    let function: Function = syn::parse2(item.clone())?;
    let plan = Plan::new(syn::parse2::<Options>(options.clone())?, &function)?;
    Ok(expand::locked_function(function, &plan, options))
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::transform;

    #[test]
    fn a_half_typed_body_passes_through() {
        let body = quote!(let total = order. ; if total >);
        let item = quote!(async fn ship(order: Order) -> Result<(), E> { #body });
        for (options, is_valid) in [(quote!(key = "k"), true), (quote!(key = ), false)] {
            let output = transform(&options, &item).to_string();
            assert!(output.contains(&body.to_string()), "{output}");
            assert_eq!(output.contains("compile_error"), !is_valid, "{output}");
        }
    }

    #[test]
    fn a_list_holds_at_most_a_thousand_distinct_keys() {
        let item = quote!(
            async fn ship() -> Result<(), E> {}
        );
        for (distinct, is_refused) in [(1_000, false), (1_001, true)] {
            let keys = (0..2_000).map(|index| (index % distinct).to_string());
            let output = transform(&quote!(keys = [#(#keys),*]), &item).to_string();
            assert_eq!(output.contains("at most 1,000 keys"), is_refused);
        }
    }
}
