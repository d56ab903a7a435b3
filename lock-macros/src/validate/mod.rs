//! Syntax to meaning. Every mistake that can be seen without types is reported here.

mod key;
mod quantity;

use proc_macro2::{Ident, Span};
use syn::{Error, Expr, ExprLit, Lit, Path};

pub(crate) use self::key::{Key, Keys};
pub(crate) use self::quantity::Quantity;
use crate::parse::{Body, Function, Options, Setting};

/// A checked set of options.
pub(crate) struct Plan {
    pub(crate) keys: Keys,
    /// The key as it was written, for spans and metric labels.
    pub(crate) name: String,
    /// Each under the name of its option, which is also that of its builder method.
    pub(crate) quantities: Vec<(Ident, Quantity)>,
    /// Whether one of the keys will do.
    pub(crate) any: bool,
    /// Each is also the name of a builder method.
    pub(crate) flags: Vec<Ident>,
    pub(crate) label: Option<Key>,
    /// Where `on_drop = finish` stands, if it does.
    pub(crate) outlives: Option<Span>,
    pub(crate) renew: Option<Expr>,
    /// A variant of `OnLost`.
    pub(crate) on_lost: Option<Ident>,
    pub(crate) on_busy: Option<Expr>,
    pub(crate) on_error: Option<Expr>,
    pub(crate) when: Option<Expr>,
    pub(crate) lease: Option<Ident>,
    pub(crate) manager: Option<Expr>,
    pub(crate) core: Option<Path>,
}

impl Plan {
    pub(crate) fn new(mut options: Options, function: &Function) -> syn::Result<Self> {
        let (key, keys, any) = (options.take("key"), options.take("keys"), options.take("any"));
        if let Some(any) = any.as_ref().filter(|_| key.is_some() || keys.is_some()) {
            let fix = "`any` takes the place of `key` and `keys`; keep one of them";
            return Err(Error::new(any.name.span(), fix));
        }
        if let Some(flag) = options.flag("skip_locked").filter(|_| keys.is_none()) {
            return Err(Error::new(flag.span(), "`skip_locked` chooses among `keys = …`"));
        }
        let (is_one, is_any) = (key.is_some(), any.is_some());
        let (keys, name) = match (key, keys.or(any)) {
            (Some(key), None) => {
                let key = key::uncovered(key.value);
                (Keys::one(&key, function)?, key::name(&key))
            }
            (None, Some(keys)) => {
                let keys = key::uncovered(keys.value);
                (Keys::many(&keys, function)?, key::name(&keys))
            }
            (Some(_), Some(keys)) => {
                let fix = "`key` and `keys` conflict; list every key in `keys = [...]`";
                return Err(Error::new(keys.name.span(), fix));
            }
            (None, None) => {
                let fix = r#"the lock needs a key; add one, as in `key = "order:{id}"`"#;
                return Err(Error::new(Span::call_site(), fix));
            }
        };

        let mut quantities = Vec::new();
        for option in ["ttl", "wait", "min_hold", "max_hold", "once_per"] {
            if let Some(setting) = options.take(option) {
                if option == "once_per" && !is_one {
                    return Err(Error::new(setting.name.span(), "`once_per` takes one `key`"));
                }
                quantities.push((setting.name.clone(), Quantity::duration(setting)?));
            }
        }
        if let Some(permits) = options.take("permits") {
            if options.flag("shared").is_some() {
                let fix = "`shared` and `permits` conflict; keep `shared` for any number of \
                           readers, or `permits` for a limited number of holders";
                return Err(Error::new(permits.name.span(), fix));
            }
            quantities.push((permits.name, Quantity::permits(permits.value)?));
        }

        Ok(Self {
            keys,
            name: options.take("name").map(given_name).transpose()?.unwrap_or(name),
            quantities,
            any: is_any,
            flags: ["shared", "skip_locked"].iter().filter_map(|it| options.flag(it)).collect(),
            label: options.take("label").map(|it| Key::new(&it.value, function)).transpose()?,
            outlives: options
                .take("on_drop")
                .map(|it| on_drop(it, function))
                .transpose()?
                .flatten(),
            renew: options.take("renew").map(condition).transpose()?,
            on_lost: options.take("on_lost").map(|it| on_lost(it, function)).transpose()?,
            on_busy: options.take("on_busy").map(|setting| setting.value),
            on_error: options.take("on_error").map(|setting| setting.value),
            when: options.take("when").map(condition).transpose()?,
            lease: options.take("lease").map(|setting| lease(&setting, function)).transpose()?,
            manager: options.take("manager").map(|setting| setting.value),
            core: options.take("crate").map(crate_path).transpose()?,
        })
    }
}

