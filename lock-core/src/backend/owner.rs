//! What a store knows an acquisition by.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

/// 128 random bits, fresh for each acquisition. As text it is 32 lower-case hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerToken([u64; 2]);

impl OwnerToken {
    /// A token that nobody has had.
    ///
    /// # Panics
    /// If the operating system has no source of random numbers.
    pub fn random() -> Self {
        Self::draw(&mut [[0; 16]]).next().expect("one was drawn")
    }

    /// As many tokens as there is `room` for, in one system call.
    pub(super) fn draw(room: &mut [[u8; 16]]) -> impl Iterator<Item = Self> {
        // A generator in this process's memory would repeat itself in each child of a fork, and
        // in each machine that is restored from one snapshot.
        getrandom::fill(room.as_flattened_mut())
            .expect("the operating system gives random numbers");
        room.iter().map(|&bits| Self::from(u128::from_ne_bytes(bits)))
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
