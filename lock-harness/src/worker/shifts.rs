//! Long holds, so that every fault meets holders of every age, and rivals for their keys.
//!
//! Shifts are numbered by the shared clock, so the workers agree on them without talking.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;

use super::body::Call;
use super::context::Context;
use crate::clock::Time;
use crate::history::Mode;
use crate::keys::{self, TAGS};
use crate::leases::{LONG_TTL, SHORT_TTL};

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
        let ttl = [SHORT_TTL, LONG_TTL][number as usize % 2];
        let call = Call { hold: EVERY * AT_ONCE, ..Call::exclusive(keys::shift(number), ttl) };
        let (context, style) = (Rc::clone(&context), random.u8(..5));
        holders.spawn_local(async move {
            match style {
                0 => context.note(call.guard(&context, true).await),
                1 => {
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
        tokio::time::sleep(CHALLENGE_EVERY).await;
        while let Some(ended) = challengers.try_join_next() {
            ended.expect("a challenger panicked");
        }
        let key = keys::shift(current().saturating_sub(random.u64(1..=AT_ONCE.into())));
        let context = Rc::clone(&context);
        // Each on its own, so that one silent shard does not shield the others.
        challengers
            .spawn_local(async move { Call::exclusive(key, SHORT_TTL).work(&context).await });
    }
}
