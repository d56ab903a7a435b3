//! One entry of a journal: the store's time, a body and an id.

use std::time::{Duration, SystemTime};

use lock_core::BackendError;
use serde::{Deserialize, Serialize};

use crate::records::stored::{self, StoredCall, StoredRecord, malformed};

/// The length of `2027-01-31 23:59:59.000000`.
const STAMP_BYTES: usize = 26;

/// Random, so that it names one entry of a key for ever, also after a delete or a failover.
pub type EntryId = [u8; 16];

#[derive(Serialize, Deserialize)]
pub(super) enum Body<'a> {
    /// All that came before, and so only at the start.
    Folded(#[serde(borrow)] StoredRecord<'a>),
    Calls {
        /// The least token or ticket, if that is above the time.
        floor: u64,
        calls: Vec<StoredCall<'a>>,
    },
}

pub(super) struct Entry<'a> {
    pub(super) stamp: &'a [u8],
    pub(super) body: Body<'a>,
    pub(super) id: EntryId,
}

impl<'a> Entry<'a> {
    /// Takes the first entry from `journal`.
    pub(super) fn take(journal: &mut &'a [u8]) -> Result<Self, BackendError> {
        let (stamp, rest) = journal.split_at_checked(STAMP_BYTES).ok_or_else(malformed)?;
        let ((body, id), rest) = stored::take(rest)?;
        *journal = rest;
        Ok(Self { stamp, body, id })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.stamp.to_vec();
        stored::put(&(&self.body, self.id), &mut bytes);
        bytes
    }
}

/// The microseconds since 1970 of an SQL timestamp in UTC.
///
/// # Errors
/// It is none.
pub fn time_of(stamp: &[u8]) -> Result<u64, BackendError> {
    let time = str::from_utf8(stamp).ok().and_then(|text| humantime::parse_rfc3339_weak(text).ok());
    let since = time.ok_or_else(malformed)?.duration_since(SystemTime::UNIX_EPOCH);
    Ok(since.unwrap_or(Duration::ZERO).as_micros() as u64)
}
