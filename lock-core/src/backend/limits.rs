//! The bounds on what a caller may ask for.

// The attribute holds literals to the same bounds, and its crate can share them only in this way.
lock_macros::__limits!();

pub(crate) const MAX_LABEL_BYTES: usize = 1024;
