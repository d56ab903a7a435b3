//! Pairs entries with exits, and decides for how long each body answers for its lock.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::clock::Time;
use crate::history::{BodyId, Entry, Exit, History, Stall};
use crate::kind::Kind;

/// How far a stall's recorded ends may lie from the lease's end and from the body's. It is under
/// half of the margin by which a lease ends before the store's.
const SLACK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Excuse {
    /// The schedule had stopped its process.
    Frozen,
    /// The kernel kept it waiting for a core.
    Starved,
}

#[derive(Debug)]
pub(super) struct Body<'a> {
    pub(super) entry: &'a Entry,
    pub(super) exit: Option<&'a Exit>,
    /// Its exit, its worker's death or, with an excuse or as a leader, the end of its lease.
    pub(super) until: Time,
    pub(super) excuse: Option<Excuse>,
}

impl Body<'_> {
    /// Whether it was frozen between the check of its lease and its first step.
    pub(super) fn began_late(&self) -> bool {
        self.excuse.is_some() && self.until <= self.entry.at
    }
}

pub(super) type Bodies<'a> = HashMap<BodyId, Body<'a>>;

/// A body, with one of its keys.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hold<'a> {
    pub(super) token: u64,
    pub(super) body: &'a Body<'a>,
}

pub(super) fn assemble(history: &History) -> Bodies<'_> {
    let exits: HashMap<BodyId, &Exit> =
        history.exits.iter().map(|exit| (exit.body, exit)).collect();
    let mut bodies = Bodies::new();
    for entry in &history.entries {
        let exit = exits.get(&entry.body).copied();
        let excuse = exit.and_then(|exit| excuse(entry, exit, history));
        let until = match (exit, excuse) {
            (Some(exit), Some(_)) => exit.deadline,
            (Some(exit), None) if entry.leads => exit.at.min(exit.deadline),
            (Some(exit), None) => exit.at,
            (None, _) => death(entry, history),
        };
        bodies.insert(entry.body, Body { entry, exit, until, excuse });
    }
    bodies
}

/// The holds that compete with each other, in order of entry: those of one key, and apart from
/// them the re-entries of each holder.
pub(super) fn by_key<'a>(bodies: &'a Bodies<'a>) -> impl Iterator<Item = Vec<Hold<'a>>> {
    let mut keys: BTreeMap<_, Vec<Hold<'a>>> = BTreeMap::new();
    for body in bodies.values() {
        for (key, token) in &body.entry.keys {
            keys.entry((key, body.entry.within)).or_default().push(Hold { token: *token, body });
        }
    }
    keys.into_values().map(|mut holds| {
        holds.sort_by_key(|hold| hold.body.entry.at);
        holds
    })
}

fn death(entry: &Entry, history: &History) -> Time {
    let mut kills = history.faults.iter().filter(|fault| fault.kind == Kind::KillWorker);
    kills.find(|kill| kill.victim == Some(entry.worker)).map_or(Time::NEVER, |kill| kill.struck)
}

/// A body may outlast its lease only if its thread was shown to be held up from the end of that
/// lease until the body was dropped.
fn excuse(entry: &Entry, exit: &Exit, history: &History) -> Option<Excuse> {
    if exit.at <= exit.deadline {
        return None;
    }
    let own = history.stalls.iter().filter(|stall| stall.worker == entry.worker);
    let near = own.filter(|it| exit.deadline <= it.to + SLACK && it.from <= exit.at + SLACK);
    let stalls: Vec<_> = near.filter_map(|it| Some((it, cause(it, history)?))).collect();
    let first = stalls.iter().rposition(|(stall, _)| stall.from <= exit.deadline + SLACK)?;
    // A thawed process has much to catch up on, and may be starved before it gets to this body.
    let (mut reached, mut turning) = (stalls[first].0.to, Duration::ZERO);
    for (next, _) in stalls[first + 1..].iter().filter(|(next, _)| next.from < exit.at) {
        turning += next.from - reached;
        reached = next.to;
    }
    (turning + (exit.at - reached) <= SLACK).then_some(stalls[first].1)
}

fn cause(stall: &Stall, history: &History) -> Option<Excuse> {
    let frozen = history.faults.iter().any(|fault| {
        (fault.kind, fault.victim) == (Kind::FreezeWorker, Some(stall.worker))
            && fault.began <= stall.to
            && stall.from <= fault.struck
    });
    let starved = stall.starved * 2 >= stall.to - stall.from;
    frozen.then_some(Excuse::Frozen).or(starved.then_some(Excuse::Starved))
}
