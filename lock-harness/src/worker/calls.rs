//! Short calls of every kind, one after another.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use super::call::Call;
use super::context::Context;
use crate::history::Mode;
use crate::keys::{self, TAGS};
use crate::leases::{LONG_TTL, MEDIUM_TTL, SHORT_TTL};

const COLD_KEYS: u64 = 2000;
const BURST_KEYS: u64 = 500;
const BURST_EVERY: Duration = Duration::from_millis(50);
const QUEUE_UP_EVERY: Duration = Duration::from_millis(500);
const PERMITS: u32 = 2;

pub(super) async fn run(context: Rc<Context>, mut random: Rng) {
    loop {
        let cancel_after = (random.u8(..10) == 0).then(|| Duration::from_millis(random.u64(..3)));
        let call = one_call(&context, &mut random);
        match cancel_after {
            Some(patience) => drop(tokio::time::timeout(patience, call).await),
            None => call.await,
        }
        tokio::time::sleep(context.orders.pause.mul_f64(2.0 * random.f64())).await;
    }
}

/// A burst takes two round trips, so a far worker needs several under way to keep up its rate.
pub(super) fn burst_tasks(round_trip: Duration) -> u128 {
    1 + 2 * round_trip.as_millis() / BURST_EVERY.as_millis()
}

/// Many calls at once, which share batches, on keys that other workers' bursts often meet.
pub(super) async fn bursts(context: Rc<Context>, mut random: Rng) {
    loop {
        let call = |_| {
            let key = keys::cold(random.u64(..BURST_KEYS));
            let mode = if random.bool() { Mode::Exclusive } else { Mode::Shared };
            Call { mode, labelled: false, ..Call::exclusive(key, SHORT_TTL) }
        };
        let calls: Vec<Call> = (0..context.orders.burst).map(call).collect();
        join_all(calls.iter().map(|call| call.work(&context))).await;
        tokio::time::sleep(BURST_EVERY).await;
    }
}

/// Asks for one hot key again and again, and waits its turn. The other calls seldom outwait a queue
/// of far holders, so without this a recovery would be timed by luck.
pub(super) async fn queue_up(context: Rc<Context>, key: String, mut random: Rng) {
    let mode = if keys::is_pool(&key) { Mode::Permits(PERMITS) } else { Mode::Exclusive };
    let call = Call { mode, wait: LONG_TTL, ..Call::exclusive(key, MEDIUM_TTL) };
    // A far holder keeps the key for longer, so it comes less often.
    let pause = QUEUE_UP_EVERY + 5 * context.orders.round_trip;
    loop {
        call.work(&context).await;
        tokio::time::sleep(pause.mul_f64(0.5 + random.f64())).await;
    }
}

async fn one_call(context: &Context, random: &mut Rng) {
    let (tag, other_tag) = (TAGS[random.usize(..TAGS.len())], TAGS[random.usize(..TAGS.len())]);
    let usual = Call {
        wait: Duration::from_millis([0, 20, 300, 1500][random.usize(..4)]),
        hold: Duration::from_millis([0, 0, 1, 4][random.usize(..4)]),
        ..Call::exclusive(keys::mutex(tag), if random.bool() { SHORT_TTL } else { MEDIUM_TTL })
    };
    let on = |key: String, mode: Mode| Call { keys: vec![key], mode, ..usual.clone() };
    let cold = keys::cold(random.u64(..COLD_KEYS));
    match random.u8(..20) {
        0..4 => in_any_style(context, usual, random).await,
        4..7 => on(keys::document(tag), Mode::Shared).work(context).await,
        7 => on(keys::document(tag), Mode::Exclusive).work(context).await,
        8..12 => on(keys::pool(tag), Mode::Permits(PERMITS + random.u32(..2))).work(context).await,
        12 => {
            let mut keys = vec![keys::mutex(tag), keys::document(other_tag), cold];
            random.shuffle(&mut keys);
            let several = Call { keys, ..usual };
            match random.u8(..3) {
                0 => context.note(several.try_guard(context).await),
                _ => several.work(context).await,
            }
        }
        13 => nest(context, &usual, &on(keys::pool(other_tag), Mode::Permits(PERMITS))).await,
        14 => {
            let choice = Call { keys: TAGS.map(keys::mutex).into(), ..usual };
            context.note(match random.bool() {
                true => choice.on_any_key(context).await,
                false => choice.on_free_keys(context).await,
            });
        }
        15 => {
            // A ticket that is never adopted keeps its key, which would choke a hot one.
            let call = Call { keys: vec![format!("{}{cold}", keys::PARCEL)], ..usual.clone() };
            context.note(match random.u8(..4) {
                0 => usual.lent(context).await,
                1 => usual.blocking(context).await,
                2 => usual.orphaned(context).await,
                _ => call.passed_on(context).await,
            });
        }
        _ => Call { hold: usual.hold, ..Call::exclusive(cold, LONG_TTL) }.work(context).await,
    }
}

async fn in_any_style(context: &Context, mut call: Call, random: &mut Rng) {
    call.terms.renew = random.u8(..8) > 0;
    call.terms.max_hold = (random.u8(..8) == 0).then(|| Duration::from_millis(random.u64(1..5)));
    match random.u8(..10) {
        0..4 => call.work(context).await,
        4..7 => context.note(call.guard(context, random.bool()).await),
        7 => context.note(call.try_guard(context).await),
        8 => context.note(call.blocking_guard(context).await),
        _ => context.note(call.wait_free(context).await),
    }
}

/// Two calls that re-enter side by side, and must take turns, and then one for another key.
async fn nest(context: &Context, outer: &Call, other: &Call) {
    let request = context.locks.lock(&outer.keys[0]);
    let result = outer.run(context, request, async |body| {
        let inner = Call { within: Some(body.id), ..outer.clone() };
        tokio::join!(inner.work(context), inner.work(context));
        other.work(context).await;
    });
    context.note(result.await);
}
