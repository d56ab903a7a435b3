//! The Lua on real Redis agrees with the admission rule in Rust, on random sequences of calls.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::future::join_all;
use lock_core::backend::admission::{KeyState, Step};
use lock_core::backend::{Acquisition, Claim, Release, Renewal, Revocation};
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

/// One key in the model. Keys that are granted together share a token, so each is numbered alone.
struct Key {
    name: String,
    claims: Vec<Claim>,
    state: KeyState,
    numbering: Numbering,
}

impl Key {
    fn new(index: usize, random: &mut Rng) -> Self {
        let name = format!("key-{index}");
        let all =
            [Mode::Exclusive, Mode::Shared, Mode::Permits(3), Mode::Permits(1), Mode::Observer];
        let modes: Vec<Mode> =
            (0..random.usize(1..=4)).map(|_| random.choice(all).unwrap()).collect();
        // With few claims a key is often free, which is the script's short path.
        let claims = (0..random.choice([2, 7]).unwrap())
            .map(|_| Claim::new(&name, *random.choice(&modes).unwrap(), UNIT))
            .collect();
        Self { name, claims, state: KeyState::default(), numbering: Numbering::default() }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Acquire,
    Release,
    Revoke(Revocation),
}

struct Call {
    verb: Verb,
    key: usize,
    claim: Claim,
}

#[derive(Debug, PartialEq)]
enum Answer {
    Acquire(Acquisition),
    Release(Release),
    Revoke(usize),
}

impl Call {
    fn new(verb: Verb, keys: &[Key], random: &mut Rng) -> Self {
        let key = random.usize(..keys.len());
        let claim = random.choice(&keys[key].claims).unwrap().with_ttl(UNIT * random.u32(1..=3));
        let claim = claim.with_min_hold(UNIT * random.choice([0, 0, 0, 2]).unwrap());
        let claim = claim.with_place((random.u8(..5) > 0).then(|| UNIT * random.u32(1..=3)));
        let claim = claim.with_alive_for(UNIT * random.u32(..2));
        Self { verb, key, claim }
    }

    async fn on_redis(&self, backend: &RedisBackend) -> Answer {
        match self.verb {
            Verb::Acquire => Answer::Acquire(backend.acquire(&self.claim).await.unwrap()),
            Verb::Release => Answer::Release(backend.release(&self.claim).await.unwrap()),
            Verb::Revoke(how) => {
                Answer::Revoke(backend.revoke(self.claim.key(), how).await.unwrap())
            }
        }
    }

