//! Records and calls as bytes, in postcard's form. A release freezes these types and their order.

use std::borrow::Cow;
use std::time::Duration;

use lock_core::backend::admission::{Alive, Entry, KeyState};
use lock_core::backend::{Claim, OwnerToken, Predecessor, Revocation, round_up};
use lock_core::{BackendError, Caller, HolderState, Mode};
use serde::{Deserialize, Serialize};

use super::call::{Call, Verb};

type Owner = [u8; 16];

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRecord<'a> {
    pub(super) time: u64,
    pub(super) last_number: u64,
    #[serde(borrow)]
    holders: Vec<Member<'a>>,
    /// A waiter that has asked lately is handed a lease if its turn comes before a time.
    waiters: Vec<(Member<'a>, Option<(u64, u64)>)>,
}

#[derive(Serialize, Deserialize)]
struct Member<'a> {
    owner: Owner,
    mode: StoredMode,
    #[serde(with = "State")]
    state: HolderState,
    number: u64,
    since: u64,
    expires: u64,
    #[serde(borrow)]
    who: Who<'a>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum StoredCall<'a> {
    Acquire {
        owner: Owner,
        mode: StoredMode,
        lease: u64,
        place: Option<u64>,
        alive_for: u64,
        ticket: Option<u64>,
        predecessor: Option<(Owner, u64)>,
        #[serde(borrow)]
        who: Who<'a>,
    },
    Renew {
        owner: Owner,
        ttl: u64,
    },
    Release {
        owner: Owner,
        min_hold: u64,
    },
    Revoke {
        graceful: bool,
        fence: Option<u64>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Who<'a> {
    #[serde(borrow)]
    host: Cow<'a, str>,
    process: u32,
    #[serde(borrow)]
    function: Cow<'a, str>,
    label: Option<Cow<'a, str>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum StoredMode {
    Exclusive,
    Shared,
    Permits(u32),
    Observer,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HolderState")]
enum State {
    Active,
    Revoked,
    Lingering,
}

pub(super) fn put(value: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_extend(value, bytes).expect("structs of strings and numbers always serialise");
}

/// Gives the value at the start of `bytes`, and what follows it.
pub(super) fn take<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), BackendError> {
    postcard::take_from_bytes(bytes).map_err(|_| malformed())
}

pub(super) fn malformed() -> BackendError {
    BackendError::refused("this key's row is damaged, or was written by a later version")
}

fn micros(duration: Duration) -> u64 {
    round_up(duration, Duration::from_micros(1))
}

fn owner_bytes(owner: OwnerToken) -> Owner {
    u128::from(owner).to_be_bytes()
}

fn owner_token(bytes: Owner) -> OwnerToken {
    u128::from_be_bytes(bytes).into()
}

impl<'a> StoredRecord<'a> {
    pub(super) fn new(state: &'a KeyState, time: u64, last_number: u64) -> Self {
        let waiters = state.queue().map(|(entry, alive)| {
            (Member::new(entry), alive.map(|alive| (micros(alive.lease), alive.until)))
        });
        let holders = state.holders().map(Member::new).collect();
        Self { time, last_number, holders, waiters: waiters.collect() }
    }

    pub(super) fn into_state(self) -> KeyState {
        let alive = |(lease, until)| Alive { until, lease: Duration::from_micros(lease) };
        KeyState::restore_exactly(
            self.holders.into_iter().map(Member::into_entry),
            self.waiters.into_iter().map(|(member, it)| (member.into_entry(), it.map(alive))),
        )
    }
}

impl<'a> Member<'a> {
    fn new(entry: &'a Entry) -> Self {
        let &Entry { owner, mode, state, number, since, expires, ref caller } = entry;
        let who = Who {
            host: Cow::Borrowed(&caller.host),
            process: caller.process,
            function: Cow::Borrowed(&caller.function),
            label: caller.label.as_deref().map(Cow::Borrowed),
        };
        Self { owner: owner_bytes(owner), mode: mode.into(), state, number, since, expires, who }
    }

    fn into_entry(self) -> Entry {
        let Self { owner, mode, state, number, since, expires, who } = self;
        let (owner, mode) = (owner_token(owner), mode.into());
        Entry { owner, mode, state, number, since, expires, caller: who.into() }
    }
}

impl From<&Call> for StoredCall<'static> {
    fn from(Call { verb, claim }: &Call) -> Self {
        let owner = owner_bytes(claim.owner());
        match *verb {
            Verb::Acquire => {
                let Caller { host, process, function, label } = claim.caller();
                let label = label.map(|label| label.to_string().into());
                Self::Acquire {
                    owner,
                    mode: claim.mode().into(),
                    lease: micros(claim.lease()),
                    place: claim.place().map(micros),
                    alive_for: micros(claim.alive_for()),
                    ticket: claim.ticket(),
                    predecessor: claim.predecessor().map(|it| (owner_bytes(it.owner), it.fence)),
                    who: Who { host, process, function, label },
                }
            }
            Verb::Renew => Self::Renew { owner, ttl: micros(claim.ttl()) },
            Verb::Release => Self::Release { owner, min_hold: micros(claim.min_hold()) },
            Verb::Revoke(how, fence) => {
                Self::Revoke { graceful: how == Revocation::Graceful, fence }
            }
        }
    }
}

impl From<StoredCall<'_>> for Call {
    fn from(stored: StoredCall<'_>) -> Self {
        let time = Duration::from_micros;
        let of = |owner, ttl| Claim::replayed(owner_token(owner), Mode::Exclusive, time(ttl), None);
        let (verb, claim) = match stored {
            StoredCall::Acquire {
                owner,
                mode,
                lease,
                place,
                alive_for,
                ticket,
                predecessor,
                who,
            } => {
                let predecessor = predecessor
                    .map(|(owner, fence)| Predecessor { owner: owner_token(owner), fence });
                let origin = Some((who.into(), predecessor));
                let claim = Claim::replayed(owner_token(owner), mode.into(), time(lease), origin);
                let claim = claim.with_place(place.map(time)).with_alive_for(time(alive_for));
                (Verb::Acquire, claim.with_ticket(ticket))
            }
            StoredCall::Renew { owner, ttl } => (Verb::Renew, of(owner, ttl)),
            StoredCall::Release { owner, min_hold } => {
                (Verb::Release, of(owner, 0).with_min_hold(time(min_hold)))
            }
            StoredCall::Revoke { graceful, fence } => {
                let how = if graceful { Revocation::Graceful } else { Revocation::Immediate };
                (Verb::Revoke(how, fence), of(Owner::default(), 0))
            }
        };
        Self { verb, claim }
    }
}

impl From<Who<'_>> for Caller {
    fn from(Who { host, process, function, label }: Who<'_>) -> Self {
        let (host, function) = (host.into_owned().into(), function.into_owned().into());
        Self { host, process, function, label: label.map(Into::into) }
    }
}

impl From<Mode> for StoredMode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Shared => Self::Shared,
            Mode::Permits(permits) => Self::Permits(permits),
            Mode::Observer => Self::Observer,
            // Also any later mode, which the capabilities keep out.
            _ => Self::Exclusive,
        }
    }
}

impl From<StoredMode> for Mode {
    fn from(mode: StoredMode) -> Self {
        match mode {
            StoredMode::Exclusive => Self::Exclusive,
            StoredMode::Shared => Self::Shared,
            StoredMode::Permits(permits) => Self::Permits(permits),
            StoredMode::Observer => Self::Observer,
        }
    }
}
