//! Where each key's journal may be cut by this client's next call on it.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::entry::EntryId;

/// Many keys get no next call, and a journal that misses its cut is folded later.
const MOST_KEYS: usize = 1 << 14;

#[derive(Debug, Default)]
pub(super) struct Cuts(Mutex<HashMap<Box<str>, EntryId>>);

impl Cuts {
    pub(super) fn keep(&self, key: &str, cut: EntryId) {
        let mut cuts = self.0.lock();
        if cuts.len() >= MOST_KEYS {
            cuts.clear();
        }
        cuts.insert(key.into(), cut);
    }

    pub(super) fn take(&self, key: &str) -> Option<EntryId> {
        self.0.lock().remove(key)
    }
}
