//! How inspection tells a holder that is still waiting for its other keys.
//!
//! A call that may wait for several keys names itself and its last key after its function, a text
//! that every store keeps. It has started once it holds that key too, so starting writes nothing.

use std::sync::atomic::{AtomicU64, Ordering};

const OPENING: &str = " [call ";
const BEFORE_KEY: &str = " up to ";

/// The text that such a call gives as its function. Redis's records have no room for a `|`.
pub(crate) fn note(function: &str, last_key: &str) -> String {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    let key = last_key.replace('%', "%25").replace('|', "%7C");
    format!("{function}{OPENING}{}{BEFORE_KEY}{key}]", CALLS.fetch_add(1, Ordering::Relaxed))
}

/// The function and the last key, if `text` is such a note.
pub(crate) fn read(text: &str) -> Option<(&str, String)> {
    let (function, rest) = text.strip_suffix(']')?.split_once(OPENING)?;
    let (call, key) = rest.split_once(BEFORE_KEY)?;
    call.parse::<u64>().ok()?;
    Some((function, key.replace("%7C", "|").replace("%25", "%")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_key_reads_back() {
        let pieces = ["|", "%", "%7C", "%25", "]", OPENING, BEFORE_KEY, "é", "1"];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let key: String = (0..5).filter_map(|_| random.choice(pieces)).collect();
            let note = note("shop::transfer", &key);
            assert!(!note.contains('|'));
            assert_eq!(read(&note), Some(("shop::transfer", key)));
        }
        assert_eq!(read("shop::ship [call me up to 5]"), None);
    }
}
