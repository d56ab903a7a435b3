//! The three required calls, made directly.

use std::time::Instant;

use futures_util::future::join_all;
use lock_core::Mode::Exclusive;
use lock_core::backend::{Claim, Release, Renewal};

use super::fixture::Fixture;
use super::steps::{LONG, SHORT, grant, is_busy};
use crate::observe::eventually;

pub async fn a_held_key_is_busy_until_released(fixture: &Fixture) {
    let (a, b) = (fixture.backend().await, fixture.backend().await);
    let (first, second) = (fixture.claim(Exclusive, LONG), fixture.claim(Exclusive, LONG));
    grant(&a, &first).await;
    assert!(is_busy(&a, &second).await, "one client's claims must exclude each other");
    assert!(is_busy(&b, &second).await);
    assert_eq!(a.release(&first).await.unwrap(), Release::Released);
    grant(&b, &second).await;
}

pub async fn a_repeated_acquire_knows_its_own_token(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let claim = fixture.claim(Exclusive, LONG);
    let fence = grant(&backend, &claim).await;
    assert!(grant(&backend, &claim).await >= fence);
    assert_eq!(backend.release(&claim).await.unwrap(), Release::Released);
    assert_eq!(backend.release(&claim).await.unwrap(), Release::NotHeld);
}

pub async fn release_checks_the_owner(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let (holder, stranger) = (fixture.claim(Exclusive, LONG), fixture.claim(Exclusive, LONG));
    grant(&backend, &holder).await;
    let answer = backend.release(&stranger).await.unwrap();
    assert!(is_busy(&backend, &stranger).await, "a stranger released the holder's key");
    assert_eq!(answer, Release::NotHeld);
}

pub async fn renewal_checks_the_owner(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let stranger = fixture.claim(Exclusive, LONG);
    grant(&backend, &fixture.claim(Exclusive, SHORT)).await;
    assert_eq!(backend.renew(&stranger).await.unwrap(), Renewal::NotHeld);
    eventually("the unrenewed lease ends", async || !is_busy(&backend, &stranger).await).await;
}

pub async fn renewal_never_revives_a_key(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let (released, expired) = (fixture.claim(Exclusive, LONG), fixture.claim(Exclusive, SHORT));
    grant(&backend, &released).await;
    backend.release(&released).await.unwrap();
    assert_eq!(
        backend.renew(&released).await.unwrap(),
        Renewal::NotHeld,
        "a released key was revived"
    );

    grant(&backend, &expired).await;
    fixture.outlast(SHORT).await;
    let late = backend.renew(&expired.with_ttl(LONG)).await.unwrap();
    assert_eq!(late, Renewal::NotHeld, "an expired key was revived");
    grant(&backend, &fixture.claim(Exclusive, LONG)).await;
}

pub async fn a_lease_runs_out_and_its_owner_cannot_touch_the_next(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let (stale, next) = (fixture.claim(Exclusive, SHORT), fixture.claim(Exclusive, LONG));
    let sent = Instant::now();
    grant(&backend, &stale).await;
    eventually("the lease runs out", async || !is_busy(&backend, &next).await).await;
    assert!(sent.elapsed() >= SHORT.mul_f64(0.99), "the lease ended early");
    assert_eq!(backend.renew(&stale).await.unwrap(), Renewal::NotHeld);
    assert_eq!(backend.release(&stale).await.unwrap(), Release::NotHeld);
    assert_eq!(backend.renew(&next).await.unwrap(), Renewal::Renewed);
}

pub async fn renewal_extends_a_lease(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let claim = fixture.claim(Exclusive, SHORT * 5);
    grant(&backend, &claim).await;
    assert_eq!(backend.renew(&claim.with_ttl(LONG)).await.unwrap(), Renewal::Renewed);
    fixture.outlast(SHORT * 5).await;
    assert!(is_busy(&backend, &fixture.claim(Exclusive, LONG)).await);
}

pub async fn renewal_never_shortens_a_lease(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let claim = fixture.claim(Exclusive, LONG);
    grant(&backend, &claim).await;
    assert_eq!(backend.renew(&claim.with_ttl(SHORT / 3)).await.unwrap(), Renewal::Renewed);
    fixture.outlast(SHORT / 3).await;
    assert!(is_busy(&backend, &fixture.claim(Exclusive, LONG)).await);
}

pub async fn tokens_rise_across_release_and_expiry(fixture: &Fixture) {
    let clients = [fixture.backend().await, fixture.backend().await];
    let mut fences = Vec::new();
    for (round, backend) in clients.iter().cycle().take(20).enumerate() {
        let claim = fixture.claim(Exclusive, SHORT);
        fences.push(grant(backend, &claim).await);
        if round == 10 {
            fixture.outlast(SHORT).await;
        } else {
            backend.release(&claim).await.unwrap();
        }
    }
    assert!(fences.is_sorted_by(|earlier, later| earlier < later), "{fences:?}");
    assert!(fences.iter().all(|&fence| fence < 1 << 53), "{fences:?}");
}

pub async fn any_text_is_a_distinct_key(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let odd = [
        "a", "A", "a ", "{a}:b", "a{}b", "}a", "{{a}}", "{a", "a\0", "a\0b", "\r\n", "é",
        "e\u{301}", "🔒",
    ];
    let hostile = ["'; drop table x; --", "\")] return 1 --", "*", "%", "\\", "\u{ff}"];
    let mut keys: Vec<String> = odd.iter().chain(&hostile).map(|name| fixture.key(name)).collect();
    // As a prefix too, where a brace decides a cluster slot, and at the longest.
    keys.extend(odd.iter().map(|name| format!("{name}{}", fixture.key(""))));
    keys.extend(["x", "y"].map(|last| format!("{:.<2047}{last}", fixture.key(""))));

    let claims: Vec<Claim> = keys.iter().map(|key| Claim::new(key, Exclusive, LONG)).collect();
    join_all(claims.iter().map(|claim| grant(&backend, claim))).await;
    for claim in &claims {
        assert!(
            is_busy(&backend, &Claim::new(claim.key(), Exclusive, LONG)).await,
            "{:?}",
            claim.key()
        );
    }
    for answer in join_all(claims.iter().map(|claim| backend.renew(claim))).await {
        assert_eq!(answer.unwrap(), Renewal::Renewed);
    }
    for answer in join_all(claims.iter().map(|claim| backend.release(claim))).await {
        assert_eq!(answer.unwrap(), Release::Released);
    }
}
