//! A lock's entries in order of arrival, and the admission rule over them.
//!
//! The entries ahead of one can only vanish, so once any snapshot admits it, every later one does.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use lock_core::Mode;

use super::entry::{Entry, Position};
use super::layout::Lock;
use crate::rpc::KeyValue;

#[derive(Clone, Default)]
pub(crate) struct Queue {
    entries: BTreeMap<Position, Entry>,
    positions: HashMap<Bytes, Position>,
    /// It is whole up to this revision.
    pub(crate) revision: i64,
}

/// The holders so far, on a walk from the front.
#[derive(Default)]
struct Holders {
    first: Option<Mode>,
    count: usize,
}

impl Holders {
    fn admit(&mut self, wanted: Mode) -> bool {
        let fits = wanted.may_join(self.first, self.count);
        if fits && wanted != Mode::Observer {
            self.first.get_or_insert(wanted);
            self.count += 1;
        }
        fits
    }
}

impl Queue {
    pub(crate) fn of(lock: &Lock, range: Vec<KeyValue>, revision: i64) -> Self {
        let mut queue = Self { revision, ..Self::default() };
        range.into_iter().filter(|kv| lock.owns(&kv.key)).for_each(|kv| queue.insert(kv.into()));
        queue
    }

    pub(crate) fn insert(&mut self, entry: Entry) {
        self.remove(&entry.name);
        self.positions.insert(entry.name.clone(), entry.position());
        self.entries.insert(entry.position(), entry);
    }

    pub(crate) fn remove(&mut self, name: &Bytes) {
        self.positions.remove(name).and_then(|position| self.entries.remove(&position));
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn has_name(&self, name: &Bytes) -> bool {
        self.positions.contains_key(name)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Those whose turn has come, whether or not they know it. They are the first of the entries.
    pub(crate) fn admitted(&self) -> impl Iterator<Item = &Entry> {
        admitted(self.entries())
    }

    /// Those that would be admitted if `leaver` were gone.
    pub(crate) fn admitted_without(&self, leaver: &Entry) -> impl Iterator<Item = &Entry> {
        admitted(
            self.entries().filter(|it| (it.created, &it.name) != (leaver.created, &leaver.name)),
        )
    }

    pub(crate) fn admits(&self, entry: &Entry) -> bool {
        self.admitted().any(|it| (it.created, &it.name) == (entry.created, &entry.name))
    }

    pub(crate) fn admits_newcomer(&self, wanted: Mode) -> bool {
        let mut holders = Holders::default();
        self.entries().map(Entry::mode).chain([wanted]).all(|mode| holders.admit(mode))
    }
}

fn admitted<'a>(entries: impl Iterator<Item = &'a Entry>) -> impl Iterator<Item = &'a Entry> {
    let mut holders = Holders::default();
    entries.take_while(move |entry| holders.admit(entry.mode()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::time::Duration;

    use lock_core::backend::admission::{KeyState, Step};
    use lock_core::backend::{Acquisition, Claim};

    use super::*;
    use crate::format::record::{Record, Stage};

    #[test]
    fn it_admits_whom_the_shared_rule_admits() {
        use Mode::*;
        let long = Duration::from_mins(1);
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let all = [Exclusive, Shared, Shared, Permits(2), Permits(2), Permits(4), Observer];
            let modes = random.choose_multiple(all, 1 + seed as usize % all.len());
            let (mut queue, mut state, mut claims) =
                (Queue::default(), KeyState::default(), Vec::new());
            let mut numbers = 1..;
            let mut step = Step::new(0, || numbers.next().unwrap());
            for turn in 1..80 {
                if random.u8(..9) < 5 || claims.is_empty() {
                    let claim = Claim::new("k", *random.choice(&modes).unwrap(), long);
                    let answer = state.acquire(&claim.with_place(Some(long)), &mut step);
                    let waits = matches!(answer, Acquisition::Queued { .. });
                    assert_eq!(queue.admits_newcomer(claim.mode()), !waits, "seed {seed}");
                    // Several share a revision, and names are in no order.
                    let record = Record::new(&claim, Stage::Waiting, turn);
                    let entry = Entry::new(random.u64(..).to_string().into(), record, 0);
                    let entry = entry.written_at(1 + turn as i64 / 3);
                    queue.insert(entry.clone());
                    claims.push((claim, entry));
                } else {
                    let (claim, entry) = claims.remove(random.usize(..claims.len()));
                    let foreseen: Vec<_> =
                        queue.admitted_without(&entry).map(Entry::owner).collect();
                    state.release(&claim, &mut step);
                    queue.remove(&entry.name);
                    assert!(queue.admitted().map(Entry::owner).eq(foreseen), "seed {seed}");
                }
                let held = queue.admitted().filter(|it| it.mode() != Observer);
                let held: BTreeSet<_> = held.filter_map(Entry::owner).collect();
                assert_eq!(held, state.holders().map(|it| it.owner).collect(), "seed {seed}");
                let waiting =
                    queue.entries().filter(|it| !queue.admits(it)).filter_map(Entry::owner);
                assert!(waiting.eq(state.waiters().map(|it| it.owner)), "seed {seed}");
            }
        }
    }
}
