//! Work resumes after each fault.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::violation::{Rule, Violation};
use crate::clock::Time;
use crate::history::{Entry, History};
use crate::keys;

/// Room for a few elections in a row on a busy machine.
const RECOVERY_LIMIT: Duration = Duration::from_secs(30);
/// For new connections, and for queues in which each far holder takes a round trip or two.
const RECOVERY_ROUND_TRIPS: u32 = 100;

pub(crate) fn recovery_limit(history: &History) -> Duration {
    let farthest = history.round_trips.iter().copied().max().unwrap_or_default();
    RECOVERY_LIMIT + farthest * RECOVERY_ROUND_TRIPS
}

/// Work has resumed once every seat has been granted every hot key anew.
pub(crate) struct Resumption {
    due: Time,
    missing: BTreeSet<(u64, String)>,
}

impl Resumption {
    pub(crate) fn new(seats: u64, stranded: Option<u64>, due: Time) -> Self {
        let owed = (0..seats).filter(|&seat| Some(seat) != stranded);
        let pairs = owed.flat_map(|seat| keys::hot().map(move |key| (seat, key)));
        Self { due, missing: pairs.collect() }
    }

    /// A call from before `due` proves nothing, as it may have been granted by then.
    pub(crate) fn see(&mut self, entry: &Entry) {
        if entry.asked >= self.due && entry.within.is_none() {
            for (key, _) in &entry.keys {
                self.missing.remove(&(entry.worker.seat, key.clone()));
            }
        }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.missing.is_empty()
    }
}

impl fmt::Display for Resumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "these seats never got these keys: {:?}", self.missing)
    }
}

pub(super) fn check(history: &History, violations: &mut Vec<Violation>) -> Vec<Option<Duration>> {
    let mut entries: Vec<&Entry> = history.entries.iter().collect();
    entries.sort_by_key(|entry| entry.at);
    let (mut recoveries, limit) = (Vec::new(), recovery_limit(history));
    for fault in &history.faults {
        let mut resumption = Resumption::new(history.seats, fault.stranded, fault.due);
        let later = &entries[entries.partition_point(|entry| entry.at < fault.due)..];
        let mut in_time = later.iter().take_while(|entry| entry.at <= fault.due + limit);
        let last = in_time.find(|entry| {
            resumption.see(entry);
            resumption.is_complete()
        });
        if !resumption.is_complete() {
            let evidence = [format_args!("{resumption}")];
            violations.push(Violation::new(Rule::NoProgress, fault.due, evidence));
        }
        recoveries.push(last.map(|entry| entry.at - fault.due));
    }
    recoveries
}
