//! What inspection shows.

use std::fmt;
use std::time::Duration;

use super::claim::Caller;
use super::mode::Mode;

/// A snapshot of one key. With the `serde` feature it serialises as `lockctl inspect --json` does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockInfo {
    /// The key, without any prefix that the backend adds.
    pub key: String,
    /// Its holders, oldest first.
    pub holders: Vec<HolderInfo>,
    /// Its waiters, in the order in which they will be served.
    pub waiters: Vec<WaiterInfo>,
    /// The tokens of the holders that wait for other keys.
    pub(crate) gathering: Vec<u64>,
}

impl LockInfo {
    /// Assembles a snapshot. The holders may come in any order.
    pub fn new(key: &str, mut holders: Vec<HolderInfo>, waiters: Vec<WaiterInfo>) -> Self {
        holders.sort_by_key(|holder| holder.fence);
        Self { key: key.to_owned(), holders, waiters, gathering: Vec::new() }
    }

    /// Whether one of its holders still waits for other keys of its call, and so has not started.
    pub fn is_gathering(&self, holder: &HolderInfo) -> bool {
        holder.fence.is_some_and(|fence| self.gathering.binary_search(&fence).is_ok())
    }

    /// Whether nobody holds or awaits the key.
    pub fn is_free(&self) -> bool {
        self.holders.is_empty() && self.waiters.is_empty()
    }
}

/// One holder of a key. Of a foreign holder, such as a plain `SET NX` client, little is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HolderInfo {
    /// Who it is. `None` for a foreign holder.
    pub caller: Option<Caller>,
    /// How it holds the key.
    pub mode: Mode,
    /// Whether it is still at work.
    pub state: HolderState,
    /// Its fencing token. `None` for a foreign holder.
    pub fence: Option<u64>,
    /// The time since its grant. `None` for a foreign holder.
    pub age: Option<Duration>,
    /// The time until its lease runs out. `None` for a foreign key that never expires.
    pub time_left: Option<Duration>,
}

/// Why a holder occupies its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HolderState {
    /// It holds the lock.
    Active,
    /// Its release was forced. It keeps the key until it lets go or its lease runs out.
    Revoked,
    /// It has finished, and keeps the key for the rest of its `min_hold`.
    Lingering,
}

impl fmt::Display for HolderState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Active => "active",
            Self::Revoked => "revoked",
            Self::Lingering => "lingering",
        })
    }
}

/// One waiter in a key's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaiterInfo {
    /// Who it is.
    pub caller: Caller,
    /// How it wants the key.
    pub mode: Mode,
    /// The time since it joined.
    pub age: Duration,
}

/// How [`revoke`](super::LockBackend::revoke) treats holders that may still be at work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Revocation {
    /// They can no longer renew, and keep the key until they let go or their leases run out.
    Graceful,
    /// They are removed now, and may overlap the next holder.
    Immediate,
}
