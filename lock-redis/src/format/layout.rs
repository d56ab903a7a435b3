//! The names of keys and channels: format version 1.
//!
//! Helper keys contain the byte 0xFF, which UTF-8 never does, so no lock's key can alias one. Each
//! carries a hash tag that puts it in the cluster slot of the plain key that it serves.

use core::fmt::NumBuffer;
use std::sync::LazyLock;

use crc::{CRC_16_XMODEM, Crc, Table};
use lock_core::BackendError;
use lock_core::backend::Claim;

pub(crate) const SLOTS: usize = 16384;

pub(crate) type Slot = u16;

/// For each slot, the least number whose decimal digits hash to it, with spaces after it.
static TAGS: LazyLock<Vec<[u8; 6]>> = LazyLock::new(|| {
    let (mut tags, mut digits) = (vec![*b"      "; SLOTS], NumBuffer::new());
    let mut missing = SLOTS;
    for number in 0_u32.. {
        let number = number.format_into(&mut digits);
        let tag = &mut tags[usize::from(hash(0, number))];
        if tag[0] == b' ' {
            tag[..number.len()].copy_from_slice(number.as_bytes());
            missing -= 1;
            if missing == 0 {
                break;
            }
        }
    }
    tags
});

/// A key that the product keeps beside a lock's plain key.
#[derive(Clone, Copy)]
pub(crate) enum Helper {
    Waiters,
    Expiries,
    Holders,
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    prefix: String,
    prefix_crc: u16,
    /// The slot of every key, when the prefix has a hash tag.
    fixed_slot: Option<Slot>,
}

impl Layout {
    pub(crate) fn new(prefix: String) -> Result<Self, BackendError> {
        let fixed_slot = hash_tag(&prefix).map(|tag| hash(0, tag));
        if fixed_slot.is_none() && prefix.contains('{') {
            return Err(BackendError::refused(
                "a `{` in the key prefix must open a hash tag, as in `{locks}:`",
            ));
        }
        // Built now, so that the first lock does not pay for it out of its lease.
        LazyLock::force(&TAGS);
        Ok(Self { prefix_crc: crc(0, &prefix), prefix, fixed_slot })
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    pub(crate) fn fixed_slot(&self) -> Option<Slot> {
        self.fixed_slot
    }

    pub(crate) fn slot(&self, key: &str) -> Slot {
        self.fixed_slot.unwrap_or_else(|| {
            hash_tag(key).map_or_else(|| hash(self.prefix_crc, key), |tag| hash(0, tag))
        })
    }

    /// The [`slot`](Self::slot) of its key, which is worked out once for each acquisition.
    pub(crate) fn slot_of(&self, claim: &Claim) -> Slot {
        self.fixed_slot.unwrap_or_else(|| claim.key_hash(self.prefix_crc, |key| self.slot(key)))
    }

    pub(crate) fn write_plain(&self, out: &mut Vec<u8>, key: &str) {
        out.extend_from_slice(self.prefix.as_bytes());
        out.extend_from_slice(key.as_bytes());
    }

    pub(crate) fn write_helper(&self, out: &mut Vec<u8>, helper: Helper, slot: Slot, key: &str) {
        self.write_tagged(out, b"\xffqueue{", slot);
        out.extend_from_slice(key.as_bytes());
        out.extend_from_slice(match helper {
            Helper::Waiters => b"\xffwaiters",
            Helper::Expiries => b"\xffexpiries",
            Helper::Holders => b"\xffholders",
        });
    }

    pub(crate) fn write_counter(&self, out: &mut Vec<u8>, slot: Slot) {
        self.write_tagged(out, b"\xfffence{", slot);
    }

    /// The index of the keys that have a queue, which one script call checks for a whole batch.
    pub(crate) fn write_index(&self, out: &mut Vec<u8>, slot: Slot) {
        self.write_tagged(out, b"\xffqueued{", slot);
    }

    /// The key of a server's marker. `slot` must be one of that server's own.
    pub(crate) fn marker(&self, slot: Slot) -> Vec<u8> {
        let mut key = Vec::with_capacity(self.prefix.len() + 16);
        self.write_tagged(&mut key, b"\xffserver{", self.fixed_slot.unwrap_or(slot));
        key
    }

    /// A slot's hash tag, in six columns. The script builds a contended lock's helper keys from it.
    pub(crate) fn padded_tag(slot: Slot) -> &'static [u8] {
        &TAGS[usize::from(slot)]
    }

    /// A key that never exists. Naming it makes a migrating slot refuse a script whole, where the
    /// script would otherwise fail half-way on a key that it had deleted or that had moved.
    pub(crate) fn write_absent(&self, out: &mut Vec<u8>, slot: Slot) {
        self.write_tagged(out, b"\xffabsent{", slot);
    }

    pub(crate) fn channel(&self, listener: &str) -> String {
        format!("{}wake:{listener}", self.prefix)
    }

    /// A SCAN pattern for the plain keys that start with `start`.
    pub(crate) fn pattern(&self, start: &str) -> String {
        let escaped = |c: char| {
            matches!(c, '*' | '?' | '[' | ']' | '\\').then_some('\\').into_iter().chain([c])
        };
        self.prefix.chars().chain(start.chars()).flat_map(escaped).chain(['*']).collect()
    }

    /// The lock's key, if `name` is a plain key under this prefix.
    pub(crate) fn key_of<'a>(&self, name: &'a [u8]) -> Option<&'a str> {
        str::from_utf8(name).ok()?.strip_prefix(&self.prefix)
    }

    fn write_tagged(&self, out: &mut Vec<u8>, opening: &[u8], slot: Slot) {
        out.extend_from_slice(self.prefix.as_bytes());
        out.extend_from_slice(opening);
        out.extend_from_slice(Self::padded_tag(slot).trim_ascii_end());
        out.push(b'}');
    }
}

fn hash_tag(name: &str) -> Option<&str> {
    let opening = memchr::memchr(b'{', name.as_bytes())?;
    let (tag, _) = name[opening + 1..].split_once('}')?;
    (!tag.is_empty()).then_some(tag)
}

/// The slot of `text`, after a start whose CRC is `before`.
fn hash(before: u16, text: &str) -> Slot {
    crc(before, text) % SLOTS as Slot
}

fn crc(before: u16, text: &str) -> u16 {
    // Sixteen bytes at a step: one at a time, this is most of the client's work on a long key.
    static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);
    let mut crc = CRC.digest_with_initial(before);
    crc.update(text.as_bytes());
    crc.finalize()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lock_core::Mode;

    use super::*;

    #[test]
    fn a_claim_that_is_put_to_several_backends_has_the_right_slot_on_each() {
        let layouts = ["", "lock:", "other:", "{one}:"].map(|it| Layout::new(it.into()).unwrap());
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let key: String = (0..random.usize(1..40))
                .map(|_| random.choice("ab{}é:".chars().collect::<Vec<_>>()).unwrap())
                .collect();
            let claim = Claim::new(&key, Mode::Exclusive, Duration::from_secs(1));
            for _ in 0..8 {
                let layout = random.choice(&layouts).unwrap();
                assert_eq!(layout.slot_of(&claim), layout.slot(&key), "{}{key}", layout.prefix());
            }
        }
    }
}
