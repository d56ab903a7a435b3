//! Leases that a failover could lose, and for how long they may be believed.
//!
//! A lease is *provisional* until every replica that could be promoted has it. It is good only
//! while an arbiter, such as the sentinels or the server's address, still names this server as
//! the primary. A successor's grace outlasts the arbiter's last word, so the two never overlap.

use std::time::Duration;

use crate::backend::notices::Doubt;
use crate::time::rules::PATROL;

/// How long past its period the arbiter's word is good, which allows for one slow answer.
const WORD_SLACK: Duration = Duration::from_millis(1500);

/// How long holders have to confirm their leases once that word is too old.
const LAST_CHANCE: Duration = Duration::from_secs(1);

/// What stands behind one server's provisional leases. Times are of
/// [`uptime`](crate::backend::uptime).
#[derive(Clone, Copy, Debug)]
pub struct Backing {
    word_lasts: Duration,
    vouched_at: Option<Duration>,
    /// When the latest provisional answer came.
    provisional_at: Option<Duration>,
}

impl Backing {
    /// For an arbiter that is asked once in each `period`.
    pub fn new(period: Duration) -> Self {
        Self { word_lasts: period + WORD_SLACK, vouched_at: None, provisional_at: None }
    }

    /// The longest that a provisional lease outlasts the last word of such an arbiter.
    pub const fn lasts(period: Duration) -> Duration {
        period.saturating_add(WORD_SLACK).saturating_add(PATROL).saturating_add(LAST_CHANCE)
    }

    /// The arbiter named this server, in answer to a question from `asked`.
    pub fn vouch(&mut self, asked: Duration) {
        self.vouched_at = self.vouched_at.max(Some(asked));
    }

    /// Whether a provisional answer may be believed now.
    pub fn is_vouched_for(&self, now: Duration) -> bool {
        self.vouched_at.is_some_and(|at| now < at + self.word_lasts)
    }

    /// Whether any lease rests on the arbiter's word.
    pub fn is_provisional(&self) -> bool {
        self.provisional_at.is_some()
    }

    /// A provisional answer is believed.
    pub fn rely(&mut self, now: Duration) {
        self.provisional_at = Some(now);
    }

    /// Every replica has a write that was sent at `sent`, and so all that came before it.
    pub fn replicated(&mut self, sent: Duration) {
        self.provisional_at = self.provisional_at.filter(|&at| at > sent);
    }

    /// What to tell the holders, if their leases rest on a word that has grown too old.
    pub fn lapse(&mut self, now: Duration) -> Option<Doubt> {
        let vouched = self.is_vouched_for(now);
        self.provisional_at.take_if(|_| !vouched).map(|_| Doubt::ConfirmWithin(LAST_CHANCE))
    }
}
