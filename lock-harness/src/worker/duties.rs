//! What a fleet does in turns: periodic jobs under `min_hold`, and leading.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;

use super::call::Call;
use super::context::Context;
use crate::keys::{self, TAGS};
use crate::leases::{MEDIUM_TTL, MIN_HOLDS, SHORT_TTL};

pub(super) async fn jobs(context: Rc<Context>, mut random: Rng) {
    loop {
        let mut job = Call::exclusive(keys::job(TAGS[random.usize(..TAGS.len())]), SHORT_TTL);
        job.terms.min_hold = random.choice(MIN_HOLDS);
        job.wait = Duration::from_millis([0, 0, 0, 300][random.usize(..4)]);
        match random.u8(..3) {
            0 => context.note(job.guard(&context, random.bool()).await),
            _ => job.work(&context).await,
        }
        tokio::time::sleep(context.orders.pause.mul_f64(4.0 * random.f64())).await;
    }
}

pub(super) async fn lead(context: Rc<Context>, mut random: Rng) {
    loop {
        let ttl = if random.bool() { SHORT_TTL } else { MEDIUM_TTL };
        let hold = Duration::from_millis(random.u64(..1500));
        let term = Call { hold, ..Call::exclusive(keys::LEADER.to_owned(), ttl) };
        context.note(term.campaign(&context, random.bool()).await);
    }
}
