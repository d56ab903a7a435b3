//! Which store a URL names. No error quotes it, since any part may be a password.

use lock_core::BackendError;

/// Each but the first has a feature of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Store {
    Local,
    Redis,
    Postgres,
    MySql,
    Sqlite,
    Etcd,
}

const EXPECTED: &str = "invalid lock URL: it must start with redis://, rediss://, redis+cluster://, \
                        redis+sentinel://, unix://, postgres://, mysql://, etcd://, sqlite:// or \
                        local://, or be a PostgreSQL `host=… user=…` string";

impl Store {
    pub(crate) fn named_by(url: &str) -> Result<Self, BackendError> {
        let url = url.trim().to_ascii_lowercase();
        let is_part_of_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
        let (word, rest) = url.split_at(url.find(|it| !is_part_of_word(it)).unwrap_or(url.len()));
        match word {
            _ if !word.is_empty() && rest.trim_start().starts_with('=') => Ok(Self::Postgres),
            "sqlite" | "sqlite3" if rest.starts_with(':') => Ok(Self::Sqlite),
            _ if !rest.contains("://") => Err(BackendError::refused(EXPECTED)),
            "redis" | "rediss" | "valkey" | "valkeys" | "unix" => Ok(Self::Redis),
            "postgres" | "postgresql" => Ok(Self::Postgres),
            "mysql" | "mysql2" | "mariadb" => Ok(Self::MySql),
            "etcd" | "etcds" => Ok(Self::Etcd),
            "local" if rest == "://" => Ok(Self::Local),
            "local" => Err(BackendError::refused("invalid lock URL: nothing may follow local://")),
            _ => Err(BackendError::refused(EXPECTED)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_people_type_them() {
        for (url, store) in [
            (" LOCAL://\n", Some(Store::Local)),
            ("Rediss+Sentinel://a,b/main", Some(Store::Redis)),
            ("unix:///run/redis.sock", Some(Store::Redis)),
            ("postgresql+asyncpg://app@db/shop", Some(Store::Postgres)),
            ("host = db password=redis://", Some(Store::Postgres)),
            ("MariaDB://app@db/shop", Some(Store::MySql)),
            ("sqlite:locks.db", Some(Store::Sqlite)),
            ("etcds://a,b:2379", Some(Store::Etcd)),
            ("", None),
            ("=", None),
            ("redis", None),
            ("cache:6379", None),
            ("local:///tmp/locks", None),
            ("mongodb://app:hunter2@db", None),
            ("app:hunter2://a@db", None),
        ] {
            let found = Store::named_by(url);
            assert_eq!(found.as_ref().ok(), store.as_ref(), "{url}");
            assert!(!format!("{found:?}").contains("hunter2"));
        }
    }
}
