//! Short calls of every kind, one after another.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;

use super::body::Call;
use super::context::Context;
use crate::history::Mode;
use crate::keys::{self, TAGS};
use crate::leases::{HANDOFF_TTL, LONG_TTL, SHORT_TTL};

const COLD_KEYS: u64 = 2000;
const BURST_KEYS: u64 = 500;
const BURST_EVERY: Duration = Duration::from_millis(50);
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

/// Many calls at once, which share batches, on keys that other workers' bursts often meet.
pub(super) async fn bursts(context: Rc<Context>, mut random: Rng) {
    loop {
        let call = |_| {
            let key = keys::cold(random.u64(..BURST_KEYS));
            let mode = if random.bool() { Mode::Exclusive } else { Mode::Shared };
            Call { mode, ..Call::exclusive(key, SHORT_TTL) }
        };
        let calls: Vec<Call> = (0..context.orders.burst).map(call).collect();
        join_all(calls.iter().map(|call| call.work(&context))).await;
        tokio::time::sleep(BURST_EVERY).await;
    }
}

async fn one_call(context: &Context, random: &mut Rng) {
    let (tag, other_tag) = (TAGS[random.usize(..TAGS.len())], TAGS[random.usize(..TAGS.len())]);
    let usual = Call {
        wait: Duration::from_millis([0, 20, 300, 1500][random.usize(..4)]),
        hold: Duration::from_millis([0, 0, 1, 4][random.usize(..4)]),
        ..Call::exclusive(keys::mutex(tag), if random.bool() { SHORT_TTL } else { HANDOFF_TTL })
    };
    let on = |key: String, mode: Mode| Call { keys: vec![key], mode, ..usual.clone() };
    let cold = keys::cold(random.u64(..COLD_KEYS));
    match random.u8(..20) {
        0..2 => usual.work(context).await,
        2..4 => context.note(usual.guard(context, random.bool()).await),
        4..7 => on(keys::document(tag), Mode::Shared).work(context).await,
        7 => on(keys::document(tag), Mode::Exclusive).work(context).await,
        8..12 => on(keys::pool(tag), Mode::Permits(PERMITS)).work(context).await,
        12 => {
            let mut keys = vec![keys::mutex(tag), keys::document(other_tag), cold];
            random.shuffle(&mut keys);
            Call { keys, ..usual }.work(context).await;
        }
        13 => nest(context, &usual, &on(keys::pool(other_tag), Mode::Permits(PERMITS))).await,
        _ => Call { hold: usual.hold, ..Call::exclusive(cold, LONG_TTL) }.work(context).await,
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
