//! What the manager hands a backend.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU64;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

use super::dispatch::{Attempt, Dispatch};
use super::mode::Mode;
use super::owner::OwnerToken;
use crate::sync::process;
use crate::time::Length;

/// What a key may waste while it is held. To give back less would cost more than it saves.
const MOST_SPARE_BYTES: usize = 64;

/// Who asked for a lock.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    /// The machine's name.
    pub host: Cow<'static, str>,
    /// The process id on that machine.
    pub process: u32,
    /// The annotated function's path. Empty when the caller gave none.
    pub function: Cow<'static, str>,
    /// The text given to [`label`](crate::LockRequest::label).
    pub label: Option<Arc<str>>,
}

/// The part of a claim that is the same from acquire to release.
pub(crate) struct Claimant {
    pub(crate) key: String,
    /// Drawn when it is first needed, so that a batch can draw all of its own at once.
    owner: OnceLock<OwnerToken>,
    pub(crate) mode: Mode,
    pub(crate) function: &'static str,
    pub(crate) purpose: Option<Arc<Purpose>>,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) dispatch: Dispatch,
    /// What [`Claim::key_hash`] last gave, below its seed. All ones until then.
    key_hash: AtomicU32,
}

/// What sets a few claims apart from the usual one.
#[derive(PartialEq, Eq)]
pub(crate) enum Purpose {
    /// It is one of several keys, and this [note](super::gathering) stands for its function.
    Gathering(String),
    Adoption(Predecessor),
    /// It was made elsewhere, and read from a store.
    Replay(Caller, Option<Predecessor>),
}

/// The holder whose lease an adoption takes over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Predecessor {
    /// Its owner.
    pub owner: OwnerToken,
    /// Its fencing token.
    pub fence: u64,
}

/// Leaves out the owner, with which anyone could adopt the lease.
impl fmt::Debug for Predecessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Predecessor").field("fence", &self.fence).finish_non_exhaustive()
    }
}

impl Claimant {
    pub(crate) fn new(
        mut key: String,
        mode: Mode,
        function: &'static str,
        label: Option<Arc<str>>,
    ) -> Self {
        if key.capacity() - key.len() > MOST_SPARE_BYTES {
            key.shrink_to_fit();
        }
        let (owner, dispatch) = (OnceLock::new(), Dispatch::default());
        let key_hash = AtomicU32::new(u32::MAX);
        Self { key, owner, mode, function, purpose: None, label, dispatch, key_hash }
    }

    #[inline]
    pub(crate) fn owner(&self) -> OwnerToken {
        *self.owner.get_or_init(OwnerToken::random)
    }

    /// The same claimant under a new owner.
    pub(crate) fn successor(&self, purpose: Option<Arc<Purpose>>) -> Arc<Self> {
        let Self { key, mode, function, label, .. } = self;
        Arc::new(Self::new(key.clone(), *mode, function, label.clone()).with_purpose(purpose))
    }

    pub(crate) fn with_purpose(self, purpose: Option<Arc<Purpose>>) -> Self {
        Self { purpose, ..self }
    }
}

/// One caller's claim on one key. Cloning it is cheap.
#[derive(Clone)]
pub struct Claim {
    pub(crate) claimant: Arc<Claimant>,
    pub(crate) ttl: Length,
    pub(crate) min_hold: Length,
    /// Zero for none.
    pub(crate) place: Length,
    pub(crate) patience: Length,
    pub(crate) alive_for: Length,
    pub(crate) ticket: Option<NonZeroU64>,
    pub(crate) late_grant: Option<NonZeroU64>,
    pub(crate) is_new: bool,
    pub(crate) attempt: Attempt,
}

impl Claim {
    /// A claim with a fresh owner and no place in the queue, for testing a backend directly.
    pub fn new(key: impl Into<String>, mode: Mode, ttl: Duration) -> Self {
        let claimant = Claimant::new(key.into(), mode, "", None);
        Self::of(Arc::new(claimant), ttl.into(), Duration::from_secs(5).into())
    }

