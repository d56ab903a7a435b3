//! A batched call has no timer of its own at first, and must fail on time all the same.

use std::future::pending;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use lock_core::backend::{
    Acquisition, BatchLimits, Batcher, Capabilities, Claim, Priority, Release, Renewal, async_trait,
};
use lock_core::{BackendError, LockBackend, LockError, LockManager};
use tokio::time::{Instant, sleep, timeout};

const STORE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a backend does with its batcher's future.
type Carry = fn(BoxFuture<'static, ()>) -> BoxFuture<'static, ()>;

/// Its batches take `lag`, one at a time.
struct Batched(Batcher<(), ()>, Carry);

#[async_trait]
impl LockBackend for Batched {
    async fn acquire(&self, _: &Claim) -> Result<Acquisition, BackendError> {
        self.1(self.0.call_as(Priority::Holder, ()).map(drop).boxed()).await;
        Ok(Acquisition::Granted { fence: 1 })
    }

    async fn renew(&self, _: &Claim) -> Result<Renewal, BackendError> {
        Ok(Renewal::Renewed)
    }

    async fn release(&self, _: &Claim) -> Result<Release, BackendError> {
        Ok(Release::Released)
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::BASIC;
        capabilities.virtual_time = true;
        capabilities
    }
}

fn manager(lag: Duration, carry: Carry) -> LockManager {
    let send = move |calls| sleep(lag).map(|()| calls);
    let batcher = Batcher::spawn(BatchLimits::new(1, 1), send);
    LockManager::builder(Batched(batcher, carry)).store_timeout(STORE_TIMEOUT).build()
}

/// Each call has a task of its own, so that nothing but the backend wakes it.
async fn assert_calls_fail_on_time(locks: &LockManager, calls: usize) {
    let began = Instant::now();
    let calls = (0..calls).map(|n| tokio::spawn(locks.lock(n.to_string()).acquire()));
    for ended in timeout(STORE_TIMEOUT * 9, join_all(calls)).await.expect("a call hangs") {
        assert!(matches!(ended.unwrap(), Err(LockError::Backend { .. })));
    }
    assert!(began.elapsed().abs_diff(STORE_TIMEOUT).as_millis() < 20, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_under_way_or_still_queued_fail_on_time() {
    assert_calls_fail_on_time(&manager(STORE_TIMEOUT * 100, |call| call), 3).await;
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_hangs_beside_its_batcher_fails_on_time() {
    let after_the_answer: Carry = |call| call.then(|()| pending()).boxed();
    let after_dropping_the_call: Carry = |mut call| {
        async move {
            std::future::poll_fn(|context| call.poll_unpin(context).is_ready().into()).await;
            drop(call);
            pending().await
        }
        .boxed()
    };
    let under_another_waker: Carry = |mut call| {
        async move {
            (&mut call).now_or_never();
            pending().await
        }
        .boxed()
    };
    for carry in [after_the_answer, after_dropping_the_call, under_another_waker] {
        assert_calls_fail_on_time(&manager(Duration::from_millis(10), carry), 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_comes_after_the_reminder_is_taken() {
    let (locks, began) = (manager(Duration::from_millis(900), |call| call), Instant::now());
    let _guard = locks.lock("k").acquire().await.unwrap();
    assert_eq!(began.elapsed().as_millis(), 900);
}
