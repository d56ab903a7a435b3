//! One claim's key, as one revision left it.

use bytes::Bytes;
use lock_core::Mode;
use lock_core::backend::OwnerToken;

use super::record::{Record, Stage, wall_clock};
use crate::rpc::{Compare, KeyValue, Put};

/// An entry's place in its queue, which no write changes.
pub(crate) type Position = (i64, u64, Bytes);

/// Its revisions are zero until it has been written.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: Bytes,
    pub(crate) lease: i64,
    pub(crate) created: i64,
    pub(crate) modified: i64,
    /// `None` for a foreign entry, which counts as exclusive.
    pub(crate) record: Option<Record>,
    value: Bytes,
}

impl Entry {
    pub(crate) fn new(name: Bytes, record: Record, lease: i64) -> Self {
        Self { name, lease, created: 0, modified: 0, value: record.encode(), record: Some(record) }
    }

    /// The next version, on `lease`. A foreign entry keeps its value.
    pub(crate) fn changed(&self, lease: i64, change: impl FnOnce(&mut Record)) -> Self {
        let Some(record) = &self.record else { return Self { lease, ..self.clone() } };
        let serial = record.serial.wrapping_add(1);
        let mut record = Record { token: self.token(), serial, offer: None, ..record.clone() };
        change(&mut record);
        Self { created: self.created, ..Self::new(self.name.clone(), record, lease) }
    }

    /// The version that makes a waiter a holder.
    pub(crate) fn granted(&self, lease: i64) -> Self {
        self.changed(lease, |it| (it.stage, it.since) = (Stage::Active, wall_clock()))
    }

    /// The same, as another client writes it on the waiter's offer. The offer stays, to show that.
    pub(crate) fn handed_over(&self) -> Option<Self> {
        let offer = self.record.as_ref()?.offer?;
        Some(self.changed(offer.lease, |it| {
            (it.stage, it.since, it.offer) = (Stage::Active, wall_clock(), Some(offer));
        }))
    }

    pub(crate) fn was_handed_over(&self) -> bool {
        let offer = self.record.as_ref().and_then(|record| record.offer);
        self.stage() == Some(Stage::Active) && offer.is_some_and(|offer| offer.lease == self.lease)
    }

    pub(crate) fn written_at(self, revision: i64) -> Self {
        let created = if self.created == 0 { revision } else { self.created };
        Self { created, modified: revision, ..self }
    }

    pub(crate) fn position(&self) -> Position {
        (self.created, self.record.as_ref().map_or(0, |record| record.rank), self.name.clone())
    }

    pub(crate) fn owner(&self) -> Option<OwnerToken> {
        self.record.as_ref().map(|record| record.owner)
    }

    pub(crate) fn mode(&self) -> Mode {
        self.record.as_ref().map_or(Mode::Exclusive, |record| record.mode)
    }

    pub(crate) fn stage(&self) -> Option<Stage> {
        self.record.as_ref().map(|record| record.stage)
    }

    /// The revision of the write that granted it, if one has.
    pub(crate) fn token(&self) -> Option<u64> {
        let record = self.record.as_ref().filter(|record| record.stage != Stage::Waiting)?;
        Some(record.token.unwrap_or(self.modified as u64))
    }

    pub(crate) fn is_unchanged(&self) -> Compare {
        Compare::has_value(self.name.clone(), self.value.clone())
    }

    pub(crate) fn put(&self) -> Put {
        Put { key: self.name.clone(), value: self.value.clone(), lease: self.lease }
    }
}

impl From<KeyValue> for Entry {
    fn from(kv: KeyValue) -> Self {
        Self {
            // Copies, or each entry would keep a whole answer in memory.
            name: Bytes::copy_from_slice(&kv.key),
            value: Bytes::copy_from_slice(&kv.value),
            lease: kv.lease,
            created: kv.create_revision,
            modified: kv.mod_revision,
            record: Record::decode(&kv.value),
        }
    }
}
