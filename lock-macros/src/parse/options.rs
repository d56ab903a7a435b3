//! The comma-separated list between the attribute's parentheses.

use proc_macro2::{Ident, TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, LitStr, Token};

use crate::suggest::suggestion;

/// Every option, with the form to show when it is miswritten.
const FORMS: [(&str, &str); 22] = [
    ("key", r#"key = "order:{id}""#),
    ("keys", r#"keys = ["account:{from}", "account:{to}"]"#),
    ("any", r#"any = ["signer:1", "signer:2"]"#),
    ("skip_locked", "skip_locked"),
    ("ttl", "ttl = 30"),
    ("wait", "wait = 5"),
    ("shared", "shared"),
    ("permits", "permits = 10"),
    ("renew", "renew = false"),
    ("min_hold", r#"min_hold = "1m""#),
    ("max_hold", r#"max_hold = "10m""#),
    ("once_per", r#"once_per = "1h""#),
    ("on_drop", "on_drop = finish"),
    ("on_lost", "on_lost = finish"),
    ("on_busy", "on_busy = Ok(None)"),
    ("on_error", "on_error = |error| Err(error.into())"),
    ("when", "when = amount > 0"),
    ("lease", "lease = lease"),
    ("name", r#"name = "orders""#),
    ("label", "label = request_id"),
    ("manager", "manager = self.locks"),
    ("crate", "crate = ::lock_core"),
];

/// Known options, each given once.
pub(crate) struct Options {
    /// Those that take no value.
    flags: Vec<Ident>,
    settings: Vec<Setting>,
}

/// One `name = value`.
pub(crate) struct Setting {
    pub(crate) name: Ident,
    pub(crate) value: Expr,
}

impl Options {
    pub(crate) fn take(&mut self, name: &str) -> Option<Setting> {
        let at = self.settings.iter().position(|setting| setting.name == name)?;
        Some(self.settings.remove(at))
    }

    pub(crate) fn flag(&self, name: &str) -> Option<Ident> {
        self.flags.iter().find(|flag| *flag == name).cloned()
    }

    fn parse_one(&mut self, input: ParseStream) -> syn::Result<()> {
        let (name, form) = parse_name(input)?;
        let mut given = self.settings.iter().map(|setting| &setting.name).chain(&self.flags);
        if given.any(|earlier| *earlier == name) {
            return Err(Error::new(name.span(), format!("`{name}` is given twice; remove one")));
        }
        if name == form {
            if input.peek(Token![=]) {
                let fix = format!("`{name}` takes no value; write it alone, or leave it out");
                return Err(Error::new(name.span(), fix));
            }
            self.flags.push(name);
            return Ok(());
        }
        if input.parse::<Option<Token![=]>>()?.is_none() || at_end_of_option(input) {
            return Err(Error::new(name.span(), format!("`{name}` needs a value, as in `{form}`")));
        }
        let value = without_invisible_groups(input.parse()?);
        self.settings.push(Setting { name, value });
        Ok(())
    }
}

impl Parse for Options {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let mut options = Self { flags: Vec::new(), settings: Vec::new() };
        while !input.is_empty() {
            options.parse_one(input)?;
            if !at_end_of_option(input) {
                return Err(input.error("expected `,` between options"));
            }
            input.parse::<Option<Token![,]>>()?;
        }
        Ok(options)
    }
}

fn parse_name(input: ParseStream) -> syn::Result<(Ident, &'static str)> {
    if let Some(key) = input.parse::<Option<LitStr>>()? {
        let fix = format!("name the option: `key = {}`", key.token());
        return Err(Error::new(key.span(), fix));
    }
    let name = Ident::parse_any(input)
        .map_err(|error| Error::new(error.span(), "expected an option, such as `ttl = 30`"))?;
    match FORMS.iter().find(|(known, _)| name == known) {
        Some((_, form)) => Ok((name, form)),
        None => {
            let fix = suggestion(&name.to_string(), &FORMS.map(|(known, _)| known));
            Err(Error::new(name.span(), format!("unknown option `{name}`; {fix}")))
        }
    }
}

fn at_end_of_option(input: ParseStream) -> bool {
    input.is_empty() || input.peek(Token![,])
}

/// A literal that came through a `macro_rules!` fragment is still a literal.
fn without_invisible_groups(value: Expr) -> Expr {
    match value {
        Expr::Group(group) => without_invisible_groups(*group.expr),
        other => other,
    }
}

/// The name after `lease =`, even in a list that does not parse.
pub(crate) fn lease_name(options: &TokenStream) -> Option<Ident> {
    let tokens: Vec<TokenTree> = options.clone().into_iter().collect();
    tokens.windows(3).find_map(|window| match window {
        [TokenTree::Ident(option), TokenTree::Punct(equals), name]
            if option == "lease" && equals.as_char() == '=' =>
        {
            syn::parse2(name.clone().into()).ok()
        }
        _ => None,
    })
}
