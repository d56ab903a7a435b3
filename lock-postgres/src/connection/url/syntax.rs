//! Divides a URL or a `key=value` string into its parts, and refuses one with two readings.
//!
//! The driver's parser will not do: it ends a login at the first `@`, wherever that is, stops
//! without a word at a stray `=`, and has no room for other options.

use std::fmt;

use lock_core::BackendError;
use lock_url::{split_login, split_port};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

pub(super) const EXPECTED: &str = "expected postgres://user:password@host:port/database";
const AMBIGUOUS: &str = "it is unclear where the password begins or ends";
const URL_CURE: &str = "In a password, a name or an option's value, percent-encode any of \
                        `@ / ? & =` (`@` is %40)";
const KEYWORD_CURE: &str = "In a `key=value` string, put a value that is empty or has spaces in \
                            single quotes, and a backslash before any `'` or `\\` in it";

pub(super) struct Parts {
    /// The login and the database of a URL. A `key=value` string has none.
    base: Option<String>,
    options: Vec<(String, String)>,
}

impl Parts {
    pub(super) fn of(text: &str) -> Result<Self, BackendError> {
        let parts = match after_scheme(text) {
            Some(rest) => {
                url(rest).map_err(|problem| invalid(&format!("{problem}. {URL_CURE}")))?
            }
            None => {
                let malformed = || invalid(&format!("{EXPECTED}. {KEYWORD_CURE}"));
                Self { base: None, options: keywords(text).ok_or_else(malformed)? }
            }
        };
        if parts
            .options
            .iter()
            .any(|(name, value)| !name.ends_with("password") && has_password(value))
        {
            return Err(parts.mistake("the password has run into the option before it"));
        }
        Ok(parts)
    }

    /// Removes an option, and gives its last value.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.options.extract_if(.., |(other, _)| other == name).last().map(|(_, value)| value)
    }

    /// Adds an option, which outranks any other of its name.
    pub(super) fn put(&mut self, name: &str, value: String) {
        self.options.push((name.to_owned(), value));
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
        // In a URL, the driver takes one host from each option.
        let mut each = self.options.iter().flat_map(|(name, value)| {
            value.split(move |it| it == ',' && name == "host").map(move |value| (&**name, value))
        });
        each.try_for_each(|(name, value)| {
            let [name, value] = [name, value].map(|raw| utf8_percent_encode(raw, NON_ALPHANUMERIC));
            write!(f, "{name}={value}&")
        })
    }
}

/// An ORM may name its driver in the scheme, as in `postgresql+asyncpg://`.
fn after_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.trim_start().split_once("://")?;
    let (store, driver) = scheme.split_once('+').unwrap_or((scheme, ""));
    let is_ours = ["postgres", "postgresql"].iter().any(|it| it.eq_ignore_ascii_case(store));
    let is_word = driver.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    (is_ours && is_word).then(|| rest.trim_end_matches(['\r', '\n']))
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
    let (servers, database) = location.split_at(location.find('/').unwrap_or(location.len()));
    let mut options = server_options(servers)?;
    for option in query.split('&') {
        // After a password, a spare `&` may be the end of it.
        if option.is_empty() && options.last().is_none_or(|(name, _)| name != "password") {
            continue;
        }
        let (name, value) = option.split_once('=').ok_or("an option has no value")?;
        options.push((decode(name)?, decode(value)?));
    }
    let login = login.map(|login| login.replace('@', "%40") + "@").unwrap_or_default();
    Ok(Parts { base: Some(login + database), options })
}

/// Hosts and ports as options, so that later ones outrank them as they do in libpq.
fn server_options(servers: &str) -> Result<Vec<(String, String)>, &'static str> {
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for server in servers.split(',') {
        let (host, port) = split_port(server).unwrap_or((server, ""));
        let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        if !port.bytes().all(|it| it.is_ascii_digit()) || (address.is_none() && host.contains(':'))
        {
            return Err("a port is not a number");
        }
        hosts.push(decode(address.unwrap_or(host))?);
        ports.push(port);
    }
    let lists = [("host", hosts.join(",")), ("port", ports.join(","))].into_iter();
    let given = lists.filter(|(_, list)| list.contains(|it| it != ','));
    Ok(given.map(|(name, list)| (name.to_owned(), list)).collect())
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
