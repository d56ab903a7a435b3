//! Packs a batch of requests into as few transactions as is safe. There is no I/O here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::request::{Answer, Request};
use crate::cluster::link::Patience;
use crate::format::layout::Lock;
use crate::format::queue::Queue;
use crate::rpc::{Op, TxnResponse};

/// etcd allows 128, and counts the deepest nested one in.
pub(super) const MOST_OPS: usize = 120;

/// etcd allows three times as much.
const MOST_BYTES: usize = 512 << 10;

pub(super) struct Transaction {
    /// Each with its index in the batch.
    pub(super) requests: Vec<(usize, Request)>,
    pub(super) patience: Patience,
    writes: Vec<Op>,
    bytes: usize,
    /// A full database refuses any transaction with a put, so releases go apart.
    has_puts: bool,
    names: HashSet<Bytes>,
    /// The locks that draw a token here, and whether by a take. etcd judges all tests before any
    /// write, so two takes would both succeed. Two grants would also have one token.
    granting: HashMap<Lock, bool>,
    listed: Vec<Lock>,
}

pub(super) fn pack(batch: impl IntoIterator<Item = (usize, Request)>) -> Vec<Transaction> {
    let mut transactions: Vec<Transaction> = Vec::new();
    for (index, mut request) in batch {
        // After one take, whether or not it succeeds, the lock is not free for a second.
        let mut follows = None;
        if let Some(take) = request.action.take.take() {
            follows = transactions.iter().position(|it| {
                it.granting.get(&request.lock) == Some(&true) && it.has_room(&request)
            });
            request.action.take = follows.is_none().then_some(take);
        }
        let at = follows.or_else(|| {
            let has_puts = request.action.puts().next().is_some();
            transactions.iter().position(|it| it.has_puts == has_puts && it.has_room(&request))
        });
        let at = at.unwrap_or_else(|| {
            transactions.push(Transaction::for_one_like(&request));
            transactions.len() - 1
        });
        transactions[at].add(index, request);
    }
    transactions
}

impl Transaction {
    fn for_one_like(request: &Request) -> Self {
        Self {
            requests: Vec::new(),
            patience: request.patience.into(),
            writes: Vec::new(),
            bytes: 0,
            has_puts: request.action.puts().next().is_some(),
            names: HashSet::new(),
            granting: HashMap::new(),
            listed: Vec::new(),
        }
    }

    fn has_room(&self, Request { lock, action, lists, .. }: &Request) -> bool {
        self.writes.len() + self.listed.len() + usize::from(*lists) < MOST_OPS
            && self.bytes < MOST_BYTES
            && !(action.draws_token() && self.granting.contains_key(lock))
            && !action.names().any(|name| self.names.contains(name))
    }

    fn add(&mut self, index: usize, request: Request) {
        let Request { lock, action, lists, patience, .. } = &request;
        if let Some(write) = action.to_txn(lock) {
            self.bytes += write.encoded_len();
            self.writes.push(write.into());
        }
        if action.draws_token() {
            self.granting.insert(lock.clone(), action.take.is_some());
        }
        if *lists && !self.listed.contains(lock) {
            self.bytes += lock.range().encoded_len();
            self.listed.push(lock.clone());
        }
        self.names.extend(action.names().cloned());
        self.patience = self.patience.with((*patience).into());
        self.requests.push((index, request));
    }

    /// The reads come last, so that they see the writes.
    pub(super) fn take_ops(&mut self) -> Vec<Op> {
        let mut ops = std::mem::take(&mut self.writes);
        ops.extend(self.listed.iter().map(|lock| lock.range().into()));
        ops
    }

    /// One for each request. `None` if the response is malformed.
    pub(super) fn answers(self, response: TxnResponse) -> Option<Vec<Answer>> {
        let (revision, mut writes) = (response.header.revision, response.responses);
        let ranges = writes.split_off(writes.len().checked_sub(self.listed.len())?);
        let queues = self.listed.into_iter().zip(ranges).map(|(lock, response)| {
            let queue = Queue::of(&lock, response.range?.kvs, revision);
            Some((lock, Arc::new(queue)))
        });
        let (queues, mut writes) = (queues.collect::<Option<HashMap<_, _>>>()?, writes.into_iter());
        let answers = self.requests.into_iter().map(|(_, Request { lock, action, lists, .. })| {
            let wrote = action.names().next().is_some();
            let response = if wrote { writes.next()?.txn } else { None };
            let queue = lists.then(|| Arc::clone(&queues[&lock]));
            Some(Answer { outcome: action.outcome(response, revision)?, queue })
        });
        answers.collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lock_core::Mode;
    use lock_core::backend::Claim;

    use super::*;
    use crate::format::entry::Entry;
    use crate::format::layout::Layout;
    use crate::format::record::{Record, Stage};
    use crate::store::request::{Action, Change};

    fn random_request(random: &mut fastrand::Rng, keys: usize, key_bytes: usize) -> Request {
        let key = format!("{:/<key_bytes$}", random.usize(..keys));
        let lock = Layout::new("p".into()).lock(&key);
        let claim = Claim::new(key, Mode::Shared, Duration::ZERO);
        let entry = |slot, stage| Entry::new(lock.slot(slot), Record::new(&claim, stage, 0), 1);
        let waiter = Arc::new(entry(random.u64(1..50), Stage::Waiting));
        let action = match random.u8(..4) {
            0 => Action::replace(&waiter, None),
            1 => Action::replace(&waiter, Some(waiter.granted(1))),
            kind => Action {
                take: Some(entry(0, Stage::Active)),
                change: (kind == 2).then(|| Change { old: None, new: Some((*waiter).clone()) }),
                hand_off: None,
            },
        };
        Request { lock, action, lists: random.bool(), patience: Duration::ZERO, acquirer: None }
    }

    #[test]
    fn no_transaction_grants_a_lock_twice_or_passes_a_limit_of_etcd() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (keys, key_bytes) = ([1, 5, 1000][seed as usize % 3], [1, 2048][seed as usize % 2]);
            let batch = (0..200).map(|index| (index, random_request(&mut random, keys, key_bytes)));
            let mut packed = 0;
            for mut transaction in pack(batch) {
                let ops = transaction.take_ops();
                let bytes: usize = ops.iter().map(Op::encoded_len).sum();
                assert!(ops.len() <= MOST_OPS && bytes < 1 << 20, "seed {seed}");
                let (mut granted, mut names) = (HashSet::new(), HashSet::new());
                for (_, Request { lock, action, .. }) in &transaction.requests {
                    assert!(!action.draws_token() || granted.insert(lock), "seed {seed}");
                    assert!(action.names().all(|name| names.insert(name)), "seed {seed}");
                    let only_deletes = action.change.as_ref().is_some_and(|it| it.new.is_none());
                    assert!(!(only_deletes && transaction.has_puts), "seed {seed}");
                    packed += 1;
                }
            }
            assert_eq!(packed, 200);
        }
    }
}
