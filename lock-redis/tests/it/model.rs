//! The Lua on real Redis agrees with the admission rule in Rust, on random sequences of calls.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use lock_core::backend::admission::{KeyState, Step};
use lock_core::backend::{Acquisition, Claim, Revocation};
use lock_core::{LockBackend, LockInfo, Mode};
use lock_redis::RedisBackend;

use crate::support::Rig;

/// Leases are multiples of 100 s and time moves by 110 s, so real time never decides an expiry.
const UNIT: Duration = Duration::from_secs(100);
const TICK: Duration = Duration::from_secs(110);

/// Makes time pass in Redis by bringing every expiry forward.
const ADVANCE: &str = r"
    for _, key in ipairs(redis.call('KEYS', '*')) do
      if string.find(key, '\255expiries$') or string.find(key, '\255queued') then
        for _, owner in ipairs(redis.call('ZRANGE', key, 0, -1)) do redis.call('ZINCRBY', key, -ARGV[1], owner) end
      elseif string.find(key, '\255waiters$') then
        for _, owner in ipairs(redis.call('HKEYS', key)) do
          local ticket, expiry, rest = string.match(redis.call('HGET', key, owner), '^(%d+) (%d+) (.*)$')
          redis.call('HSET', key, owner, string.format('%s %.0f %s', ticket, expiry - ARGV[1], rest))
        end
      end
      local left = redis.call('PTTL', key)
      if left >= 0 then redis.call('PEXPIRE', key, left - ARGV[1]) end
    end";

/// The model and Redis number things differently. They must do so one to one, in the same order.
#[derive(Default)]
struct Numbering(HashMap<u64, u64>);

impl Numbering {
    fn pair(&mut self, model: u64, redis: u64) {
        assert_eq!(*self.0.entry(model).or_insert(redis), redis);
        assert!(self.0.iter().all(|(other, theirs)| other.cmp(&model) == theirs.cmp(&redis)));
    }

    fn compare(&mut self, model: Acquisition, redis: Acquisition) {
        match (model, redis) {
            (Acquisition::Granted { fence: a }, Acquisition::Granted { fence: b })
            | (Acquisition::Queued { ticket: a, .. }, Acquisition::Queued { ticket: b, .. }) => {
                self.pair(a, b)
            }
            _ => assert_eq!(model, redis),
        }
    }

    fn compare_snapshots(&mut self, model: &LockInfo, redis: &LockInfo) {
        let shape = |lock: &LockInfo| {
            let tens = |left: Duration| left.as_secs().div_ceil(10);
            let holders: Vec<_> =
                lock.holders.iter().map(|h| (h.mode, h.state, h.time_left.map(tens))).collect();
            (holders, lock.waiters.iter().map(|waiter| waiter.mode).collect::<Vec<_>>())
        };
        assert_eq!(shape(model), shape(redis));
        for (ours, theirs) in model.holders.iter().zip(&redis.holders) {
            self.pair(ours.fence.unwrap(), theirs.fence.unwrap());
        }
    }
}

/// Gives the owners that the model handed the lock to, in order.
async fn run_sequence(rig: &Rig, backend: &RedisBackend, seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let all = [Mode::Exclusive, Mode::Shared, Mode::Permits(3), Mode::Permits(1), Mode::Observer];
    let modes: Vec<Mode> =
        (0..random.usize(1..=4)).map(|_| all[random.usize(..all.len())]).collect();
    let claims: Vec<Claim> =
        (0..7).map(|_| Claim::new("k", modes[random.usize(..modes.len())], UNIT)).collect();
    let (mut state, mut numbering, mut handed) =
        (KeyState::default(), Numbering::default(), Vec::new());
    let (mut now, mut last_number) = (0, 0);

    for _ in 0..60 {
        let mut step = Step::new(now, || {
            last_number += 1;
            last_number
        });
        // Several calls at once reach Redis as one batch.
        let count = random.choice([1, 1, 1, 3]).unwrap();
        let batch: Vec<Claim> = (0..count)
            .map(|_| {
                let claim = claims[random.usize(..claims.len())].with_ttl(UNIT * random.u32(1..=3));
                let min_hold = UNIT * random.choice([0, 0, 0, 2]).unwrap();
                claim
                    .with_min_hold(min_hold)
                    .with_place((random.u8(..5) > 0).then(|| UNIT * random.u32(1..=3)))
            })
            .collect();
        match random.u8(..20) {
            0..=9 => {
                for (claim, answer) in
                    batch.iter().zip(join_all(batch.iter().map(|c| backend.acquire(c))).await)
                {
                    numbering.compare(state.acquire(claim, &mut step), answer.unwrap());
                }
            }
            10..=12 => {
                assert_eq!(state.renew(&batch[0], &step), backend.renew(&batch[0]).await.unwrap())
            }
            13..=16 => assert_eq!(
                state.release(&batch[0], &mut step),
                backend.release(&batch[0]).await.unwrap()
            ),
            17 => {
                let how = if random.bool() { Revocation::Graceful } else { Revocation::Immediate };
                assert_eq!(state.revoke(how, &mut step), backend.revoke("k", how).await.unwrap());
            }
            _ => {
                now += TICK.as_micros() as u64;
                let mut advance = redis::cmd("EVAL");
                advance
                    .arg(ADVANCE)
                    .arg(0)
                    .arg(TICK.as_millis() as u64)
                    .exec_async(&mut rig.admin.0.clone())
                    .await
                    .unwrap();
            }
        }
        handed.extend(step.handoffs.iter().map(|handoff| handoff.owner.to_string()));
        numbering.compare_snapshots(&state.inspect("k", now), &backend.inspect("k").await.unwrap());
    }

    // Whatever is left must go by itself.
    redis::cmd("EVAL")
        .arg(ADVANCE)
        .arg(0)
        .arg(302_000)
        .exec_async(&mut rig.admin.0.clone())
        .await
        .unwrap();
    assert_eq!(rig.admin.keys().await, [""; 0]);
    handed
}

#[tokio::test]
async fn the_lua_agrees_with_the_admission_rule() {
    let rig = Rig::start().await;
    let backend = RedisBackend::connect(rig.server.url()).await.unwrap();
    let mut listener =
        redis::Client::open(rig.server.url()).unwrap().get_async_pubsub().await.unwrap();
    listener.psubscribe("lock:wake:*").await.unwrap();
    let seeds = std::env::var("LOCK_TEST_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());

    for seed in 0..seeds {
        println!("seed {seed}");
        let handed = run_sequence(&rig, &backend, seed).await;
        rig.admin.run("PUBLISH lock:wake:end end").await;
        let messages =
            listener.on_message().map(|message| message.get_payload::<String>().unwrap());
        let published = messages.take_while(|message| std::future::ready(message != "end"));
        assert_eq!(
            published.map(|message| message[..32].to_owned()).collect::<Vec<_>>().await,
            handed
        );
    }
}
