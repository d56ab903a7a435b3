//! One step on one lock, which etcd carries out whole or not at all.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lock_core::backend::Claim;

use crate::format::entry::Entry;
use crate::format::layout::Lock;
use crate::format::queue::Queue;
use crate::format::record::Stage;
use crate::rpc::{Compare, Delete, Op, Range, Txn, TxnResponse};

pub(crate) struct Request {
    pub(crate) lock: Lock,
    pub(crate) action: Action,
    /// Whether to read the lock's queue afterwards.
    pub(crate) lists: bool,
    pub(crate) patience: Duration,
    /// That of an acquire, which is not sent once its manager has given up.
    pub(crate) acquirer: Option<Claim>,
}

#[derive(Default)]
pub(crate) struct Action {
    /// Written only if the lock has no entry at all. Then nothing else is.
    pub(crate) take: Option<Entry>,
    pub(crate) change: Option<Change>,
    /// Tried only if the change is made.
    pub(crate) hand_off: Option<Change>,
}

/// From one version of an entry to the next. `None` is a name that is free.
pub(crate) struct Change {
    pub(crate) old: Option<Arc<Entry>>,
    pub(crate) new: Option<Entry>,
}

pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    pub(crate) queue: Option<Arc<Queue>>,
}

pub(crate) enum Outcome {
    /// The entry as it now is, or `None` if it was deleted.
    Done(Option<Arc<Entry>>),
    /// Nothing was written. If an entry was to be replaced, this is what has its name.
    Missed(Option<Arc<Entry>>),
}

impl Action {
    pub(crate) fn replace(old: &Arc<Entry>, new: Option<Entry>) -> Self {
        Self { change: Some(Change { old: Some(Arc::clone(old)), new }), ..Self::default() }
    }

    pub(super) fn changes(&self) -> impl Iterator<Item = &Change> {
        self.change.iter().chain(&self.hand_off)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Bytes> {
        self.take.iter().map(|it| &it.name).chain(self.changes().filter_map(Change::name))
    }

    pub(super) fn puts(&self) -> impl Iterator<Item = &Entry> {
        self.take.iter().chain(self.changes().filter_map(|change| change.new.as_ref()))
    }

    /// Whether the revision of its transaction would be a fencing token.
    pub(super) fn draws_token(&self) -> bool {
        let mut records = self.puts().filter_map(|entry| entry.record.as_ref());
        records.any(|record| record.stage == Stage::Active && record.token.is_none())
    }

    /// `None` if it writes nothing.
    pub(super) fn to_txn(&self, lock: &Lock) -> Option<Txn> {
        let mut change = self.change.as_ref().and_then(Change::to_txn);
        if let Some(change) = &mut change {
            change.success.extend(self.hand_off.as_ref().and_then(Change::to_txn).map(Op::from));
        }
        let Some(take) = &self.take else { return change };
        let take = Txn::when(Compare::is_empty(lock.range()), vec![take.put().into()]);
        Some(Txn { failure: change.into_iter().map(Op::from).collect(), ..take })
    }

    /// Reads the response to [`to_txn`](Self::to_txn). `None` if that is malformed.
    pub(super) fn outcome(
        self,
        mut response: Option<TxnResponse>,
        revision: i64,
    ) -> Option<Outcome> {
        let done = |new: Option<Entry>| Outcome::Done(new.map(|it| it.written_at(revision).into()));
        if self.take.is_some() {
            let mut take = response?;
            if take.succeeded {
                return Some(done(self.take));
            }
            response = take.responses.pop().and_then(|it| it.txn);
        }
        let Some(change) = self.change else { return Some(Outcome::Missed(None)) };
        let mut response = response?;
        Some(match (response.succeeded, change.old) {
            (true, _) => done(change.new),
            (false, None) => Outcome::Missed(None),
            (false, Some(_)) => {
                let found = response.responses.pop()?.range?.kvs.pop();
                Outcome::Missed(found.map(|kv| Arc::new(kv.into())))
            }
        })
    }
}

impl Change {
    fn name(&self) -> Option<&Bytes> {
        self.old.as_deref().or(self.new.as_ref()).map(|entry| &entry.name)
    }

    fn to_txn(&self) -> Option<Txn> {
        let key = self.name()?.clone();
        let write = match &self.new {
            Some(new) => vec![new.put().into()],
            None => vec![Delete { key: key.clone() }.into()],
        };
        Some(match &self.old {
            Some(old) => Txn {
                failure: vec![Range::of_key(key).into()],
                ..Txn::when(old.is_unchanged(), write)
            },
            None => Txn::when(Compare::is_empty(Range::of_key(key)), write),
        })
    }
}
