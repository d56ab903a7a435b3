//! What a fleet does in turns: periodic jobs under `min_hold` or `once_per`, and leading.

use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;

use super::body::Body;
use super::call::Call;
use super::context::Context;
use crate::clock::Time;
use crate::keys::{self, TAGS};
use crate::leases::{MEDIUM_TTL, MIN_HOLDS, PERIOD, SHORT_TTL};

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

pub(super) async fn periodic(context: Rc<Context>, mut random: Rng) {
    let period = || UNIX_EPOCH.elapsed().unwrap_or_default().div_duration_f64(PERIOD) as u64;
    loop {
        // Some outlast their period.
        let hold = PERIOD.mul_f64(random.f64().powi(4) * 1.5);
        let mut job = Call { hold, ..Call::exclusive(keys::PERIODIC.to_owned(), MEDIUM_TTL) };
        let request = job.request(&context).once_per(PERIOD).on_lost(context.on_lost());
        let (asked, asked_in) = (Time::now(), period());
        let work = async |lease| {
            job.terms.period = Some(asked_in).filter(|&asked_in| asked_in == period());
            Body::enter(&context, &job, asked, lease).work().await;
        };
        context.note(request.run(work).await);
        tokio::time::sleep(PERIOD.mul_f64(random.f64())).await;
    }
}

pub(super) async fn lead(context: Rc<Context>, mut random: Rng) {
    loop {
        let ttl = if random.bool() { SHORT_TTL } else { MEDIUM_TTL };
        let hold = Duration::from_millis(random.u64(..1500));
        let term = Call { hold, ..Call::exclusive(keys::LEADER.to_owned(), ttl) };
        context.note(match random.bool() {
            true => term.campaign(&context, random.bool()).await,
            false => term.term(&context).await,
        });
    }
}
