//! The options of a URL. No error quotes one, since it may be part of a badly escaped password.

use lock_core::BackendError;
use percent_encoding::percent_decode_str;

pub(super) const CURE: &str =
    "In a password or a name, percent-encode any of `@ / ? & =` (`@` is %40)";

/// Clients spell one option as `ssl-mode`, `ssl_mode`, `sslmode` or `sslMode`.
pub(super) struct Options(Vec<(String, String)>);

impl Options {
    pub(super) fn of(query: &str) -> Result<Self, BackendError> {
        let options = query.split('&').filter(|option| !option.is_empty()).map(|option| {
            let no_value = || invalid(&format!("an option has no value. {CURE}"));
            let (name, value) = option.split_once('=').ok_or_else(no_value)?;
            Ok((plain(&decode(name)?), decode(value)?))
        });
        options.collect::<Result<_, _>>().map(Self)
    }

    /// Removes an option, and gives its last value.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        let name = plain(name);
        self.0.extract_if(.., |(other, _)| *other == name).last().map(|(_, value)| value)
    }

    pub(super) fn flag(&mut self, name: &str) -> Result<Option<bool>, BackendError> {
        let flag = self.take(name).map(|text| text.to_ascii_lowercase().parse()).transpose();
        flag.map_err(|_| invalid(&format!("`{name}` takes true or false")))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

pub(super) fn decode(text: &str) -> Result<String, BackendError> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| invalid("a part of it is not UTF-8"))
}

pub(super) fn invalid(problem: &str) -> BackendError {
    BackendError::refused(format!("invalid MySQL URL: {problem}"))
}
