//! The options of a URL.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::mistake::Mistake;

/// The options that have not been taken yet. Names are compared as [`plain`] makes them.
pub struct Options(Vec<(String, String)>);

impl Options {
    /// Reads what follows the `?`.
    ///
    /// # Errors
    /// An option has no value, or is not UTF-8.
    pub fn of(query: &str) -> Result<Self, Mistake> {
        let options = query.split('&').filter(|option| !option.is_empty()).map(|option| {
            let no_value = || Mistake::of_escaping("an option has no value");
            let (name, value) = option.split_once('=').ok_or_else(no_value)?;
            Ok((plain(&decode(name)?), decode(value)?))
        });
        options.collect::<Result<_, _>>().map(Self)
    }

    /// Removes an option, and gives its last value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let name = plain(name);
        self.0.extract_if(.., |(other, _)| *other == name).last().map(|(_, value)| value)
    }

    /// Like [`take`](Self::take), for `true` or `false`.
    ///
    /// # Errors
    /// It is neither.
    pub fn flag(&mut self, name: &str) -> Result<Option<bool>, Mistake> {
        let flag = self.take(name).map(|text| text.to_ascii_lowercase().parse()).transpose();
        flag.map_err(|_| Mistake::new(format!("`{name}` takes true or false")))
    }

    /// Like [`take`](Self::take), for a duration.
    ///
    /// # Errors
    /// It is none.
    pub fn duration(&mut self, name: &str) -> Result<Option<Duration>, Mistake> {
        let duration = self.take(name).map(|text| humantime::parse_duration(&text)).transpose();
        duration
            .map_err(|_| Mistake::new(format!("`{name}` takes a duration with a unit, such as 2s")))
    }

    /// Makes sure that all were taken.
    ///
    /// # Errors
    /// Some are left. The error lists those that are `known`.
    pub fn finish(self, known: &str) -> Result<(), Mistake> {
        let unknown = || Mistake::of_escaping(&format!("it has an option other than {known}"));
        self.0.is_empty().ok_or_else(unknown)
    }
}

/// One form for all spellings of a word, such as `ssl-mode`, `ssl_mode`, `sslmode` and `sslMode`.
pub fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

pub(crate) fn decode(text: &str) -> Result<String, Mistake> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| Mistake::new("a part of it is not UTF-8"))
}
