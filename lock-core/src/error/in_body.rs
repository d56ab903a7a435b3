//! Whether this thread is polling a locked body, so that an error can tell where it arose.

use std::cell::Cell;
use std::mem::DropGuard;

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

pub(crate) fn is_inside_body() -> bool {
    INSIDE.get()
}

pub(crate) fn as_body<T>(poll: impl FnOnce() -> T) -> T {
    let _restore = DropGuard::new(INSIDE.replace(true), |was| INSIDE.set(was));
    poll()
}