    /// A claim that a store recorded, to apply the [admission rule](super::admission) to. It has no
    /// key. For an acquire, `origin` is its [`caller`](Self::caller) and its predecessor.
    pub fn replayed(
        owner: OwnerToken,
        mode: Mode,
        ttl: Duration,
        origin: Option<(Caller, Option<Predecessor>)>,
    ) -> Self {
        let purpose = origin.map(|(caller, from)| Arc::new(Purpose::Replay(caller, from)));
        let claimant = Claimant::new(String::new(), mode, "", None).with_purpose(purpose);
        Self::of(Arc::new(Claimant { owner: owner.into(), ..claimant }), ttl.into(), Length::ZERO)
    }

    pub(crate) fn of(claimant: Arc<Claimant>, ttl: Length, patience: Length) -> Self {
        Self {
            claimant,
            ttl,
            min_hold: Length::ZERO,
            place: Length::ZERO,
            patience,
            alive_for: Length::ZERO,
            ticket: None,
            late_grant: None,
            is_new: true,
            attempt: Attempt::default(),
        }
    }

    /// The same claim with another [`ttl`](Self::ttl).
    #[must_use]
    pub fn with_ttl(&self, ttl: Duration) -> Self {
        Self { ttl: ttl.into(), ..self.clone() }
    }

    /// The same claim with another [`min_hold`](Self::min_hold).
    #[must_use]
    pub fn with_min_hold(&self, min_hold: Duration) -> Self {
        Self { min_hold: min_hold.into(), ..self.clone() }
    }

    /// The same claim with another [`place`](Self::place).
    #[must_use]
    pub fn with_place(&self, place: Option<Duration>) -> Self {
        Self { place: place.unwrap_or_default().into(), ..self.clone() }
    }

