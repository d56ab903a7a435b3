//! Tells a call that is nested in a blocking body from a job that only borrows its thread.
//!
//! A rayon worker that waits inside a body runs other jobs meanwhile, and those must not re-enter.
//! Rayon shows this nowhere but in the names on the stack.

use std::backtrace::Backtrace;
use std::cell::Cell;

const BODY: &str = "stealing::as_blocking_body";
const JOB: &str = "rayon_core::job::";

thread_local!(static MAY_BE_WORKER: Cell<bool> = const { Cell::new(true) });

/// Leaves its name on the stack while `body` runs.
#[inline(never)]
pub(super) fn as_blocking_body(body: &mut dyn FnMut()) {
    body();
    // Keeps that from being a tail call.
    std::hint::black_box(());
}

/// Whether a job has begun on this thread inside the blocking body that is `depth` from the
/// innermost, which is 1.
pub(super) fn job_began_within(depth: usize) -> bool {
    // Reading the stack is slow, and these are no workers.
    if !MAY_BE_WORKER.get()
        || tokio::task::try_id().is_some()
        || std::thread::current().name() == Some("main")
    {
        return false;
    }
    let stack = Backtrace::force_capture().to_string();
    MAY_BE_WORKER.set(stack.contains(JOB));
    stack.split_once(JOB).is_some_and(|(in_job, _)| in_job.matches(BODY).count() < depth)
}
