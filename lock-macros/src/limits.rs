//! The bounds on what a caller may ask for. The attribute holds literals to them when it is
//! compiled, and `lock-core` holds every call to them.

/// Defines the constants here, and also gives their text.
macro_rules! limits {
    ($($constant:item)*) => {
        #[allow(unreachable_pub, reason = "lock-core exports some of them")]
        mod constants {
            $($constant)*
        }
        pub(crate) use constants::*;

        pub(crate) const SOURCE: &str = stringify!($($constant)*);
    };
}

limits! {
    /// The length of the longest key, in bytes. PostgreSQL's index could not take much more.
    pub const MAX_KEY_BYTES: usize = 2_048;
    pub(crate) const MAX_KEYS: usize = 1_000;
    pub(crate) const MAX_PERMITS: u32 = 100_000;
    pub(crate) const MIN_TTL: std::time::Duration = std::time::Duration::from_millis(50);
    pub(crate) const MAX_TTL: std::time::Duration = std::time::Duration::from_hours(30 * 24);
}