    /// The same claim with another [`patience`](Self::patience).
    #[must_use]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience: patience.into(), ..self.clone() }
    }

    /// The same claim with another [`alive_for`](Self::alive_for).
    #[must_use]
    pub fn with_alive_for(&self, alive_for: Duration) -> Self {
        Self { alive_for: alive_for.into(), ..self.clone() }
    }

    /// The same claim with another [`ticket`](Self::ticket).
    #[must_use]
    pub fn with_ticket(&self, ticket: Option<u64>) -> Self {
        Self { ticket: ticket.and_then(NonZeroU64::new), ..self.clone() }
    }

    /// The key: any text of 1 to 2,048 bytes.
    #[inline]
    pub fn key(&self) -> &str {
        &self.claimant.key
    }

    /// Gives `hash` of the key, and remembers it for the renewals and the release under one `seed`.
    /// It serves `lock-redis` alone, since two functions could share a seed.
    #[doc(hidden)]
    #[inline]
    pub fn key_hash(&self, seed: u16, hash: impl FnOnce(&str) -> u16) -> u16 {
        let known = self.claimant.key_hash.load(Relaxed);
        if known != u32::MAX && known >> 16 == u32::from(seed) {
            return known as u16;
        }
        let hash = hash(self.key());
        self.claimant.key_hash.store(u32::from(seed) << 16 | u32::from(hash), Relaxed);
        hash
    }

    /// What the store knows this acquisition by.
    #[inline]
    pub fn owner(&self) -> OwnerToken {
        self.claimant.owner()
    }

    /// Draws the [`owner`](Self::owner) of each new claim in a batch with one system call, where
    /// each would otherwise make its own.
    pub fn draw_owners<'a>(claims: impl Iterator<Item = &'a Self> + Clone) {
        let undrawn = claims.map(|claim| &claim.claimant.owner).filter(|it| it.get().is_none());
        let mut room: SmallVec<_, 8> = undrawn.clone().map(|_| [0; 16]).collect();
        if !room.is_empty() {
            for (owner, token) in undrawn.zip(OwnerToken::draw(&mut room)) {
                let _ = owner.set(token);
            }
        }
    }

    /// Whether two claims differ only in their key and owner, as a store sees them.
    #[inline]
    pub fn is_like(&self, other: &Self) -> bool {
        let terms = |it: &Self| (it.ttl, it.min_hold, it.place, it.alive_for, it.ticket);
        let (ours, theirs) = (&*self.claimant, &*other.claimant);
        terms(self) == terms(other)
            && (std::ptr::eq(ours.function, theirs.function) || ours.function == theirs.function)
            && (ours.mode, &ours.purpose, &ours.label)
                == (theirs.mode, &theirs.purpose, &theirs.label)
    }

    /// How the key is wanted.
    #[inline]
    pub fn mode(&self) -> Mode {
        self.claimant.mode
    }

    /// How long a renewal lasts. A store with coarser time rounds it up.
    #[inline]
    pub fn ttl(&self) -> Duration {
        self.ttl.get()
    }

    /// How long from now the key must stay taken even if released. Usually zero.
    #[inline]
    pub fn min_hold(&self) -> Duration {
        self.min_hold.get()
    }

    /// How long a grant lasts: the longer of [`ttl`](Self::ttl) and [`min_hold`](Self::min_hold).
    #[inline]
    pub fn lease(&self) -> Duration {
        self.ttl.max(self.min_hold).get()
    }

    /// How long to keep a place in the queue if the key is taken. With `None` the claim does not
    /// queue, and gives up any place that it has.
    #[inline]
    pub fn place(&self) -> Option<Duration> {
        (self.place != Length::ZERO).then(|| self.place.get())
    }

    /// If the claim's turn comes within this time, it is handed its whole [`lease`](Self::lease).
    /// After that it gets only what is left of its place, so that dead waiters lapse together.
    #[inline]
    pub fn alive_for(&self) -> Duration {
        self.alive_for.get()
    }

    /// The ticket of the claim's last place. If that has lapsed, as it may while the store is out
    /// of reach, the claim queues under the same ticket again, if its store can put it back.
    #[inline]
    pub fn ticket(&self) -> Option<u64> {
        self.ticket.map(NonZeroU64::get)
    }

    /// The token of a grant that came too late to start on. If a renewal shows that the claim still
    /// holds the key, that may stand for this acquire, where it is cheaper.
    pub fn late_grant(&self) -> Option<u64> {
        self.late_grant.map(NonZeroU64::get)
    }

    /// Whether the claim has had neither a place nor a grant. Under load, these go last.
    #[inline]
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Says that an acquire reaches the store only after [`may_send`](Self::may_send). If it fails
    /// or is dropped before that, the manager has nothing to clean up.
    #[inline]
    pub fn hold_back(&self) {
        self.claimant.dispatch.hold_back(self.attempt);
    }

    /// For an acquire that is about to leave. If this is false, the manager has given up on it,
    /// and it must not be sent.
    #[must_use]
    #[inline]
    pub fn may_send(&self) -> bool {
        self.claimant.dispatch.send(self.attempt)
    }

    /// How long the manager waits for this call. A connection that stays silent for so long
    /// should not be used again.
    #[inline]
    pub fn patience(&self) -> Duration {
        self.patience.get()
    }

    /// Who is asking, to be stored for inspection.
    pub fn caller(&self) -> Caller {
        let function = match self.claimant.purpose.as_deref() {
            Some(Purpose::Replay(caller, _)) => return caller.clone(),
            Some(Purpose::Gathering(note)) => Cow::Owned(note.clone()),
            _ => Cow::Borrowed(self.claimant.function),
        };
        let (host, label) = (Cow::Borrowed(process::host()), self.claimant.label.clone());
        Caller { host, process: process::id(), function, label }
    }

    /// A claim by a new owner, which adopts the lease of `predecessor`.
    #[must_use]
    pub fn adopting(&self, predecessor: Predecessor) -> Self {
        let claimant = self.claimant.successor(Some(Arc::new(Purpose::Adoption(predecessor))));
        Self { claimant, attempt: Attempt::default(), ..self.clone() }
    }

    /// If there is one, the acquire is granted only in its place, and only while it is an active
    /// holder in this claim's mode. Otherwise it is `Busy`, even on a free key. Only a backend with
    /// [`Capabilities::tickets`](super::Capabilities::tickets) is given one.
    #[inline]
    pub fn predecessor(&self) -> Option<Predecessor> {
        match self.claimant.purpose.as_deref()? {
            Purpose::Adoption(predecessor) => Some(*predecessor),
            Purpose::Replay(_, predecessor) => *predecessor,
            Purpose::Gathering(_) => None,
        }
    }
}

/// Leaves out the key, which may hold a secret.
impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("owner", &format_args!("{}", self.owner()))
            .field("mode", &self.mode())
            .field("ttl", &self.ttl)
            .field("min_hold", &self.min_hold)
            .field("place", &self.place())
            .finish_non_exhaustive()
    }
}
