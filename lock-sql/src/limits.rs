//! The bounds of a call, of a key and of a range of keys.

use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::MAX_KEY_BYTES;

/// For work that no claim sets a limit to.
pub const USUAL_PATIENCE: Duration = Duration::from_secs(5);

/// Why a call has failed that waited for as long as it may for a row.
pub const BUSY_ROW: &str = "another transaction keeps this key's row in the lease table busy";

/// Keeps out a key that is too long for an index, which would fail its whole batch.
///
/// # Errors
/// It is too long.
pub fn check_key(key: &str) -> Result<(), BackendError> {
    match key.len() {
        ..=MAX_KEY_BYTES => Ok(()),
        _ => Err(BackendError::refused(format!("a key has at most {MAX_KEY_BYTES} bytes"))),
    }
}

/// The least key that starts with `prefix`, and bytes above all such keys.
pub fn key_range(prefix: &str) -> (&[u8], Vec<u8>) {
    // No UTF-8 text has a byte this high, so stores keep rows of their own there.
    (prefix.as_bytes(), [prefix.as_bytes(), &[0xf8]].concat())
}
