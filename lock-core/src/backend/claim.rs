//! What the manager hands a backend.

use std::borrow::Cow;
use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use crate::sync::process;

/// How a key is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// By one caller alone.
    Exclusive,
    /// By any number of shared holders.
    Shared,
    /// By at most this many holders.
    Permits(u32),
    /// Not at all: the caller queues only to learn when the holders ahead of it have gone.
    Observer,
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
            Self::Permits(_) => "permits",
            Self::Observer => "observer",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Permits(permits) => write!(f, "{}({permits})", self.name()),
            _ => f.write_str(self.name()),
        }
    }
}

/// Reads what `Display` writes.
impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(count) = text.strip_prefix("permits(").and_then(|rest| rest.strip_suffix(')')) {
            return count.parse().map(Self::Permits).map_err(|_| UnknownMode);
        }
        let plain = [Self::Exclusive, Self::Shared, Self::Observer];
        plain.into_iter().find(|mode| mode.name() == text).ok_or(UnknownMode)
    }
}

/// Text that names no [`Mode`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a mode is exclusive, shared, permits(N) or observer")]
pub struct UnknownMode;

/// 128 random bits, fresh for each acquisition. As text it is 32 lower-case hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerToken([u64; 2]);

impl OwnerToken {
    /// A token that nobody has had.
    ///
    /// # Panics
    /// If the operating system has no source of random numbers.
    pub fn random() -> Self {
        // A generator in this process's memory would repeat itself in each child of a fork, and
        // in each machine that is restored from one snapshot.
        let mut bits = [0; 16];
        getrandom::fill(&mut bits).expect("the operating system gives random numbers");
        Self::from(u128::from_ne_bytes(bits))
    }
}

impl From<u128> for OwnerToken {
    fn from(bits: u128) -> Self {
        Self([(bits >> 64) as u64, bits as u64])
    }
}

impl From<OwnerToken> for u128 {
    fn from(OwnerToken([high, low]): OwnerToken) -> Self {
        (Self::from(high) << 64) | Self::from(low)
    }
}

impl fmt::Display for OwnerToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from(*self))
    }
}

impl FromStr for OwnerToken {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self::from)
    }
}

/// Who asked for a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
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
#[derive(Clone)]
pub(crate) struct Claimant {
    pub(crate) key: Box<str>,
    pub(crate) owner: OwnerToken,
    pub(crate) mode: Mode,
    pub(crate) function: &'static str,
    pub(crate) label: Option<Arc<str>>,
}

/// One caller's claim on one key. Cloning it is cheap.
#[derive(Clone)]
pub struct Claim {
    pub(crate) claimant: Arc<Claimant>,
    pub(crate) ttl: Duration,
    pub(crate) min_hold: Duration,
    pub(crate) place: Option<Duration>,
    pub(crate) patience: Duration,
}

impl Claim {
    /// A claim with a fresh owner and no place in the queue, for testing a backend directly.
    pub fn new(key: impl Into<String>, mode: Mode, ttl: Duration) -> Self {
        let claimant = Claimant {
            key: key.into().into(),
            owner: OwnerToken::random(),
            mode,
            function: "",
            label: None,
        };
        Self {
            claimant: Arc::new(claimant),
            ttl,
            min_hold: Duration::ZERO,
            place: None,
            patience: Duration::from_secs(5),
        }
    }

    /// The same claim with another [`ttl`](Self::ttl).
    #[must_use]
    pub fn with_ttl(&self, ttl: Duration) -> Self {
        Self { ttl, ..self.clone() }
    }

    /// The same claim with another [`min_hold`](Self::min_hold).
    #[must_use]
    pub fn with_min_hold(&self, min_hold: Duration) -> Self {
        Self { min_hold, ..self.clone() }
    }

    /// The same claim with another [`place`](Self::place).
    #[must_use]
    pub fn with_place(&self, place: Option<Duration>) -> Self {
        Self { place, ..self.clone() }
    }

    /// The same claim with another [`patience`](Self::patience).
    #[must_use]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// The key: any text of 1 to 2,048 bytes.
    pub fn key(&self) -> &str {
        &self.claimant.key
    }

    /// What the store knows this acquisition by.
    pub fn owner(&self) -> OwnerToken {
        self.claimant.owner
    }

    /// How the key is wanted.
    pub fn mode(&self) -> Mode {
        self.claimant.mode
    }

    /// How long a renewal lasts. A store with coarser time rounds it up.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// How long from now the key must stay taken even if released. Usually zero.
    pub fn min_hold(&self) -> Duration {
        self.min_hold
    }

    /// How long a grant lasts: the longer of [`ttl`](Self::ttl) and [`min_hold`](Self::min_hold).
    pub fn lease(&self) -> Duration {
        self.ttl.max(self.min_hold)
    }

    /// How long to keep a place in the queue if the key is taken. With `None` the claim does not
    /// queue, and gives up any place that it has.
    pub fn place(&self) -> Option<Duration> {
        self.place
    }

    /// How long the manager waits for this call. A connection that stays silent for so long
    /// should not be used again.
    pub fn patience(&self) -> Duration {
        self.patience
    }

    /// Who is asking, to be stored for inspection.
    pub fn caller(&self) -> Caller {
        Caller {
            host: Cow::Borrowed(process::host()),
            process: process::id(),
            function: Cow::Borrowed(self.claimant.function),
            label: self.claimant.label.clone(),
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
            .field("place", &self.place)
            .finish_non_exhaustive()
    }
}
