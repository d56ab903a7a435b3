//! Random calls get the answers that the shared admission rule gives.

use std::mem::discriminant;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::Mode::*;
use lock_core::backend::admission::{KeyState, Step};
use lock_core::backend::{Acquisition, Claim, Predecessor, Revocation};
use lock_core::{HolderState, LockBackend, LockInfo};
use lock_etcd::EtcdBackend;

use crate::setup::{LONG, connect, shared};

fn outline(lock: &LockInfo) -> String {
    let mut holders: Vec<_> =
        lock.holders.iter().map(|it| format!("{} {}", it.mode, it.state)).collect();
    holders.sort();
    format!("{holders:?} {:?}", lock.waiters.iter().map(|it| it.mode).collect::<Vec<_>>())
}

async fn compare(backend: &EtcdBackend, seed: u64) {
    let (mut random, key) = (fastrand::Rng::with_seed(seed), format!("model:{seed}"));
    let modes = [Exclusive, Shared, Shared, Permits(2), Permits(3), Observer];
    let modes = random.choose_multiple(modes, 1 + seed as usize % modes.len());
    let (mut model, mut numbers, mut last_token) = (KeyState::default(), 1.., 0);
    let mut step = Step::new(0, || numbers.next().unwrap());
    // Each with its token in etcd, once it has one.
    let mut claims: Vec<(Claim, u64)> = Vec::new();
    for turn in 0..60 {
        let context = format!("seed {seed}, turn {turn}");
        let mut at = random.usize(..=claims.len().min(7));
        if at == claims.len() {
            claims.push((Claim::new(&key, *random.choice(&modes).unwrap(), LONG), 0));
        }
        let (claim, token) = claims[at].clone();
        let mut granted = Vec::new();
        // A manager never acquires again after a release.
        let lingers =
            model.holder(claim.owner()).is_some_and(|it| it.state == HolderState::Lingering);
        match random.u8(..20) {
            0..11 if !lingers => {
                let (mut ours, place) = (claim.clone(), random.u8(..4) > 0);
                let mut modelled = claim.with_place(place.then_some(LONG));
                if let Some(holder) = model.holder(claim.owner()).filter(|_| random.bool()) {
                    // The two have tokens of their own, and so heirs of their own.
                    ours = claim.adopting(Predecessor { owner: claim.owner(), fence: token });
                    let from = Predecessor { owner: claim.owner(), fence: holder.number };
                    modelled = Claim::replayed(
                        ours.owner(),
                        claim.mode(),
                        LONG,
                        Some((claim.caller(), Some(from))),
                    );
                    at = claims.len();
                    claims.push((ours.clone(), 0));
                }
                let answer =
                    backend.acquire(&ours.with_place(place.then_some(LONG))).await.unwrap();
                let expected = model.acquire(&modelled, &mut step);
                assert_eq!(discriminant(&answer), discriminant(&expected), "{context}: {answer:?}");
                granted.push((at, answer));
            }
            0..13 => assert_eq!(
                backend.renew(&claim).await.unwrap(),
                model.renew(&claim, &step),
                "{context}"
            ),
            13..19 => {
                let claim =
                    claim.with_min_hold(if random.u8(..8) == 0 { LONG } else { Duration::ZERO });
                let answer = backend.release(&claim).await.unwrap();
                assert_eq!(answer, model.release(&claim, &mut step), "{context}");
                if claim.min_hold().is_zero() {
                    claims.remove(at);
                }
            }
            _ => {
                let how = *random.choice(&[Revocation::Graceful, Revocation::Immediate]).unwrap();
                assert_eq!(
                    backend.revoke(&key, how).await.unwrap(),
                    model.revoke(how, &mut step),
                    "{context}"
                );
            }
        }
        // In etcd, a waiter whose turn has come holds the key once it has asked again.
        for handoff in std::mem::take(&mut step.handoffs) {
            let at = claims.iter().position(|(it, _)| it.owner() == handoff.owner).unwrap();
            let answer = backend.acquire(&claims[at].0).await.unwrap();
            assert!(
                matches!(answer, Acquisition::Granted { .. } | Acquisition::Vacant),
                "{context}"
            );
            granted.push((at, answer));
        }
        for (at, answer) in granted {
            if let Acquisition::Granted { fence } = answer {
                assert!(fence > last_token || fence == claims[at].1, "{context}");
                (claims[at].1, last_token) = (fence, last_token.max(fence));
            }
        }
        let found = backend.inspect(&key).await.unwrap();
        assert_eq!(outline(&found), outline(&model.inspect(&key, 0)), "{context}");
    }
}

#[tokio::test]
async fn etcd_follows_the_admission_rule() {
    let backend = connect(shared().await.url()).await;
    join_all((0..60).map(|seed| compare(&backend, seed))).await;
}
