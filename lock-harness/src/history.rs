//! Everything that a run records, which is all that the checker sees.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::kind::Kind;

/// One worker process. A killed worker's successor has the same seat and a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Worker {
    pub(crate) seat: u64,
    pub(crate) id: u64,
}

impl Worker {
    /// What its calls show to whoever inspects a lock. It has the separator of Redis's records.
    pub(crate) fn label(self) -> String {
        format!("seat {} | worker {}", self.seat, self.id)
    }
}

/// Unique within a run.
pub(crate) type BodyId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
    Permits(u32),
}

/// The options that say how long a call has its keys.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) ttl: Duration,
    pub(crate) renew: bool,
    pub(crate) min_hold: Option<Duration>,
    pub(crate) max_hold: Option<Duration>,
    /// Under `once_per`, the number of its period, if it was asked for and entered within one.
    pub(crate) period: Option<u64>,
}

impl Terms {
    pub(crate) fn renewed(ttl: Duration) -> Self {
        Self { ttl, renew: true, min_hold: None, max_hold: None, period: None }
    }
}

/// The start of a body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) body: BodyId,
    pub(crate) worker: Worker,
    pub(crate) mode: Mode,
    /// Each key with its token.
    pub(crate) keys: Vec<(String, u64)>,
    /// The enclosing body whose lock this one re-entered.
    pub(crate) within: Option<BodyId>,
    pub(crate) terms: Terms,
    /// Whether it is a campaign's term, which gives up a lost key without waiting for the body.
    pub(crate) leads: bool,
    pub(crate) asked: Time,
    pub(crate) at: Time,
}

/// The end of a body, by return or by drop.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub(crate) body: BodyId,
    pub(crate) at: Time,
    /// The end of the lease, as the body last saw it while it was held.
    pub(crate) deadline: Time,
    pub(crate) loss: Option<Loss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Loss {
    /// No renewal was confirmed in time, or a fixed lease reached its end.
    Expired,
    /// The store said that it does not have the lock.
    Gone,
    MaxHold,
}

/// A `wait_free` call that succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Vacancy {
    pub(crate) key: String,
    pub(crate) asked: Time,
    pub(crate) at: Time,
}

/// A time in which the thread that polls a worker's bodies did not turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub(crate) worker: Worker,
    pub(crate) from: Time,
    pub(crate) to: Time,
    /// How much of it the thread was ready and waiting for a core, as the kernel counts it.
    pub(crate) starved: Duration,
}

/// A time in which the machine held up something that a renewal needs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Lag {
    /// Whose threads waited for a core. `None` for the servers and the proxies, which all depend on.
    pub(crate) worker: Option<Worker>,
    pub(crate) from: Time,
    pub(crate) to: Time,
}

impl Lag {
    /// Shorter waits are the scheduler's ordinary turns.
    const SHORTEST: Duration = Duration::from_millis(10);

    pub(crate) fn if_notable(worker: Option<Worker>, to: Time, length: Duration) -> Option<Self> {
        (length >= Self::SHORTEST).then(|| Self { worker, from: to - length, to })
    }
}

/// A line of a worker's journal.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    Entry(Entry),
    Exit(Exit),
    Vacancy(Vacancy),
    Stall(Stall),
    Lag(Lag),
    /// An error that no fault explains.
    Surprise(String),
}

/// A read or a write for the fenced store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) body: BodyId,
    pub(crate) key: String,
    pub(crate) token: u64,
    pub(crate) write: Option<u64>,
}

/// A request, and what the fenced store made of it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Access {
    pub(crate) request: Request,
    pub(crate) at: Time,
    pub(crate) accepted: bool,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    /// The fault that came at the same time.
    pub(crate) beside: Option<Kind>,
    /// The worker that was killed or frozen, or whose own link suffered.
    pub(crate) victim: Option<Worker>,
    /// A seat on the losing side of a split, which is owed no progress until that is over.
    pub(crate) stranded: Option<u64>,
    pub(crate) began: Time,
    /// When a passing fault was over, or a lasting one in place.
    pub(crate) struck: Time,
    /// From when progress is owed: once the fault beside it has struck too.
    pub(crate) due: Time,
    /// When everything was whole again.
    pub(crate) ended: Time,
    /// Whether the store is allowed to have dropped locks that it had confirmed.
    pub(crate) may_forget: bool,
    /// Whether its victim may hold up everyone, as one that is frozen in a write to SQLite does.
    pub(crate) may_block_all: bool,
}

impl Fault {
    /// Its kind, with that of the fault beside it. Both have the same label.
    pub(crate) fn label(&self) -> String {
        match self.beside {
            Some(other) => format!("{} + {}", self.kind.min(other), self.kind.max(other)),
            None => self.kind.to_string(),
        }
    }
}

/// Something in the lock store after the workers have gone.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Leftover {
    pub(crate) what: String,
    pub(crate) label: Option<String>,
    /// When it was made. `None` if it will never expire.
    pub(crate) since: Option<Time>,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) seats: u64,
    /// By seat.
    pub(crate) round_trips: Vec<Duration>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) exits: Vec<Exit>,
    pub(crate) vacancies: Vec<Vacancy>,
    pub(crate) stalls: Vec<Stall>,
    pub(crate) lags: Vec<Lag>,
    pub(crate) surprises: Vec<String>,
    /// In the order in which the fenced store served them.
    pub(crate) accesses: Vec<Access>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) leftovers: Vec<Leftover>,
}

impl History {
    /// Re-entries are not granted by the store.
    pub(crate) fn grants(&self) -> usize {
        self.entries.iter().filter(|entry| entry.within.is_none()).count()
    }

    pub(crate) fn may_forget_between(&self, from: Time, to: Time) -> bool {
        self.faults.iter().any(|fault| fault.may_forget && fault.began <= to && from <= fault.ended)
    }

    pub(crate) fn add(&mut self, event: Event) {
        match event {
            Event::Entry(entry) => self.entries.push(entry),
            Event::Exit(exit) => self.exits.push(exit),
            Event::Vacancy(vacancy) => self.vacancies.push(vacancy),
            Event::Stall(stall) => self.stalls.push(stall),
            Event::Lag(lag) => self.lags.push(lag),
            Event::Surprise(error) => self.surprises.push(error),
        }
    }
}
