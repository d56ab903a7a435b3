use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use lock_core::{LockError, LockManager, distributed_lock};
use lock_testkit::MemoryBackend;
use tokio::time::{Instant, sleep};

use crate::{Locked, with_store};

const SECOND: Duration = Duration::from_secs(1);

/// The whole seconds of virtual time that `call` takes, and its result.
async fn timed<T>(call: impl Future<Output = T>) -> (u64, T) {
    let start = Instant::now();
    let result = call.await;
    (start.elapsed().as_secs(), result)
}

#[tokio::test(start_paused = true)]
async fn a_duration_is_seconds_a_string_or_a_duration() {
    const SECONDS: u16 = 4;
    macro_rules! check {
        ($($wait:expr => $seconds:literal),*) => {$({
            #[distributed_lock(key = "k", wait = $wait)]
            async fn wait() -> Locked {
                Ok(())
            }
            let (waited, result) = timed(wait()).await;
            assert!(result.unwrap_err().is_busy());
            assert_eq!(waited, $seconds);
        })*};
    }

    with_store(async |store| {
        let _rival = store.hold("k").await;
        check!(0 => 0, 2 => 2, 3u64 => 3, SECONDS => 4, 2 + 3 => 5, "1m 1s" => 61, "2000ms" => 2,
            SECOND * 7 => 7, &SECOND => 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn forever_outlasts_the_default_wait() {
    #[distributed_lock(key = "k", wait = "forever")]
    async fn patient() -> Locked {
        Ok(())
    }

    with_store(async |store| {
        let rival = store.hold("k").await;
        let leave = async {
            sleep(SECOND * 100).await;
            drop(rival);
        };
        tokio::join!(patient(), leave).0.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_number_out_of_range_is_invalid_and_names_its_option() {
    #[distributed_lock(key = "the:{ttl}", ttl = ttl, wait = wait, permits = permits)]
    async fn call(ttl: i64, wait: u128, permits: isize) -> Locked {
        Ok(())
    }

    with_store(async |store| {
        let cases = [
            (-1, 1, 1, "ttl"),
            (0, 1, 1, "ttl"),
            (i64::MAX, 1, 1, "ttl"),
            (1, u128::MAX, 1, "wait"),
            (1, 1, -1, "permits"),
            (1, 1, 100_001, "permits"),
        ];
        for (ttl, wait, permits, option) in cases {
            let error = call(ttl, wait, permits).await.unwrap_err();
            assert!(matches!(error, LockError::Invalid { .. }), "{error}");
            let message = error.to_string();
            assert!(message.contains(option) && message.contains("the:"), "{message}");
        }
        assert_eq!(store.locked_keys(), [""; 0]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn literals_at_the_limits_pass_at_run_time_too() {
    #[distributed_lock(key = "k", ttl = "50ms", permits = 100_000)]
    async fn shortest() -> Locked {
        Ok(())
    }
    #[distributed_lock(key = "k", ttl = "30days", permits = 1, min_hold = "30days")]
    async fn longest() -> Locked {
        Ok(())
    }

    with_store(async |_| {
        shortest().await.unwrap();
        longest().await.unwrap();
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn shared_and_permits_admit_several_holders() {
    #[distributed_lock(key = "readers", shared, wait = 0)]
    async fn read() -> Locked {
        sleep(SECOND).await;
        Ok(())
    }
    #[distributed_lock(key = "seats", permits = 2, wait = 0)]
    async fn sit() -> Locked {
        sleep(SECOND).await;
        Ok(())
    }

    with_store(async |_| {
        tokio::try_join!(read(), read(), read()).unwrap();
        let seats: [_; 3] = tokio::join!(sit(), sit(), sit()).into();
        assert_eq!(seats.iter().filter(|seat| seat.is_ok()).count(), 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_fixed_lease_and_max_hold_end_a_hung_body() {
    #[distributed_lock(key = "fixed", ttl = "5500ms", renew = false)]
    async fn fixed() -> Locked {
        pending().await
    }
    #[distributed_lock(key = "bounded", ttl = 1, max_hold = "9500ms")]
    async fn bounded() -> Locked {
        pending().await
    }

    with_store(async |_| {
        assert!(matches!(timed(fixed()).await, (5, Err(LockError::Lost { .. }))));
        assert!(matches!(timed(bounded()).await, (9, Err(LockError::Lost { .. }))));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn min_hold_keeps_the_key_after_the_call() {
    #[distributed_lock(key = "cron", min_hold = "1m", on_busy = Ok(false))]
    async fn tick() -> Locked<bool> {
        Ok(true)
    }

    with_store(async |_| {
        assert!(tick().await.unwrap());
        assert!(matches!(timed(tick()).await, (0, Ok(false))));
        sleep(SECOND * 61).await;
        assert!(tick().await.unwrap());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_lost_chooses_between_dropping_the_body_and_finishing_it() {
    #[distributed_lock(key = "a", on_lost = cancel)]
    async fn cancelled(store: &MemoryBackend) -> Locked {
        store.lose("a");
        pending().await
    }
    #[distributed_lock(key = "b", on_lost = finish, lease = lease)]
    async fn finished(store: &MemoryBackend) -> Locked<bool> {
        store.lose("b");
        lease.lost().await;
        sleep(SECOND).await;
        Ok(lease.is_held())
    }

    with_store(async |store| {
        assert!(matches!(cancelled(store).await, Err(LockError::Lost { .. })));
        assert!(!finished(store).await.unwrap());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_busy_is_lazy_takes_arguments_and_hides_no_other_error() {
    #[distributed_lock(key = "k", wait = 0, on_busy = Ok(first + &second))]
    async fn join(first: String, (second, _): (String, u8)) -> Locked<String> {
        Ok(second + &first)
    }
    #[distributed_lock(key = "k", on_busy = unreachable!())]
    async fn free() -> Locked {
        Ok(())
    }

    with_store(async |store| {
        let call = || join("a".into(), ("b".into(), 0));
        free().await.unwrap();
        assert_eq!(call().await.unwrap(), "ba");
        let _rival = store.hold("k").await;
        assert_eq!(call().await.unwrap(), "ab");
        store.fail();
        assert!(matches!(call().await, Err(LockError::Backend { .. })));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_error_gives_a_value_of_any_type() {
    #[distributed_lock(key = "k", wait = 0, on_error = |error| (id, error.is_busy()))]
    async fn closure((id, _): (u8, String)) -> (u8, bool) {
        (0, false)
    }
    #[distributed_lock(key = "k", wait = 0, on_error = Some)]
    async fn path(store: &MemoryBackend) -> Option<LockError> {
        store.lose("k");
        pending().await
    }
    #[distributed_lock(key = "k", wait = 0, on_error = drop)]
    async fn unit(ran: &mut bool) {
        *ran = true;
    }

    with_store(async |store| {
        assert!(matches!(path(store).await, Some(LockError::Lost { .. })));
        let _rival = store.hold("k").await;
        assert_eq!(closure((7, String::new())).await, (7, true));
        let mut ran = false;
        unit(&mut ran).await;
        assert!(!ran);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn when_false_needs_no_key_and_no_manager() {
    #[distributed_lock(key = names[0], when = !names.is_empty(), lease = lease)]
    async fn maybe(names: &[&str]) -> Locked<Option<u64>> {
        Ok(lease.map(|lease| lease.fence()))
    }

    assert_eq!(maybe(&[]).await.unwrap(), None);
    assert!(matches!(maybe(&["k"]).await, Err(LockError::NoManager)));
    with_store(async |_| assert!(maybe(&["k"]).await.unwrap() < maybe(&["k"]).await.unwrap()))
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_manager_is_owned_borrowed_or_shared_and_beats_the_scope() {
    struct Service {
        locks: LockManager,
    }
    impl Service {
        #[distributed_lock(key = "field", manager = self.locks)]
        async fn into_locks(self) -> Locked<LockManager> {
            Ok(self.locks)
        }
    }
    #[distributed_lock(key = "borrowed", manager = locks)]
    async fn borrowed(locks: &LockManager) -> Locked {
        Ok(())
    }
    #[distributed_lock(keys = ["arc"], manager = locks)]
    async fn shared((locks,): (Arc<LockManager>,)) -> Locked {
        Ok(())
    }
    #[distributed_lock(key = "made", manager = store.manager())]
    async fn made(store: &MemoryBackend) -> Locked {
        Ok(())
    }

    with_store(async |in_scope| {
        let store = MemoryBackend::virtual_time();
        let locks = Service { locks: store.manager() }.into_locks().await.unwrap();
        borrowed(&locks).await.unwrap();
        shared((Arc::new(locks),)).await.unwrap();
        made(&store).await.unwrap();
        assert_eq!(store.locked_keys(), ["field", "borrowed", "arc", "made"]);
        assert_eq!(in_scope.locked_keys(), [""; 0]);
    })
    .await;
}
