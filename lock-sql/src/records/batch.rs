//! The calls that go to the store together, sorted by key.

use std::sync::OnceLock;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{Claim, Handoff};

use super::call::{Answer, Call, Verb};
use crate::limits::USUAL_PATIENCE;

/// Calls on any keys.
#[derive(Debug)]
pub struct Batch {
    calls: Vec<Call>,
    /// The positions of those that are sent, by key.
    order: OnceLock<Vec<usize>>,
}

/// A batch's calls on one key.
#[derive(Clone, Copy, Debug)]
pub struct KeyCalls<'a> {
    batch: &'a Batch,
    positions: &'a [usize],
}

/// What came of the calls on one key.
#[derive(Debug)]
pub struct Applied {
    pub(super) answers: Vec<Answer>,
    /// Each says whether it came with the whole lease.
    pub(super) handoffs: Vec<(Handoff, bool)>,
}

/// One for each of [`Batch::keys`], or the failure of all.
pub type Outcomes<T = Applied> = Result<Vec<Result<T, BackendError>>, BackendError>;

impl Batch {
    pub(super) fn new(calls: Vec<Call>) -> Self {
        Self { calls, order: OnceLock::new() }
    }

    /// How many calls it has.
    pub fn size(&self) -> usize {
        self.calls.len()
    }

    /// How long its callers wait.
    pub fn patience(&self) -> Duration {
        self.calls.iter().map(|call| call.claim.patience()).min().unwrap_or(USUAL_PATIENCE)
    }

    /// Renewals travel in batches of their own.
    pub fn renews(&self) -> bool {
        self.calls.first().is_some_and(|call| call.verb == Verb::Renew)
    }

    /// Whether any call has a `min_hold`, which must outlast its holder.
    pub fn has_min_hold(&self) -> bool {
        self.calls.iter().any(|call| !call.claim.min_hold().is_zero())
    }

    /// The calls by key, in the order of the keys' bytes, so that no two batches can deadlock.
    ///
    /// Ask only when the store is ready for them: from then on, acquires count as sent.
    pub fn keys(&self) -> impl Iterator<Item = KeyCalls<'_>> {
        let key = |position: &usize| self.calls[*position].claim.key();
        let order = self.order.get_or_init(|| {
            Claim::draw_owners(self.calls.iter().map(|call| &call.claim));
            let is_wanted = |position: &usize| {
                let Call { verb, claim } = &self.calls[*position];
                *verb != Verb::Acquire || claim.may_send()
            };
            let mut order: Vec<usize> = (0..self.calls.len()).filter(is_wanted).collect();
            order.sort_by_key(key);
            order
        });
        let groups = order.chunk_by(move |a, b| key(a) == key(b));
        groups.map(|positions| KeyCalls { batch: self, positions })
    }

    /// One answer for each call, in the order in which they came.
    pub(super) fn answers(&self, outcomes: Outcomes) -> Vec<Result<Answer, BackendError>> {
        let outcomes = match outcomes {
            Ok(outcomes) => outcomes,
            Err(error) => return vec![Err(error); self.calls.len()],
        };
        let mut answers = vec![None; self.calls.len()];
        for (key, outcome) in self.keys().zip(outcomes) {
            for (index, &position) in key.positions.iter().enumerate() {
                let answer = outcome.as_ref().map(|applied| applied.answers[index]);
                answers[position] = Some(answer.map_err(BackendError::clone));
            }
        }
        let unsent = || Err(BackendError::unsent());
        answers.into_iter().map(|answer| answer.unwrap_or_else(unsent)).collect()
    }
}

impl<'a> KeyCalls<'a> {
    /// The key.
    pub fn key(self) -> &'a str {
        self.batch.calls[self.positions[0]].claim.key()
    }

    pub(super) fn calls(self) -> impl Iterator<Item = &'a Call> {
        self.positions.iter().map(move |&position| &self.batch.calls[position])
    }
}
