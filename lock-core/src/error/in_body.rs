//! Whether this thread is polling a locked body, so that an error can tell where it arose.

use std::cell::Cell;

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });

pub(crate) fn is_inside_body() -> bool {
    INSIDE.get()
}

pub(crate) fn as_body<T>(poll: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            INSIDE.set(self.0);
        }
    }

    let _restore = Restore(INSIDE.replace(true));
    poll()
}
