//! What a URL says.

use std::path::{self, PathBuf};
use std::time::Duration;

use lock_core::BackendError;
use lock_url::{Mistake, Options};
use percent_encoding::percent_decode_str;

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) path: PathBuf,
    pub(crate) restart_grace: Duration,
    pub(crate) create_file: bool,
    pub(crate) local_disk: bool,
}

impl Target {
    /// The path is made absolute now, since the working directory may change.
    pub(crate) fn at(path: PathBuf) -> Result<Self, BackendError> {
        if ["", ":memory:"].iter().any(|name| path.as_os_str() == *name) {
            return Err(invalid("it must name a file; for locks in memory, use local://"));
        }
        let path = path::absolute(path).map_err(BackendError::refused)?;
        Ok(Self {
            path,
            restart_grace: Duration::from_secs(2),
            create_file: true,
            local_disk: false,
        })
    }

    pub(crate) fn parse(url: &str) -> Result<Self, BackendError> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        if !["sqlite", "sqlite3"].iter().any(|it| it.eq_ignore_ascii_case(scheme)) {
            return Err(invalid("expected sqlite:///path/to/locks.db"));
        }
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let path = percent_decode_str(path).decode_utf8();
        let path = path.map_err(|_| invalid("its path is not UTF-8"))?;
        if path.starts_with('~') {
            return Err(invalid("`~` means nothing here; write the whole path"));
        }
        let mut target = Self::at(path.into_owned().into())?;
        target.set(query).map_err(|mistake| mistake.in_url_of("SQLite"))?;
        Ok(target)
    }

    fn set(&mut self, query: &str) -> Result<(), Mistake> {
        let mut options = Options::of(query)?;
        self.restart_grace = options.duration("restart_grace")?.unwrap_or(self.restart_grace);
        self.local_disk = options.flag("local_disk")?.unwrap_or(self.local_disk);
        self.create_file = match options.take("mode").as_deref() {
            None | Some("rwc") => true,
            Some("rw") => false,
            Some(_) => return Err(Mistake::new("`mode` takes rw or rwc")),
        };
        options.finish("restart_grace, local_disk and mode")
    }
}

fn invalid(problem: &str) -> BackendError {
    Mistake::new(problem).in_url_of("SQLite")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        for (url, path) in [
            ("sqlite:///var/locks.db", "/var/locks.db"),
            (" SQLite:/var/my%20locks.db?mode=rwc\n", "/var/my locks.db"),
            ("sqlite:////var/locks.db?restart_grace=0s&local_disk=true", "//var/locks.db"),
            ("sqlite://locks.db", "locks.db"),
            ("sqlite:./locks.db", "locks.db"),
        ] {
            assert_eq!(Target::parse(url).unwrap().path, path::absolute(path).unwrap(), "{url}");
        }
        for (url, cause) in [
            ("/var/locks.db", "expected sqlite://"),
            ("sqlite://", "must name a file"),
            ("sqlite::memory:", "local://"),
            ("sqlite://~/locks.db", "whole path"),
            ("sqlite:///a?mode=memory", "rw or rwc"),
            ("sqlite:///a?cache=shared", "an option other than"),
            ("sqlite:///a?restart_grace=2", "with a unit"),
        ] {
            let error = Target::parse(url).unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }
}
