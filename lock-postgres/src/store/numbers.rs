//! Numbers as PostgreSQL's `bigint`.

use std::time::Duration;

use lock_core::backend::{OwnerToken, round_up};

/// Leaves room to add the time of day.
const LONGEST_MICROS: u64 = 1 << 62;

pub(crate) fn micros(duration: Duration) -> i64 {
    bigint(round_up(duration, Duration::from_micros(1)))
}

pub(crate) fn bigint(number: u64) -> i64 {
    number.min(LONGEST_MICROS).cast_signed()
}

/// For revisions and ids. Unlike a count, it does not repeat after a delete or a crash.
pub(crate) fn random_id() -> i64 {
    (u128::from(OwnerToken::random()) >> 66) as i64
}
