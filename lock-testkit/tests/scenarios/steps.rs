//! What the scenarios do.

use futures_util::future::{join_all, select_all};
use lock_core::{Lease, LockError, LockGuard, LockManager, LockRequest};
use lock_testkit::Proxy;
use lock_testkit::eventually;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub(crate) const DEFAULT_TTL: Duration = Duration::from_secs(30);

/// A lease that tests outlast, with two seconds to spare for each renewal.
pub(crate) const SHORT: Duration = Duration::from_secs(3);

/// A queue in which no call ends for this long has stopped.
const STUCK: Duration = Duration::from_secs(25);

pub(crate) fn scale() -> usize {
    std::env::var("LOCK_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

pub(crate) fn set_round_trip(proxy: &Proxy, millis: usize) {
    proxy.delay(Duration::from_millis(millis as u64) / 2);
}

/// Requires that every guard is held throughout `period`.
pub(crate) async fn keep(guards: &[LockGuard], period: Duration) {
    let first_loss = select_all(guards.iter().map(|guard| Box::pin(guard.lost())));
    if let Ok((reason, ..)) = timeout(period, first_loss).await {
        let lost = guards.iter().filter(|guard| !guard.is_held()).count();
        panic!("{lost} of {} locks were lost: {reason}", guards.len());
    }
}

/// Takes `count` keys, named by `prefix` and a number.
pub(crate) async fn hold(
    locks: &LockManager,
    prefix: &str,
    count: usize,
    ttl: Duration,
) -> Vec<LockGuard> {
    let calls = (0..count).map(|n| locks.lock(format!("{prefix}{n}")).ttl(ttl).acquire());
    join_all(calls).await.into_iter().map(Result::unwrap).collect()
}

/// Calls that wait for "k", numbered as they were added.
#[derive(Default)]
pub(crate) struct Queue {
    /// Each gives its fencing token and its number.
    calls: JoinSet<Result<(u64, usize), LockError>>,
}

impl Queue {
    pub(crate) fn add(&mut self, locks: &LockManager) {
        self.add_with(locks.lock("k"), |_| async {});
    }

    pub(crate) fn add_with<Body: Future<Output = ()> + Send>(
        &mut self,
        request: LockRequest,
        body: impl FnOnce(Lease) -> Body + Send + 'static,
    ) {
        let number = self.calls.len();
        self.calls.spawn(request.label(number).wait(Duration::MAX).run(move |lease| async move {
            let fence = lease.fence();
            body(lease).await;
            (fence, number)
        }));
    }

    /// Waits until the store shows every call, and gives their order.
    pub(crate) async fn order(&mut self, observer: &LockManager) -> Vec<usize> {
        let mut waiters = Vec::new();
        eventually("every call has a place", async || {
            // A long queue is costly to read.
            sleep(Duration::from_micros(50) * self.calls.len() as u32).await;
            while let Some(ended) = self.calls.try_join_next() {
                // Only a crowd of over 30,000 may be too much for the server.
                let refused = scale() > 16 && format!("{ended:?}").contains("past its capacity");
                assert!(refused, "a call stopped waiting: {ended:?}");
            }
            waiters = observer.inspect("k").await.unwrap().waiters;
            waiters.len() == self.calls.len()
        })
        .await;
        waiters
            .iter()
            .map(|waiter| waiter.caller.label.as_ref().unwrap().parse().unwrap())
            .collect()
    }

    /// Requires that every call succeeds, and gives the order of their grants.
    pub(crate) async fn served(mut self) -> Vec<usize> {
        let (mut grants, mut errors) = (Vec::new(), Vec::new());
        // Bodies that wait for each other are stuck if one has failed, and its error is the cause.
        while let Some(call) = timeout(STUCK, self.calls.join_next())
            .await
            .unwrap_or_else(|_| panic!("it is stuck, after these errors: {errors:?}"))
        {
            match call.unwrap() {
                Ok(grant) => grants.push(grant),
                Err(error) => errors.push(error),
            }
        }
        assert!(errors.is_empty(), "{} calls failed, the first with: {}", errors.len(), errors[0]);
        grants.sort_unstable();
        grants.into_iter().map(|(_, number)| number).collect()
    }

    pub(crate) async fn drains_in(self, order: &[usize]) {
        let served = self.served().await;
        if let Some(at) = served.iter().zip(order).position(|(served, due)| served != due) {
            let shown = at..order.len().min(at + 12);
            panic!("from turn {at}, {:?} went for {:?}", &served[shown.clone()], &order[shown]);
        }
    }
}
