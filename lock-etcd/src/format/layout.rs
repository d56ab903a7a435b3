//! The names of keys. As for Go's `concurrency.Mutex`, each key under `name/` is a claim on `name`.

use std::borrow::Cow;

use bytes::Bytes;
use percent_encoding::percent_decode_str;

use crate::rpc::Range;

#[derive(Clone)]
pub(crate) struct Layout {
    prefix: String,
}

/// A lock's name and the slash after it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Lock(Bytes);

impl Layout {
    pub(crate) fn new(prefix: String) -> Self {
        Self { prefix }
    }

    pub(crate) fn lock(&self, key: &str) -> Lock {
        Lock([&self.prefix, &*self.escape(key), "/"].concat().into())
    }

    /// The entries of every lock whose key starts with `start`.
    pub(crate) fn range_of_keys(&self, start: &str) -> Range {
        Range::of_prefix([&self.prefix, &*self.escape(start)].concat().into())
    }

    /// The key whose lock has an entry of this name.
    pub(crate) fn key_of(&self, name: &[u8]) -> Option<String> {
        let (key, _) = str::from_utf8(name).ok()?.strip_prefix(&self.prefix)?.rsplit_once('/')?;
        match self.prefix.is_empty() {
            true => Some(key.to_owned()),
            false => percent_decode_str(key).decode_utf8().ok().map(String::from),
        }
    }

    /// One of the store's own keys, or with no `name` the start of them all.
    pub(crate) fn own_key(&self, name: &str) -> Bytes {
        format!("{}%store.{name}", self.prefix).into()
    }

    /// Keeps the entries of `a/b` out of the range of `a`. With no prefix, names must be Go's.
    fn escape<'a>(&self, key: &'a str) -> Cow<'a, str> {
        match self.prefix.is_empty() || !key.contains(['%', '/']) {
            true => key.into(),
            false => key.replace('%', "%25").replace('/', "%2F").into(),
        }
    }
}

impl Lock {
    /// It may also hold entries that this lock does not [own](Self::owns).
    pub(crate) fn range(&self) -> Range {
        Range::of_prefix(self.0.clone())
    }

    pub(crate) fn owns(&self, name: &[u8]) -> bool {
        name.strip_prefix(&*self.0).is_some_and(|suffix| !suffix.contains(&b'/'))
    }

    /// Names are used again, since etcd walks past every deleted one until it is compacted. Go's
    /// are hex digits, so none starts with this letter.
    pub(crate) fn slot(&self, number: u64) -> Bytes {
        [&self.0, format!("s{number}").as_bytes()].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_form() {
        let name = |prefix: &str| Layout::new(prefix.into()).lock("a/b%").slot(7);
        assert_eq!([name("lock:"), name("")], ["lock:a%2Fb%25/s7", "a/b%/s7"]);
        assert_eq!(Layout::new("lock:".into()).own_key("marker"), "lock:%store.marker");
    }

    #[test]
    fn each_entry_belongs_to_one_lock_and_names_its_key() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["a", "/", "%", "2F", "s0", "0", "é", "%store.marker"];
        for layout in ["", "lock:", "/locks/"].map(|prefix| Layout::new(prefix.into())) {
            for _ in 0..5000 {
                let [ours, theirs]: [String; 2] = [(); 2].map(|()| {
                    (0..random.usize(1..4)).filter_map(|_| random.choice(pieces)).collect()
                });
                let (lock, name) = (layout.lock(&ours), layout.lock(&theirs).slot(0));
                assert_eq!(lock.owns(&name), ours == theirs, "{ours} and {theirs}");
                assert_eq!(layout.key_of(&name), Some(theirs));
                assert!(!lock.owns(&layout.own_key("marker")));
            }
        }
    }
}
