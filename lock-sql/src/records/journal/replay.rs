//! From a journal to its record. No I/O.

use lock_core::BackendError;

use super::entry::{Body, Entry, EntryId, time_of};
use crate::records::batch::Applied;
use crate::records::call::Call;
use crate::records::record::Record;

/// Calls that take less room than this, or than half of their record, are not worth a write.
const WORTH_FOLDING: usize = 768;

/// How many times that a journal may grow before callers wait for its fold.
const OVERGROWN: usize = 8;

/// A shorter form of the start of a journal.
#[derive(Debug)]
pub struct Fold {
    /// Whose journal it is.
    pub key: Box<str>,
    /// The start ends with these bytes. A journal that lacks them must be left as it is.
    pub through: EntryId,
    /// What takes its place.
    pub entry: Vec<u8>,
    pub(super) is_urgent: bool,
}

/// A journal that is being read from its start.
pub(super) struct Replay<'a> {
    pub(super) record: Record,
    /// The end of a start without which the rest gives the same record.
    pub(super) cut: Option<EntryId>,
    rest: &'a [u8],
    last: Option<(&'a [u8], EntryId)>,
    folded_bytes: usize,
    call_bytes: usize,
}

impl<'a> Replay<'a> {
    pub(super) fn new(journal: &'a [u8]) -> Self {
        let record = Record::default();
        Self { record, cut: None, rest: journal, last: None, folded_bytes: 0, call_bytes: 0 }
    }

    pub(super) fn whole(journal: &'a [u8]) -> Result<Self, BackendError> {
        let mut replay = Self::new(journal);
        while !replay.rest.is_empty() {
            replay.step()?;
        }
        Ok(replay)
    }

    /// Stops after the calls of entry `id`, since later ones may not be safely stored yet.
    pub(super) fn through(&mut self, id: EntryId) -> Result<Applied, BackendError> {
        while !self.rest.is_empty() {
            if let (Some(applied), true) = (self.step()?, self.last_id() == Some(id)) {
                return Ok(applied);
            }
        }
        Err(BackendError::new("the key's row changed before the answer could be read"))
    }

    /// The fold of what has been read, if that is worth storing.
    pub(super) fn fold(&self, key: &str) -> Option<Fold> {
        let worthwhile = WORTH_FOLDING.max(self.folded_bytes / 2);
        let (stamp, id) = self.last.filter(|_| self.call_bytes > worthwhile)?;
        Some(Fold {
            key: key.into(),
            through: id,
            entry: Entry { stamp, body: Body::Folded(self.record.stored()), id }.to_bytes(),
            is_urgent: self.call_bytes > worthwhile * OVERGROWN,
        })
    }

    fn last_id(&self) -> Option<EntryId> {
        self.last.map(|(_, id)| id)
    }

    fn step(&mut self) -> Result<Option<Applied>, BackendError> {
        let before = self.rest.len();
        let Entry { stamp, body, id } = Entry::take(&mut self.rest)?;
        let bytes = before - self.rest.len();
        let previous = self.last_id();
        self.last = Some((stamp, id));
        match body {
            Body::Folded(stored) => {
                (self.record, self.folded_bytes) = (Record::restore(stored), bytes);
                Ok(None)
            }
            Body::Calls { floor, calls } => {
                let (now, calls) = (time_of(stamp)?, calls.into_iter().map(Call::from));
                let (record, below_floor) = (&mut self.record, floor.max(now).saturating_sub(1));
                if record.state.is_empty()
                    && record.time <= now
                    && record.last_number <= below_floor
                {
                    self.cut = previous;
                }
                record.last_number = record.last_number.max(below_floor);
                self.call_bytes += bytes;
                Ok(Some(record.apply_all(calls, now, 0)))
            }
        }
    }
}

/// Whether anyone holds or awaits the journal's key at `now`. Of a damaged one, nobody can say not.
pub fn is_in_use(journal: &[u8], now: u64) -> bool {
    Replay::whole(journal).map_or(true, |replay| replay.record.expires() > Some(now))
}

/// The bytes that a journal ends with, if it may be deleted for as long as it does: it is not in
/// use, and all its tokens are below a `floor` that every client has.
pub fn spent(journal: &[u8], now: u64, floor: u64) -> Option<&[u8]> {
    let record = Replay::whole(journal).ok()?.record;
    let is_spent = record.expires() <= Some(now) && record.last_number < floor;
    is_spent.then(|| &journal[journal.len().saturating_sub(size_of::<EntryId>())..])
}
