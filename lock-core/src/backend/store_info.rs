//! What a backend says of its store.

use std::fmt;

/// A store, and what can be relied on there as it is set up now.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreInfo {
    /// Its kind, version and address, without credentials.
    pub name: String,
    /// What the backend knows of each guarantee that applies.
    pub findings: Vec<Finding>,
}

impl StoreInfo {
    /// Assembles a description.
    pub fn new(name: impl Into<String>, findings: impl IntoIterator<Item = Finding>) -> Self {
        Self { name: name.into(), findings: findings.into_iter().collect() }
    }
}

/// Whether one guarantee holds, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The guarantee.
    pub guarantee: Guarantee,
    /// False also if it cannot be checked.
    pub holds: bool,
    /// What shows that.
    pub reason: String,
}

/// Something that holds on some stores and not on others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// Holders in other processes are excluded.
    ExcludesOtherProcesses,
    /// There is no second holder after a restart, a flush or a step of the clock.
    ExcludesThroughRestart,
    /// There is no second holder after a failover.
    ExcludesThroughFailover,
    /// A full store drops no lock.
    NeverEvicts,
    /// Holders keep their locks through a restart.
    SurvivesRestart,
    /// Holders keep their locks through a failover.
    SurvivesFailover,
    /// Waiters are told when their turn comes, and need not poll.
    WakesWaiters,
}

impl Guarantee {
    /// It holds, for this reason.
    pub fn holds(self, reason: impl Into<String>) -> Finding {
        Finding { guarantee: self, holds: true, reason: reason.into() }
    }

    /// It does not hold or cannot be checked, for this reason.
    pub fn fails(self, reason: impl Into<String>) -> Finding {
        Finding { holds: false, ..self.holds(reason) }
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExcludesOtherProcesses => "other processes are excluded",
            Self::ExcludesThroughRestart => "one holder through a restart or a flush",
            Self::ExcludesThroughFailover => "one holder through a failover",
            Self::NeverEvicts => "no lock is evicted",
            Self::SurvivesRestart => "locks survive a restart",
            Self::SurvivesFailover => "locks survive a failover",
            Self::WakesWaiters => "waiters are woken at once",
        })
    }
}
