//! Shared locks, permits and `min_hold`.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::LockError;
use lock_core::Mode::{Exclusive, Shared};
use lock_core::backend::Renewal;

use super::fixture::Fixture;
use super::steps::{EVENTUALLY, LONG, SHORT, grant, is_busy};

pub async fn readers_share_and_exclude_writers(fixture: &Fixture) {
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    let first = a.lock(&key).shared().try_acquire().await.unwrap().unwrap();
    let second = b.lock(&key).shared().try_acquire().await.unwrap().unwrap();
    assert!(second.fence() > first.fence());
    for reader in [first, second] {
        assert!(a.lock(&key).try_acquire().await.unwrap().is_none());
        reader.release().await.unwrap();
    }
    let _writer = a.lock(&key).try_acquire().await.unwrap().unwrap();
    assert!(b.lock(&key).shared().try_acquire().await.unwrap().is_none());
}

pub async fn a_waiting_writer_holds_back_later_readers(fixture: &Fixture) {
    let (a, b, key) = (fixture.manager().await, fixture.manager().await, fixture.key("k"));
    let reader = a.lock(&key).shared().acquire().await.unwrap();
    let writer = tokio::spawn(b.lock(&key).acquire());
    fixture.until_waiting(1).await;
    let late_readers = [(); 2].map(|()| tokio::spawn(a.lock(&key).shared().acquire()));
    fixture.until_waiting(3).await;

    reader.release().await.unwrap();
    let writer = writer.await.unwrap().unwrap();
    assert!(late_readers.iter().all(|reader| !reader.is_finished()));
    writer.release().await.unwrap();
    let together = join_all(late_readers).await;
    assert!(together.iter().all(|reader| matches!(reader, Ok(Ok(guard)) if guard.is_held())));
}

pub async fn each_reader_has_its_own_expiry(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let (long, short) = (fixture.claim(Shared, LONG), fixture.claim(Shared, SHORT));
    let writer = fixture.claim(Exclusive, LONG);
    grant(&backend, &long).await;
    grant(&backend, &short).await;
    fixture.outlast(SHORT).await;
    assert_eq!(backend.renew(&short).await.unwrap(), Renewal::NotHeld);
    assert!(is_busy(&backend, &writer).await, "the short reader ended the long one's lease");

    grant(&backend, &fixture.claim(Shared, SHORT)).await;
    backend.release(&long).await.unwrap();
    fixture.outlast(SHORT).await;
    assert!(!is_busy(&backend, &writer).await, "a crashed reader lived on the long one's lease");
}

pub async fn permits_admit_exactly_their_number(fixture: &Fixture) {
    let (locks, key) = (fixture.manager().await, fixture.key("k"));
    let tries = join_all((0..8).map(|_| locks.lock(&key).permits(3).try_acquire())).await;
    let mut holders: Vec<_> = tries.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(holders.len(), 3);
    assert!(locks.lock(&key).try_acquire().await.unwrap().is_none());

    let waiter = tokio::spawn(fixture.manager().await.lock(&key).permits(3).acquire());
    holders.remove(0).release().await.unwrap();
    let _fourth = waiter.await.unwrap().unwrap();
    assert!(locks.lock(&key).permits(3).try_acquire().await.unwrap().is_none());
}

pub async fn each_caller_is_admitted_by_its_own_number_of_permits(fixture: &Fixture) {
    let (locks, mut holders) = (fixture.manager().await, Vec::new());
    let attempt =
        async |permits| locks.lock(fixture.key("k")).permits(permits).try_acquire().await.unwrap();
    for (permits, admitted) in
        [(2, true), (4, true), (2, false), (3, true), (3, false), (4, true), (4, false)]
    {
        let holder = attempt(permits).await;
        assert_eq!(
            holder.is_some(),
            admitted,
            "{} hold, under a limit of {permits}",
            holders.len()
        );
        holders.extend(holder);
    }
    let waiter = tokio::spawn(locks.lock(fixture.key("k")).permits(1).acquire());
    while let Some(holder) = holders.pop() {
        assert!(!waiter.is_finished());
        holder.release().await.unwrap();
    }
    waiter.await.unwrap().unwrap().release().await.unwrap();
}

pub async fn once_per_lets_one_call_through_in_each_period(fixture: &Fixture) {
    let (a, b) = (fixture.manager().await, fixture.manager().await);
    let (period, began, mut runs) = (SHORT, Instant::now(), 0);
    while runs < 3 {
        let calls =
            [&a, &b].map(|locks| locks.lock(fixture.key("k")).once_per(period).run(|_| async {}));
        let outcomes = join_all(calls).await;
        assert!(outcomes.iter().all(|it| it.as_ref().err().is_none_or(LockError::is_busy)));
        runs += outcomes.iter().flatten().count() as u32;
        assert!(runs <= 2 + began.elapsed().div_duration_f64(period) as u32, "{runs} runs so soon");
        tokio::time::sleep(period / 10).await;
    }
}

pub async fn min_hold_outlasts_the_call(fixture: &Fixture) {
    let (a, b) = (fixture.manager().await, fixture.manager().await);
    a.lock(fixture.key("long")).min_hold(LONG).run(|_| async {}).await.unwrap();
    let again = b.lock(fixture.key("long")).min_hold(LONG).run(|_| async {}).await;
    assert!(again.unwrap_err().is_busy());

    let began = Instant::now();
    a.lock(fixture.key("short")).ttl(LONG).min_hold(SHORT).run(|_| async {}).await.unwrap();
    let _next = b.lock(fixture.key("short")).wait(EVENTUALLY).acquire().await.unwrap();
    assert!(began.elapsed() >= SHORT.mul_f64(0.99));
}

pub async fn min_hold_survives_a_crash(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let crashed = fixture.claim(Exclusive, SHORT).with_min_hold(LONG);
    grant(&backend, &crashed).await;
    backend.renew(&crashed).await.unwrap();
    fixture.outlast(SHORT).await;
    assert!(is_busy(&backend, &fixture.claim(Exclusive, LONG)).await);

    // This is the release of a call whose body never started.
    backend.release(&crashed.with_min_hold(Duration::ZERO)).await.unwrap();
    grant(&backend, &fixture.claim(Exclusive, LONG)).await;
}
