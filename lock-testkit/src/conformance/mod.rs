//! The tests that every backend must pass. Run them with [`conformance!`](crate::conformance!).
//!
//! Where a backend lacks a feature, that feature's cases check that the manager refuses it.
//! Each case uses keys of its own, so all may share one server.

#![allow(missing_docs, reason = "the name of a case says what it checks")]

mod calls;
mod inspection;
mod kinds;
mod leases;
mod queue;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use lock_core::backend::{Acquisition, Capabilities, Claim, OwnerToken};
use lock_core::{LockBackend, LockError, LockManager, Mode};

use crate::eventually;

/// The cases, one function each.
#[doc(hidden)]
pub mod cases {
    pub use super::calls::*;
    pub use super::inspection::*;
    pub use super::kinds::*;
    pub use super::leases::*;
    pub use super::queue::*;
}

/// Makes one `#[test]` for each case of the conformance suite.
///
/// The argument gives a [`Fixture`](crate::conformance::Fixture). It is evaluated afresh inside
/// each test's runtime, and may use `.await`.
///
/// ```
/// use lock_testkit::{MemoryBackend, conformance::Fixture};
///
/// lock_testkit::conformance!(Fixture::cloning(MemoryBackend::new()));
/// ```
#[macro_export]
macro_rules! conformance {
    ($fixture:expr) => {
        $crate::conformance!(@cases $fixture;
            a_held_key_is_busy_until_released
            a_repeated_acquire_knows_its_own_token
            release_checks_the_owner
            renewal_checks_the_owner
            renewal_never_revives_a_key
            a_lease_runs_out_and_its_owner_cannot_touch_the_next
            renewal_extends_a_lease
            renewal_never_shortens_a_lease
            tokens_rise_across_release_and_expiry
            any_text_is_a_distinct_key
            clients_never_lose_an_update
            the_watchdog_keeps_many_locks_past_their_ttl
            a_manager_outlives_the_runtime_that_used_it
            cancelled_calls_leave_nothing
            a_waiter_follows_a_crashed_holder
            several_keys_never_deadlock
            several_keys_keep_nothing_on_failure
            a_nested_call_reenters
            a_successor_leads_after_a_resignation
            waiters_enter_in_arrival_order
            a_newcomer_does_not_pass_the_queue
            a_waiter_that_gives_up_leaves_the_queue
            dead_waiters_cost_one_short_delay
            a_lapsed_place_goes_to_the_back
            wait_free_returns_when_the_holder_has_finished
            readers_share_and_exclude_writers
            a_waiting_writer_holds_back_later_readers
            each_reader_has_its_own_expiry
            permits_admit_exactly_their_number
            permits_that_disagree_are_an_error
            min_hold_outlasts_the_call
            min_hold_survives_a_crash
            inspection_shows_holders_and_waiters
            listing_finds_keys_by_literal_prefix
            a_forced_release_waits_for_the_holder_to_let_go
            an_insistent_release_frees_the_key_at_once
        );
    };
    (@cases $fixture:expr; $($case:ident)*) => {$(
        #[test]
        fn $case() {
            $crate::conformance::run(async { $fixture }, $crate::conformance::cases::$case);
        }
    )*};
}

/// Long enough that it never runs out during a case.
const LONG: Duration = Duration::from_secs(60);

/// A lease that a case waits out.
const SHORT: Duration = Duration::from_millis(300);

/// How long a case waits for something that should happen at once, on a busy machine.
const EVENTUALLY: Duration = Duration::from_secs(20);

type Backend = Arc<dyn LockBackend>;

/// A store under test, and a way to make clients of it.
pub struct Fixture {
    connect: Box<dyn Fn() -> LocalBoxFuture<'static, Backend>>,
    namespace: OwnerToken,
    _kept: Option<Box<dyn Any>>,
}

impl Fixture {
    /// Each client is a clone of `backend`.
    pub fn cloning(backend: impl LockBackend + Clone) -> Self {
        Self::connecting(move || std::future::ready(backend.clone()))
    }

    /// Each client is made by `connect`, as a separate process would make it.
    pub fn connecting<Connecting>(connect: impl Fn() -> Connecting + 'static) -> Self
    where
        Connecting: Future<Output: LockBackend> + 'static,
    {
        let connect = move || -> LocalBoxFuture<'static, Backend> {
            let connecting = connect();
            Box::pin(async { Arc::new(connecting.await) as Backend })
        };
        Self { connect: Box::new(connect), namespace: OwnerToken::random(), _kept: None }
    }

    /// Keeps a value, such as a throw-away server, until the case ends.
    #[must_use]
    pub fn keeping(self, value: impl Any) -> Self {
        Self { _kept: Some(Box::new(value)), ..self }
    }

    async fn backend(&self) -> Backend {
        (self.connect)().await
    }

    async fn manager(&self) -> LockManager {
        LockManager::builder(self.backend().await).wait(LONG).build()
    }

    fn key(&self, name: &str) -> String {
        format!("{}:{name}", self.namespace)
    }

    fn claim(&self, mode: Mode, ttl: Duration) -> Claim {
        Claim::new(self.key("k"), mode, ttl)
    }

    /// Whether the backend has a feature. If not, `attempt` to use it must be refused.
    async fn offers<T>(
        &self,
        feature: fn(Capabilities) -> bool,
        attempt: impl AsyncFnOnce(LockManager) -> Result<T, LockError>,
    ) -> bool {
        let backend = self.backend().await;
        let offered = feature(backend.capabilities());
        if !offered {
            let refusal = attempt(LockManager::new(backend)).await.err();
            assert!(matches!(refusal, Some(LockError::Invalid { .. })), "not refused: {refusal:?}");
        }
        offered
    }

    async fn offers_queue(&self) -> bool {
        self.offers(
            |has| has.queue && has.inspection,
            async |locks| {
                locks.inspect("k").await?;
                locks.lock("k").wait_free().await
            },
        )
        .await
    }
}

impl std::fmt::Debug for Fixture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fixture").finish_non_exhaustive()
    }
}

#[doc(hidden)]
pub fn run(fixture: impl Future<Output = Fixture>, case: impl AsyncFnOnce(&Fixture)) {
    runtime().block_on(async {
        let fixture = fixture.await;
        tokio::time::timeout(LONG * 2, case(&fixture)).await.expect("the case hung");
    });
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a tokio runtime")
}

/// Acquires, and gives the fencing token.
async fn grant(backend: &Backend, claim: &Claim) -> u64 {
    match backend.acquire(claim).await.unwrap() {
        Acquisition::Granted { fence } => fence,
        other => panic!("expected a grant, got {other:?}"),
    }
}

async fn is_busy(backend: &Backend, claim: &Claim) -> bool {
    backend.acquire(claim).await.unwrap() == Acquisition::Busy
}

async fn until_waiting(locks: &LockManager, key: &str, waiters: usize) {
    eventually("the waiters queue", async || {
        locks.inspect(key).await.unwrap().waiters.len() == waiters
    })
    .await;
}
