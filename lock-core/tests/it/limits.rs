//! The limits on a request, and the bounds that public types keep.

use std::rc::Rc;
use std::time::Duration;

use lock_core::{Campaign, Lease, LockError, LockGuard, LockManager, LockRequest, ManyKeys};
use lock_testkit::{Call, MemoryBackend};

use crate::probe::{Probe, ms, secs};

const THIRTY_DAYS: Duration = secs(30 * 24 * 3600);
const TICK: Duration = Duration::from_nanos(1);

async fn refusal<K>(request: LockRequest<K>) -> String {
    let error = request.acquire().await.unwrap_err();
    assert!(matches!(error, LockError::Invalid { .. }), "{error:?}");
    error.to_string()
}

#[tokio::test(start_paused = true)]
async fn a_request_past_a_limit_is_invalid_at_once_and_names_the_limit() {
    let (probe, locks) = Probe::start();
    let lock = || locks.lock("k");
    let cases = [
        (locks.lock(""), "1 to 2048 bytes"),
        (locks.lock("é".repeat(1024) + "x"), "1 to 2048 bytes"),
        (lock().ttl(Duration::ZERO), "ttl must be from 50 ms to 30 days"),
        (lock().ttl(ms(50) - TICK), "ttl"),
        (lock().ttl(THIRTY_DAYS + TICK), "ttl"),
        (lock().ttl(Duration::MAX), "ttl"),
        (LockManager::builder(probe.clone()).ttl(ms(1)).build().lock("k"), "ttl"),
        (lock().permits(0), "1 to 100000"),
        (lock().permits(100_001), "1 to 100000"),
        (lock().min_hold(Duration::MAX), "min_hold"),
        (lock().max_hold(Duration::ZERO), "max_hold"),
        (lock().label("x".repeat(1025)), "1024 bytes"),
    ];
    for (request, limit) in cases {
        let message = refusal(request).await;
        assert!(message.contains(limit) && message.len() < 600, "{message}");
    }
    assert!(refusal(locks.lock_all((0..).map(|n: u64| n.to_string()))).await.contains("1000 keys"));
    assert!(refusal(locks.lock_all(["a", ""])).await.contains("2048"));
    assert_eq!(probe.count(Call::Acquire), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_at_a_limit_works() {
    let store = MemoryBackend::virtual_time();
    let locks = LockManager::builder(store).store_timeout(Duration::MAX).build();
    let lock = || locks.lock("k");
    let requests = [
        locks.lock("é".repeat(1024)),
        lock().ttl(ms(50)),
        lock().ttl(THIRTY_DAYS).wait(Duration::MAX).max_hold(Duration::MAX),
        lock().permits(1),
        lock().permits(100_000).label("x".repeat(1024)),
        lock().min_hold(THIRTY_DAYS),
    ];
    for request in requests {
        request.run(|_| tokio::time::sleep(secs(1))).await.unwrap();
    }
    locks.lock_all(["a", "b"]).renew(false).run(|_| async {}).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_body_may_borrow_and_need_not_be_send() {
    let (_, locks) = Probe::start();
    let local = Rc::new(7);
    assert_eq!(locks.lock("k").run(|_| async { *local }).await.unwrap(), 7);
}

/// Checked by the compiler.
const _: fn(&'static LockManager, LockGuard, &'static Campaign) = |locks, guard, seat| {
    fn shareable<T: Send + Sync + 'static>() {}
    fn spawnable(_: impl Future + Send + 'static) {}

    shareable::<(LockManager, LockError, Campaign)>();
    shareable::<(LockRequest, LockGuard, Lease)>();
    shareable::<(LockRequest<ManyKeys>, LockGuard<ManyKeys>, Lease<ManyKeys>)>();
    spawnable(locks.lock("k").run(|lease| async move { lease.lost().await }));
    spawnable(locks.lock_all(["k"]).run_outcome(|_| async {}));
    spawnable(locks.lock("k").try_acquire());
    spawnable(locks.lock("k").wait_free());
    spawnable(locks.scope(locks.list("")));
    spawnable(locks.shutdown());
    spawnable(guard.release());
    spawnable(seat.changed());
    spawnable(seat.resign());
};
