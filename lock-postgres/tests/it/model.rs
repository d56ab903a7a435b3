//! The SQL on real PostgreSQL agrees with the admission rule in Rust, on random sequences of calls.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_core::backend::admission::{KeyState, Step};
use lock_core::backend::{Acquisition, Claim, Revocation};
use lock_core::{LockBackend, LockInfo, Mode};
use lock_postgres::PostgresBackend;
use tokio_postgres::Client;

use crate::setup::fresh;

/// Lengths are whole units, and time passes in ticks, so nothing ends near a call.
const UNIT: Duration = Duration::from_secs(1000);
const TICK: Duration = Duration::from_secs(1100);

/// Makes time pass for one key, by bringing each of its times forward.
const ADVANCE: &str = "UPDATE lock_leases SET expires = expires - $2,
    body = CASE WHEN owner IS NOT NULL THEN body ELSE convert_to((
        SELECT jsonb_object_agg(part, (
            SELECT coalesce(jsonb_agg(entry || jsonb_build_object(
                'expires', (entry ->> 'expires')::bigint - $2,
                'alive_until', (entry ->> 'alive_until')::bigint - $2
            )), '[]') FROM jsonb_array_elements(entries) AS entry
        )) FROM jsonb_each(convert_from(body, 'UTF8')::jsonb) AS parts (part, entries)
    )::text, 'UTF8') END
    WHERE key = $1";

/// The two number things differently. They must do so one to one.
#[derive(Default)]
struct Numbering(HashMap<u64, u64>);

impl Numbering {
    fn pair(&mut self, model: u64, stored: u64) {
        assert_eq!(*self.0.entry(model).or_insert(stored), stored);
        assert!(self.0.iter().all(|(other, theirs)| other.cmp(&model) == theirs.cmp(&stored)));
    }
}

fn shape(lock: &LockInfo) -> impl PartialEq + std::fmt::Debug + use<> {
    let hundreds = |left: Duration| left.as_secs().div_ceil(100);
    let holders =
        lock.holders.iter().map(|it| (it.fence, it.mode, it.state, it.time_left.map(hundreds)));
    let mut holders: Vec<_> = holders.collect();
    holders.sort_by_key(|holder| holder.0);
    let holders: Vec<_> =
        holders.into_iter().map(|(_, mode, state, left)| (mode, state, left)).collect();
    (holders, lock.waiters.iter().map(|waiter| waiter.mode).collect::<Vec<_>>())
}

async fn run_sequence(backend: &PostgresBackend, client: &Client, seed: u64) {
    let (random, key) = (&mut Rng::with_seed(seed), format!("key-{seed}"));
    let all = [Mode::Exclusive, Mode::Shared, Mode::Permits(3), Mode::Permits(1), Mode::Observer];
    let modes: Vec<Mode> = (0..random.usize(1..=4)).map(|_| random.choice(all).unwrap()).collect();
    let claims: Vec<_> =
        (0..6).map(|_| Claim::new(&key, *random.choice(&modes).unwrap(), UNIT)).collect();
    let (mut state, mut numbering) = (KeyState::default(), Numbering::default());
    let (mut now, mut numbers) = (0, 1..);
    let mut tickets = HashMap::new();

    for call in 0..60 {
        let step = &mut Step::new(now, || numbers.next().unwrap());
        let claim = random.choice(&claims).unwrap().with_ttl(UNIT * random.u32(1..=3));
        let claim = claim.with_min_hold(UNIT * random.choice([0, 0, 0, 2]).unwrap());
        let claim = claim.with_place((random.u8(..5) > 0).then(|| UNIT * random.u32(1..=3)));
        let claim = claim.with_alive_for(UNIT * random.u32(..2));
        let context = format!("seed {seed}, call {call}, {claim:?}");
        match random.u8(..20) {
            0..=9 => {
                let may_present = claim.mode() != Mode::Observer && random.bool();
                let presented: Option<(u64, u64)> =
                    tickets.get(&claim.owner()).copied().filter(|_| may_present);
                let model = state.acquire(&claim.with_ticket(presented.map(|it| it.0)), step);
                let stored =
                    backend.acquire(&claim.with_ticket(presented.map(|it| it.1))).await.unwrap();
                match (model, stored) {
                    (Acquisition::Granted { fence: a }, Acquisition::Granted { fence: b }) => {
                        numbering.pair(a, b)
                    }
                    (
                        Acquisition::Queued { ticket: a, .. },
                        Acquisition::Queued { ticket: b, .. },
                    ) => {
                        numbering.pair(a, b);
                        tickets.insert(claim.owner(), (a, b));
                    }
                    _ => assert_eq!(model, stored, "{context}"),
                }
            }
            10..=13 => assert_eq!(
                state.release(&claim, step),
                backend.release(&claim).await.unwrap(),
                "{context}"
            ),
            14..=16 => assert_eq!(
                state.renew(&claim, step),
                backend.renew(&claim).await.unwrap(),
                "{context}"
            ),
            17 => {
                let how = if random.bool() { Revocation::Graceful } else { Revocation::Immediate };
                assert_eq!(
                    state.revoke(how, step),
                    backend.revoke(&key, how).await.unwrap(),
                    "{context}"
                );
            }
            _ => {
                now += TICK.as_micros() as u64;
                client
                    .execute(ADVANCE, &[&key.as_bytes(), &(TICK.as_micros() as i64)])
                    .await
                    .unwrap();
                // The rule serves the queue before an acquire, and the SQL along with it. Both are
                // sound, and after any other call they cannot differ.
                let nobody = Claim::new(&key, Mode::Exclusive, UNIT);
                state.release(&nobody, &mut Step::new(now, || numbers.next().unwrap()));
                backend.release(&nobody).await.unwrap();
            }
        }
        let stored = backend.inspect(&key).await.unwrap();
        assert_eq!(shape(&state.inspect(&key, now)), shape(&stored), "{context}");
    }
}

/// The sequences run side by side, so that statements carry several keys.
#[tokio::test]
async fn the_sql_agrees_with_the_admission_rule() {
    let (_, backend, client) = fresh().await;
    let seeds = std::env::var("LOCK_TEST_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    for seeds in Vec::from_iter(0..seeds).chunks(50) {
        join_all(seeds.iter().map(|&seed| run_sequence(&backend, &client, seed))).await;
    }
}
