//! What a watch has shown of one lock. There is no I/O here.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use lock_core::Mode;

use super::request::Change;
use crate::format::entry::{Entry, Position};
use crate::format::layout::Lock;
use crate::format::queue::Queue;
use crate::format::record::Stage;
use crate::rpc::Event;

/// A queue whose first entry has stayed for this long is read again. Some versions of etcd can drop a
/// deletion from a watch when they compact.
const STILL: Duration = Duration::from_secs(5);

/// A process needs to see writes only while one of its waiters is among this many who are next.
const NEAR: usize = 16;

/// Times are [`uptime`](lock_core::backend::uptime)s.
#[derive(Default)]
pub(super) struct View {
    /// Its watch shows only deletions, so it lacks the entries that came after its last read. Every
    /// waiter writes once a second, which is too much to send to each of many processes.
    pub(super) is_distant: bool,
    /// `None` until the first read.
    pub(super) queue: Option<Queue>,
    /// While a read is under way, the events that it may lack.
    backlog: Option<Vec<Event>>,
    /// When each entry was last seen to be written.
    written: HashMap<Bytes, Duration>,
    /// The last entry that is known to be admitted.
    frontier: Option<Position>,
    last_moved: Duration,
    /// Entries have come or gone since the frontier was found.
    reordered: bool,
}

impl View {
    pub(super) fn new(is_distant: bool) -> Self {
        Self { is_distant, ..Self::default() }
    }

    /// Whether it should start afresh with the other kind of watch.
    pub(super) fn has_wrong_watch(&self, is_ours: impl Fn(&Entry) -> bool) -> bool {
        let Some(queue) = &self.queue else { return false };
        // The margin keeps it from going back and forth.
        let front = queue.admitted().count() + if self.is_distant { NEAR } else { NEAR * 2 };
        self.is_distant != (queue.len() > front && !queue.entries().take(front).any(is_ours))
    }

    /// Whether `own` is admitted. `None` if the watch should have shown its last write, and has not.
    pub(super) fn admits(&self, own: &Entry) -> Option<bool> {
        let queue = self.queue.as_ref()?;
        let admitted = queue.admits(own);
        (admitted || self.is_distant || queue.revision >= own.modified).then_some(admitted)
    }

    pub(super) fn begin_read(&mut self) {
        self.backlog = Some(Vec::new());
    }

    pub(super) fn needs_reading(&self, now: Duration) -> bool {
        self.queue.is_some() && self.backlog.is_none() && now - self.last_moved > STILL
    }

    pub(super) fn end_read(&mut self, lock: &Lock, queue: Queue, now: Duration) {
        self.written.retain(|name, _| queue.has_name(name));
        (self.queue, self.last_moved, self.reordered) = (Some(queue), now, true);
        let backlog = self.backlog.take().unwrap_or_default();
        self.apply(lock, backlog, now);
    }

    /// `events` are in order, and hold all of each revision that they touch.
    pub(super) fn apply(&mut self, lock: &Lock, events: Vec<Event>, now: Duration) {
        if let Some(backlog) = &mut self.backlog {
            backlog.extend(events.iter().cloned());
        }
        let Some(queue) = &mut self.queue else { return };
        let known = queue.revision;
        for Event { is_delete, kv } in events.into_iter().filter(|it| it.kv.mod_revision > known) {
            queue.revision = kv.mod_revision;
            self.reordered |= is_delete || kv.create_revision == kv.mod_revision;
            if is_delete {
                if queue.entries().next().is_some_and(|first| first.name == kv.key) {
                    self.last_moved = now;
                }
                queue.remove(&kv.key);
                self.written.remove(&kv.key);
            } else if lock.owns(&kv.key) {
                let entry = Entry::from(kv);
                self.written.insert(entry.name.clone(), now);
                queue.insert(entry);
            }
        }
    }

    /// The entries that have been admitted since this was last called.
    pub(super) fn newly_admitted(&mut self) -> Vec<Entry> {
        if !std::mem::take(&mut self.reordered) {
            return Vec::new();
        }
        let admitted = self.queue.iter().flat_map(Queue::admitted);
        let new =
            admitted.filter(|it| self.frontier.as_ref().is_none_or(|old| it.position() > *old));
        let new: Vec<_> = new.cloned().collect();
        self.frontier = new.last().map(Entry::position).or(self.frontier.take());
        new
    }

    /// The grant to make as `leaver` goes, if it lets in a waiter that has just shown life.
    pub(super) fn hand_off(&self, leaver: &Entry, now: Duration) -> Option<Change> {
        let queue = self.queue.as_ref()?;
        let waits = |it: &&Entry| it.stage() == Some(Stage::Waiting) && it.mode() != Mode::Observer;
        let next = queue.admitted_without(leaver).find(waits)?;
        let good_until = *self.written.get(&next.name)? + next.record.as_ref()?.offer?.good_for;
        let new = next.handed_over().filter(|_| now < good_until && next.name != leaver.name)?;
        Some(Change { old: Some(next.clone().into()), new: Some(new) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::layout::Layout;
    use crate::rpc::KeyValue;

    #[test]
    fn a_queue_is_read_again_when_its_front_stands_still_though_others_come_and_go() {
        let (lock, mut view) = (Layout::new("p".into()).lock("k"), View::default());
        let mut revisions = 1..;
        let mut event = |slot: u64, is_delete| {
            let (key, mod_revision) = (lock.slot(slot), revisions.next().unwrap());
            let kv = KeyValue {
                key,
                mod_revision,
                create_revision: mod_revision,
                ..KeyValue::default()
            };
            Event { is_delete, kv }
        };
        view.end_read(&lock, Queue::default(), Duration::ZERO);
        let later = STILL * 2;
        view.apply(&lock, vec![event(0, false), event(1, false), event(1, true)], later);
        assert!(view.needs_reading(later));
        view.apply(&lock, vec![event(0, true)], later);
        assert!(!view.needs_reading(later));
    }
}
