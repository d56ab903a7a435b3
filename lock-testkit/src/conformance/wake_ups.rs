//! A waiter that is promised a notice asks only once a second, and starts on a hand-off unasked.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use lock_core::Mode::Exclusive;
use lock_core::backend::{Acquisition, Claim, Notices, Renewal};
use tokio::time::{sleep, timeout};

use super::fixture::Fixture;
use super::steps::{Backend, EVENTUALLY, LONG, SHORT, enqueue, grant};

/// Keeps a place until the backend promises a notice, which may take it a new connection.
async fn is_promised_a_notice(fixture: &Fixture, backend: &Backend, waiter: &Claim) -> bool {
    let limit = if fixture.wakes == Some(true) { EVENTUALLY } else { SHORT * 3 };
    let began = Instant::now();
    while began.elapsed() < limit {
        match backend.acquire(&waiter.with_place(Some(LONG))).await.unwrap() {
            Acquisition::Queued { notified: true, .. } => return true,
            Acquisition::Queued { .. } => sleep(Duration::from_millis(20)).await,
            other => panic!("expected a place in the queue, got {other:?}"),
        }
    }
    false
}

pub async fn notices_are_promised_as_the_fixture_states(fixture: &Fixture) {
    let backend = fixture.backend().await;
    grant(&backend, &fixture.claim(Exclusive, LONG)).await;
    let promised = is_promised_a_notice(fixture, &backend, &fixture.claim(Exclusive, LONG)).await;
    assert_eq!(promised, fixture.wakes.unwrap_or(promised), "`notified` against the fixture");
    assert!(!promised || backend.notices().is_some(), "`notified`, with no `notices()` to post to");
}

/// The key passes between clients. A waiter that was promised nothing finds its grant by asking.
pub async fn each_waiter_is_woken_in_its_turn(fixture: &Fixture) {
    let (mut holder, mut client) = (fixture.claim(Exclusive, LONG), fixture.backend().await);
    let mut last_fence = grant(&client, &holder).await;
    let mut waiters = Vec::new();
    for _ in 0..2 {
        let (waiter, backend) = (fixture.claim(Exclusive, LONG), fixture.backend().await);
        let promised = is_promised_a_notice(fixture, &backend, &waiter).await;
        waiters.push((enqueue(&backend, &waiter, LONG).await, waiter, backend, promised));
    }
    for (ticket, waiter, backend, promised) in waiters {
        let notices = backend.notices().unwrap_or_else(Notices::new);
        let early = notices.next_for(waiter.owner()).now_or_never().flatten();
        assert_eq!(early, None, "a waiter was handed a key that another holds");

        let mut notice = pin!(notices.next_for(waiter.owner()));
        let mut handoff = notice.as_mut().now_or_never();
        client.release(&holder).await.unwrap();
        if promised && handoff.is_none() {
            handoff =
                Some(timeout(EVENTUALLY, notice).await.expect("the promised notice never came"));
        }
        let fence = match handoff.flatten() {
            Some(handoff) => {
                assert_eq!(handoff.ticket, ticket, "the hand-off names another place");
                let held = backend.renew(&waiter).await.unwrap();
                assert_eq!(held, Renewal::Renewed, "the hand-off came without the key");
                handoff.fence
            }
            None => grant(&backend, &waiter).await,
        };
        assert!(fence > last_fence, "the waiter's fencing token did not rise");
        (holder, client, last_fence) = (waiter, backend, fence);
    }
}
