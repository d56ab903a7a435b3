//! Long holds, so that every fault meets holders of every age, and rivals for their keys.
//!
//! Shifts are numbered by the shared clock, so the workers agree on them without talking.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;

use super::call::Call;
use super::context::Context;
use crate::clock::Time;
use crate::history::Mode;
use crate::keys::{self, TAGS};
use crate::leases::{LONG_TTL, MEDIUM_TTL, SHORT_TTL};

const EVERY: Duration = Duration::from_millis(100);
const AT_ONCE: u32 = 60;
const CHALLENGE_EVERY: Duration = Duration::from_millis(20);

fn current() -> u64 {
    Time::now().0 / EVERY.as_nanos() as u64
}

pub(super) async fn hold(context: Rc<Context>, mut random: Rng) {
    let mut holders = JoinSet::new();
    loop {
        let number = current() + 1;
        tokio::time::sleep(Time(number * EVERY.as_nanos() as u64) - Time::now()).await;
        while let Some(ended) = holders.try_join_next() {
            ended.expect("a shift panicked");
        }
        let round = number / TAGS.len() as u64;
        if round % context.orders.seats != context.orders.worker.seat {
            continue;
        }
        // Alternating, so that each second has both kinds of lease on every shard and worker.
        // The loss of a medium one is still needless on a machine too busy to judge a short one.
        let short = if random.u8(..3) == 0 { MEDIUM_TTL } else { SHORT_TTL };
        let ttl = [short, LONG_TTL][number as usize % 2];
        let mut call = Call { hold: EVERY * AT_ONCE, ..Call::exclusive(keys::shift(number), ttl) };
        match random.u8(..10) {
            0 => call.terms.renew = false,
            1 => call.terms.max_hold = Some(call.hold.mul_f64(0.1 + random.f64())),
            _ => {}
        }
        let (context, style) = (Rc::clone(&context), random.u8(..10));
        holders.spawn_local(async move {
            match style {
                0 => context.note(call.guard(&context, true).await),
                1 => context.note(call.blocking_guard(&context).await),
                2 => {
                    let request = context.locks.lock(&call.keys[0]);
                    let result = call.run(&context, request, async |body| {
                        tokio::join!(body.work(), body.check_label());
                    });
                    context.note(result.await);
                }
                3 | 4 => {
                    let reader = Call { mode: Mode::Shared, ..call };
                    tokio::join!(reader.work(&context), reader.work(&context));
                }
                _ => call.work(&context).await,
            }
        });
    }
}

pub(super) async fn challenge(context: Rc<Context>, mut random: Rng) {
    let mut challengers = JoinSet::new();
    loop {
        tokio::time::sleep(CHALLENGE_EVERY.max(context.orders.pause / 4)).await;
        while let Some(ended) = challengers.try_join_next() {
            ended.expect("a challenger panicked");
        }
        let key = keys::shift(current().saturating_sub(random.u64(1..=AT_ONCE.into())));
        let (context, call) = (Rc::clone(&context), Call::exclusive(key, SHORT_TTL));
        let only_watches = random.u8(..10) == 0;
        // Each on its own, so that one silent shard does not shield the others.
        challengers.spawn_local(async move {
            if only_watches {
                context.note(Call { wait: SHORT_TTL, ..call }.wait_free(&context).await);
            } else {
                call.work(&context).await;
            }
        });
    }
}
