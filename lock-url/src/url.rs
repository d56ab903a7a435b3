//! The parts of a URL.

use crate::login::split_login;
use crate::mistake::Mistake;
use crate::options::{Options, decode};

/// `user:password@servers/path?options`. Parts that are empty are `None`.
pub struct Url<'a> {
    /// Decoded.
    pub user: Option<String>,
    /// Decoded.
    pub password: Option<String>,
    /// As written.
    pub servers: &'a str,
    /// Decoded, and without its first slash.
    pub path: Option<String>,
    /// Decoded.
    pub options: Options,
}

impl<'a> Url<'a> {
    /// Reads what follows `://`.
    ///
    /// # Errors
    /// It has two readings, or none.
    pub fn after_scheme(text: &'a str) -> Result<Self, Mistake> {
        let ambiguous = || Mistake::of_escaping("it is unclear where the password begins or ends");
        let (login, rest) = split_login(text).ok_or_else(ambiguous)?;
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (servers, path) = location.split_once('/').unwrap_or((location, ""));
        let login = login.unwrap_or_default();
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let given = |text: &str| decode(text).map(|text| Some(text).filter(|it| !it.is_empty()));
        Ok(Self {
            user: given(user)?,
            password: given(password)?,
            servers,
            path: given(path)?,
            options: Options::of(query)?,
        })
    }
}

/// The host and the port, if there is one. The colons of an IPv6 address in brackets do not count.
pub fn split_port(server: &str) -> Option<(&str, &str)> {
    server.rsplit_once(':').filter(|(_, port)| !port.contains(']'))
}

/// Reads one server. An IPv6 address loses its brackets, and no host at all is `localhost`.
pub fn host_and_port(server: &str, default_port: u16) -> Option<(&str, u16)> {
    let (host, port) = match split_port(server) {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (server, default_port),
    };
    let is_name = host.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it));
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let host = address.or(is_name.then_some(host))?;
    Some((if host.is_empty() { "localhost" } else { host }, port))
}