fn condition(Setting { name, value }: Setting) -> syn::Result<Expr> {
    match &value {
        Expr::Lit(literal) if !matches!(literal.lit, Lit::Bool(_)) => {
            let fix = format!("`{name}` takes `true`, `false` or a `bool` expression, unquoted");
            Err(Error::new_spanned(value, fix))
        }
        _ => Ok(value),
    }
}

fn given_name(setting: Setting) -> syn::Result<String> {
    match &setting.value {
        Expr::Lit(ExprLit { lit: Lit::Str(name), .. }) => Ok(name.value()),
        other => Err(Error::new_spanned(
            other,
            r#"`name` takes a string literal, as in `name = "orders"`"#,
        )),
    }
}

fn on_drop(setting: Setting, function: &Function) -> syn::Result<Option<Span>> {
    let fix = match bare_name(&setting.value) {
        _ if matches!(function.body, Body::Plain) => {
            "a plain `fn` is never dropped half-way; leave out `on_drop`"
        }
        Some(choice) if choice == "cancel" => return Ok(None),
        Some(choice) if choice == "finish" => return Ok(Some(choice.span())),
        _ => {
            "write `on_drop = cancel` to drop the body with its caller, or `on_drop = finish` to let it end"
        }
    };
    Err(Error::new_spanned(setting.value, fix))
}

fn on_lost(setting: Setting, function: &Function) -> syn::Result<Ident> {
    match bare_name(&setting.value) {
        Some(choice) if choice == "cancel" && matches!(function.body, Body::Plain) => {
            Err(Error::new(
                choice.span(),
                "a plain `fn` cannot be stopped; leave out `on_lost` to get `Lost` after it has ended",
            ))
        }
        Some(choice) if choice == "cancel" => Ok(Ident::new("Cancel", Span::call_site())),
        Some(choice) if choice == "finish" => Ok(Ident::new("Finish", Span::call_site())),
        _ => Err(Error::new_spanned(
            setting.value,
            "write `on_lost = cancel` to drop the body, or `on_lost = finish` to let it end",
        )),
    }
}

fn lease(setting: &Setting, function: &Function) -> syn::Result<Ident> {
    let Some(name) = bare_name(&setting.value).filter(|name| *name != "self") else {
        let fix = "`lease` takes the name to bind in the body, as in `lease = lease`";
        return Err(Error::new_spanned(&setting.value, fix));
    };
    let mut arguments = function.arguments.iter().flat_map(|argument| &argument.names);
    if arguments.any(|argument| argument.ident == *name) {
        let fix = format!("`{name}` is already an argument; give the lease another name");
        return Err(Error::new(name.span(), fix));
    }
    Ok(name.clone())
}

fn crate_path(setting: Setting) -> syn::Result<Path> {
    match setting.value {
        Expr::Path(path) if path.qself.is_none() => Ok(path.path),
        other => Err(Error::new_spanned(
            other,
            "`crate` takes an unquoted path, as in `crate = ::locks`",
        )),
    }
}

fn bare_name(value: &Expr) -> Option<&Ident> {
    match value {
        Expr::Path(path) => path.path.get_ident(),
        _ => None,
    }
}
