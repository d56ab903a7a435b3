//! The marker's note of the latest forced releases, from which a patrol learns whom to check.

/// How many keys are remembered, by 16 bits of a hash each.
const REMEMBERED: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Forced {
    pub(super) count: u64,
    /// The latest is in the lowest bits.
    pub(super) hashes: u64,
}

impl Forced {
    pub(super) fn and(self, key: &str) -> Self {
        Self { count: self.count.wrapping_add(1), hashes: self.hashes << 16 | u64::from(hash(key)) }
    }

    /// Whether the release of `key` may have been forced since the count was `earlier`.
    pub(super) fn may_include(self, key: &str, earlier: u64) -> bool {
        let (new, hash) = (self.count.wrapping_sub(earlier), hash(key));
        new > REMEMBERED || (0..new).any(|age| (self.hashes >> (16 * age)) as u16 == hash)
    }
}

/// Part of the stored format, so it cannot be a library's that may change.
fn hash(key: &str) -> u16 {
    key.bytes().fold(0, |hash, byte| hash.wrapping_mul(257).wrapping_add(byte.into()))
}