    fn on_model(&self, state: &mut KeyState, step: &mut Step<impl FnMut() -> u64>) -> Answer {
        match self.verb {
            Verb::Acquire => Answer::Acquire(state.acquire(&self.claim, step)),
            Verb::Release => Answer::Release(state.release(&self.claim, step)),
            Verb::Revoke(how) => Answer::Revoke(state.revoke(how, step)),
        }
    }
}

/// An owner's release travels with no other call of that owner's. The script takes its short path
/// first, so it keeps no order between the two.
fn mixed_batch(keys: &[Key], random: &mut Rng) -> Vec<Call> {
    let mut calls: Vec<Call> = Vec::new();
    for _ in 0..random.choice([1, 1, 3, 8]).unwrap() {
        let verb = if random.u8(..5) < 3 { Verb::Acquire } else { Verb::Release };
        let call = Call::new(verb, keys, random);
        let mut own = calls.iter().filter(|other| other.claim.owner() == call.claim.owner());
        if own.all(|other| other.verb == Verb::Acquire && verb == Verb::Acquire) {
            calls.push(call);
        }
    }
    calls
}

/// Makes the calls at once. Redis runs them in one script call, with the acquires last.
async fn run_batch(
    rig: &Rig,
    backend: &RedisBackend,
    calls: &[Call],
    keys: &mut [Key],
    step: &mut Step<impl FnMut() -> u64>,
) {
    let before = rig.admin.script_calls().await;
    let answers = join_all(calls.iter().map(|call| call.on_redis(backend))).await;
    // After a run of lone calls, the first does not wait for company.
    let alone = if calls.len() > 1 { rig.admin.script_calls().await - before - 1 } else { 0 };
    assert!(alone <= 1, "the batch was divided");
    let mut answered: Vec<_> = calls.iter().zip(answers).collect();
    answered[alone as usize..].sort_by_key(|(call, _)| call.verb == Verb::Acquire);
    for (call, answer) in answered {
        let Key { state, numbering, .. } = &mut keys[call.key];
        match (call.on_model(state, step), answer) {
            (Answer::Acquire(model), Answer::Acquire(redis)) => numbering.compare(model, redis),
            (model, redis) => assert_eq!(model, redis),
        }
    }
}

async fn advance(rig: &Rig, by: Duration) {
    let mut script = redis::cmd("EVAL");
    script.arg(ADVANCE).arg(0).arg(by.as_millis() as u64);
    script.exec_async(&mut rig.admin.0.clone()).await.unwrap();
}

/// Gives the owners that the model handed a lock to, in order.
async fn run_sequence(rig: &Rig, backend: &RedisBackend, seed: u64) -> Vec<String> {
    let random = &mut Rng::with_seed(seed);
    let mut keys: Vec<Key> = (0..random.usize(1..=4)).map(|n| Key::new(n, random)).collect();
    let (mut now, mut last_number, mut handed) = (0, 0, Vec::new());

    for _ in 0..60 {
        let mut step = Step::new(now, || {
            last_number += 1;
            last_number
        });
        match random.u8(..20) {
            0..=13 => {
                let calls = mixed_batch(&keys, random);
                run_batch(rig, backend, &calls, &mut keys, &mut step).await;
            }
            14..=16 => {
                let Call { key, claim, .. } = Call::new(Verb::Acquire, &keys, random);
                let model = keys[key].state.renew(&claim, &step);
                assert_eq!(model, backend.renew(&claim).await.unwrap());
            }
            17 => {
                let how = if random.bool() { Revocation::Graceful } else { Revocation::Immediate };
                let call = Call::new(Verb::Revoke(how), &keys, random);
                run_batch(rig, backend, &[call], &mut keys, &mut step).await;
            }
            _ => {
                now += TICK.as_micros() as u64;
                advance(rig, TICK).await;
            }
        }
        handed.extend(step.handoffs.iter().map(|handoff| handoff.owner.to_string()));
        for Key { name, state, numbering, .. } in &mut keys {
            let redis = backend.inspect(name).await.unwrap();
            numbering.compare_snapshots(&state.inspect(name, now), &redis);
        }
    }

    // Whatever is left of the locks and their queues must go by itself.
    advance(rig, UNIT * 3 + Duration::from_secs(2)).await;
    let mut left = rig.admin.keys().await;
    left.retain(|name| name.contains("key-") || name.contains("queued"));
    assert_eq!(left, [""; 0]);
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
        let published = published.filter(|message| std::future::ready(!message.is_empty()));
        assert_eq!(
            published.map(|message| message[..32].to_owned()).collect::<Vec<_>>().await,
            handed
        );
    }
}

#[tokio::test]
async fn a_revocation_that_lets_a_reader_in_still_revokes() {
    let rig = Rig::start().await;
    let backend = RedisBackend::connect(rig.server.url()).await.unwrap();
    let claim = |mode, place| Claim::new("k", mode, UNIT * 3).with_place(Some(UNIT * place));
    let [holder, writer, reader] =
        [claim(Mode::Shared, 3), claim(Mode::Exclusive, 1), claim(Mode::Shared, 3)];
    for claim in [&holder, &writer, &reader] {
        backend.acquire(claim).await.unwrap();
    }
    // The writer's place lapses, and the revocation is the first call to notice.
    advance(&rig, TICK).await;
    assert_eq!(backend.revoke("k", Revocation::Graceful).await.unwrap(), 1);
    assert_eq!(backend.renew(&holder).await.unwrap(), Renewal::Revoked);
    assert_eq!(backend.renew(&reader).await.unwrap(), Renewal::Renewed);
}
