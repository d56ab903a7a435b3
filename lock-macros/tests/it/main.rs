//! The attribute, as a user meets it. The lints here also hold the generated code to silence.

#![forbid(unsafe_code)]
#![deny(unused, unfulfilled_lint_expectations, clippy::pedantic)]

mod arguments;
mod drop_order;
mod futures;
mod hygiene;
mod keys;
mod options;
mod plain;
mod return_types;
mod traits;

use lock_core::LockError;
use lock_testkit::MemoryBackend;

type Locked<T = ()> = Result<T, LockError>;

/// Runs `test` with a manager in scope, on a store of its own.
async fn with_store(test: impl AsyncFnOnce(&MemoryBackend)) {
    let store = MemoryBackend::virtual_time();
    store.manager().scope(Box::pin(test(&store))).await;
}

#[test]
fn each_mistake_gives_one_error_that_says_the_fix() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}
