//! What a store answers to the three calls.

/// The answer to [`acquire`](super::LockBackend::acquire).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acquisition {
    /// The claim holds the key.
    Granted {
        /// Above the token of every earlier grant on this key, and below 2^53.
        fence: u64,
    },
    /// The claim has a place in the key's queue, which lasts for [`Claim::place`](super::Claim::place).
    Queued {
        /// Names the place. It stays the same while the place is kept, and is used again only for
        /// a claim that [presents](super::Claim::ticket) it.
        ticket: u64,
        /// Whether the backend will post a notice when the turn comes. If not, the waiter polls.
        notified: bool,
    },
    /// The key is taken, and the claim has no place in its queue.
    Busy,
    /// Nobody holds the key. Only for [`Mode::Observer`](super::Mode::Observer).
    Vacant,
    /// The key's holders use another number of permits, and the call fails with `Invalid`. Only a
    /// backend that was written for version 0.1.0 says this.
    PermitsDiffer {
        /// The number that the holders use.
        in_use: u32,
    },
}

impl Acquisition {
    /// The same answer, saying whether a queued claim will get a notice when its turn comes.
    #[must_use]
    pub fn notified(self, notified: bool) -> Self {
        match self {
            Self::Queued { ticket, .. } => Self::Queued { ticket, notified },
            other => other,
        }
    }
}

/// The answer to [`renew`](super::LockBackend::renew).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Renewal {
    /// The lease lasts at least `ttl` from now.
    Renewed,
    /// The claim does not hold the key.
    NotHeld,
    /// Someone forced a release. The lease was not extended.
    Revoked,
}

/// The answer to [`release`](super::LockBackend::release).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Release {
    /// The claim held the key until now.
    Released,
    /// The claim did not hold the key. Any place that it had in the queue is given up.
    NotHeld,
    /// Someone had forced a release, which is now complete.
    Revoked,
}
