//! Tells a call that is nested in a body from a job that only borrows its thread.
//!
//! A rayon worker that waits inside a body runs other jobs meanwhile, and those must not re-enter.
//! Rayon says which threads are its workers, but only the names on the stack show what one is doing.

use std::backtrace::Backtrace;

/// With some kinds of debug information, frames have names without their modules.
const BODY: &str = "run_locked_body";

/// How a call came to run while an enclosing body is on its thread's stack.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Descent {
    Nested,
    /// It belongs to a job that began inside the body.
    Stolen,
    /// The stack has no names.
    Unknown,
}

/// Leaves a mark on the stack while `body` runs.
pub(super) fn marked<T>(body: impl FnOnce() -> T) -> T {
    let (mut body, mut value) = (Some(body), None);
    run_locked_body(&mut || value = body.take().map(|body| body()));
    value.expect("it has been called")
}

#[inline(never)]
fn run_locked_body(body: &mut dyn FnMut()) {
    body();
    // Keeps that from being a tail call.
    std::hint::black_box(());
}

/// The caller's descent from the body that is `depth` from the innermost, which is 1.
pub(super) fn descent(depth: usize) -> Descent {
    match rayon_core::current_thread_index() {
        None => Descent::Nested,
        Some(_) => descent_on_worker(&Backtrace::force_capture().to_string(), depth),
    }
}

fn descent_on_worker(stack: &str, depth: usize) -> Descent {
    let is_job = |line: &str| {
        line.contains("rayon_core::job::")
            || (line.contains("rayon-core") && line.contains("job.rs"))
    };
    let Some(job) = stack.lines().position(is_job) else { return Descent::Unknown };
    let bodies = stack.lines().take(job).filter(|line| line.contains(BODY)).count();
    if bodies >= depth { Descent::Nested } else { Descent::Stolen }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_reenters_only_on_proof() {
        const JOB: &str = "3: <rayon_core::job::HeapJob<BODY> as rayon_core::job::Job>::execute";
        const BARE_JOB: &str = "3: execute<..>\n at rayon-core-1.13.0/src/job.rs:169:9";
        for (stack, depth, expected) in [
            (&[BARE_JOB, BODY, JOB][..], 1, Descent::Stolen),
            (&[BODY, JOB], 1, Descent::Nested),
            (&[BODY, JOB, BODY, JOB], 1, Descent::Nested),
            (&[BODY, JOB, BODY, JOB], 2, Descent::Stolen),
            (&[JOB, BODY, JOB], 1, Descent::Stolen),
            (&[BODY], 1, Descent::Unknown),
            (&["<unknown>"], 1, Descent::Unknown),
        ] {
            assert_eq!(descent_on_worker(&stack.join("\n"), depth), expected, "{stack:?}");
        }
    }
}
