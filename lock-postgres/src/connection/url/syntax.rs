//! Divides a URL or a `key=value` string into its parts, and refuses one with two readings.
//!
//! The driver's parser will not do: it ends a login at the first `@`, wherever that is, stops
//! without a word at a stray `=`, and has no room for other options.

use std::fmt;

use lock_core::BackendError;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(super) const EXPECTED: &str = "expected postgres://user:password@host:port/database";
const AMBIGUOUS: &str = "it is unclear where the password begins or ends";
const URL_CURE: &str = "In a password, a name or an option's value, percent-encode any of \
                        `@ / ? & =` (`@` is %40)";
const KEYWORD_CURE: &str = "In a `key=value` string, put a value that is empty or has spaces in \
                            single quotes, and a backslash before any `'` or `\\` in it";

pub(super) struct Parts {
    /// A URL from its login to its database. A `key=value` string has none.
    base: Option<String>,
    options: Vec<(String, String)>,
}

impl Parts {
    pub(super) fn of(text: &str) -> Result<Self, BackendError> {
        let parts = match text.strip_prefix("postgres://").or(text.strip_prefix("postgresql://")) {
            Some(rest) => {
                url(rest).map_err(|problem| invalid(&format!("{problem}. {URL_CURE}")))?
            }
            None => {
                let malformed = || invalid(&format!("{EXPECTED}. {KEYWORD_CURE}"));
                Self { base: None, options: keywords(text).ok_or_else(malformed)? }
            }
        };
        if parts.options.iter().any(|(name, value)| name != "password" && has_password(value)) {
            return Err(parts.mistake("the password has run into the option before it"));
        }
        Ok(parts)
    }

    /// Removes an option, and gives its last value.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.options.extract_if(.., |(other, _)| other == name).last().map(|(_, value)| value)
    }

    pub(super) fn mistake(&self, problem: &str) -> BackendError {
        let cure = if self.base.is_some() { URL_CURE } else { KEYWORD_CURE };
        invalid(&format!("{problem}. {cure}"))
    }
}

/// Escapes everything that the driver could misread.
impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(base) = &self.base else {
            return self.options.iter().try_for_each(|(name, value)| {
                write!(f, "{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
            });
        };
        write!(f, "postgres://{base}?")?;
        self.options.iter().try_for_each(|(name, value)| {
            let [name, value] = [name, value].map(|raw| utf8_percent_encode(raw, NON_ALPHANUMERIC));
            write!(f, "{name}={value}&")
        })
    }
}

/// Whether a wrong separator or an empty value has left a password option inside `text`.
fn has_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.contains("password=") || text.contains("pwd=")
}

fn url(text: &str) -> Result<Parts, &'static str> {
    let (login, rest) = split_login(text).ok_or(AMBIGUOUS)?;
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    if login.is_some_and(has_password) || location.contains('=') {
        return Err("an option comes before the `?`");
    }
    let mut options: Vec<(String, String)> = Vec::new();
    for option in query.split('&') {
        // After a password, a spare `&` may be the end of it.
        if option.is_empty() && options.last().is_none_or(|(name, _)| name != "password") {
            continue;
        }
        let (name, value) = option.split_once('=').ok_or("an option has no value")?;
        options.push((decode(name)?, decode(value)?));
    }
    let login = login.map(|login| login.replace('@', "%40") + "@").unwrap_or_default();
    Ok(Parts { base: Some(login + location), options })
}

/// Ends the login at the last `@`, so that no part of its password is left for a name.
fn split_login(text: &str) -> Option<(Option<&str>, &str)> {
    let authority = text.split(['/', '?']).next().unwrap_or_default();
    let at = match text.rsplit_once('@') {
        None => None,
        Some((before, _)) if before.len() < authority.len() => Some(before.len()),
        Some((before, _)) => {
            let in_option = before.split_once('?').is_some_and(|(_, query)| query.contains('='));
            if in_option && !before.contains(':') {
                // Without a colon, the login has no password that could reach this far.
                authority.rfind('@')
            } else if !in_option && authority.contains(':') && !before.contains('@') {
                // A password with a `/` or a `?`.
                Some(before.len())
            } else {
                return None;
            }
        }
    };
    Some(at.map_or((None, text), |at| (Some(&text[..at]), &text[at + 1..])))
}

fn decode(text: &str) -> Result<String, &'static str> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "an option is not UTF-8")
}

fn keywords(text: &str) -> Option<Vec<(String, String)>> {
    let (mut options, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=')?;
        let name = name.trim_end();
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return None;
        }
        let (value, after) = keyword_value(after.trim_start())?;
        options.push((name.to_owned(), value));
        rest = after.trim_start();
    }
    Some(options)
}

/// Gives the value at the start of `text`, and what follows it.
fn keyword_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let (mut value, mut rest) = (String::new(), quoted.unwrap_or(text).chars());
    loop {
        match (rest.next(), quoted.is_some()) {
            (Some('\\'), _) => value.push(rest.next()?),
            (Some('\''), true) => {
                let ends = rest.clone().next().is_none_or(char::is_whitespace);
                return ends.then_some((value, rest.as_str()));
            }
            (Some(character), quoted) if quoted || !character.is_whitespace() => {
                value.push(character);
            }
            (_, quoted) => return (!quoted && !value.is_empty()).then_some((value, rest.as_str())),
        }
    }
}

pub(super) fn invalid(problem: &str) -> BackendError {
    BackendError::refused(format!("invalid PostgreSQL URL: {problem}"))
}
