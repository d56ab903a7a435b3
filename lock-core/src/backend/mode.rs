//! The kinds of lock.

use std::fmt;
use std::str::FromStr;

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
    /// Whether a caller in this mode may enter beside that many `holders`, who hold as `held`.
    pub fn may_join(self, held: Option<Self>, holders: usize) -> bool {
        match (held, self) {
            (None, _) | (Some(Self::Shared), Self::Shared) => true,
            (Some(Self::Permits(_)), Self::Permits(permits)) => holders < permits as usize,
            _ => false,
        }
    }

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnknownMode;

impl fmt::Display for UnknownMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mode is exclusive, shared, permits(N) or observer")
    }
}

impl std::error::Error for UnknownMode {}
