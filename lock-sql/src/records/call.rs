//! One call on one key, and its answer.

use lock_core::backend::admission::{KeyState, Step};
use lock_core::backend::{Acquisition, Claim, Release, Renewal, Revocation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Acquire,
    Renew,
    Release,
    /// Of all holders, or of the one with this token.
    Revoke(Revocation, Option<u64>),
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) verb: Verb,
    pub(super) claim: Claim,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Answer {
    Acquisition(Acquisition),
    Renewal(Renewal),
    Release(Release),
    Revoked(usize),
}

impl Call {
    pub(super) fn apply(
        &self,
        state: &mut KeyState,
        step: &mut Step<impl FnMut() -> u64>,
    ) -> Answer {
        match self.verb {
            Verb::Acquire => Answer::Acquisition(state.acquire(&self.claim, step)),
            Verb::Renew => Answer::Renewal(state.renew(&self.claim, step)),
            Verb::Release => Answer::Release(state.release(&self.claim, step)),
            Verb::Revoke(how, None) => Answer::Revoked(state.revoke(how, step)),
            Verb::Revoke(how, Some(fence)) => {
                Answer::Revoked(state.revoke_holder(fence, how, step).into())
            }
        }
    }
}
