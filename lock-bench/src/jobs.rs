//! The ways to lock that serve one job each, beside the plain attribute.

use std::time::{Duration, Instant};

use lock_core::LockManager;

use crate::driver::{Lock, Shape, Turn};
use crate::ours::{Attribute, on_redis};
use crate::race::{Plan, Race};

#[derive(Clone, Copy)]
enum Job {
    Blocking,
    Spawn,
    Scope,
    Any,
    SkipLocked,
    Ticket,
    OncePer,
    Lead,
}

const JOBS: [(&str, Job); 8] = [
    ("run_blocking", Job::Blocking),
    ("spawn", Job::Spawn),
    ("scope", Job::Scope),
    ("lock_any of 8", Job::Any),
    ("skip_locked of 8", Job::SkipLocked),
    ("ticket", Job::Ticket),
    ("once_per", Job::OncePer),
    ("lead", Job::Lead),
];

struct Entrant(LockManager, Job);

impl Lock for Entrant {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let Self(locks, job) = self;
        let (request, keys) =
            (|| locks.lock(format!("bench:{turn}")), (0..8).map(|n| format!("bench:{turn}:{n}")));
        let work = move || async move { turn.work() };
        match job {
            Job::Blocking => {
                let request = request();
                tokio::task::spawn_blocking(move || request.run_blocking(|_| turn.work()))
                    .await
                    .unwrap()
            }
            Job::Spawn => request().spawn(|_| work()).await,
            Job::Scope => {
                request().run(|lease| tokio::spawn(lease.scope(work()))).await.unwrap().unwrap()
            }
            Job::Any => locks.lock_any(keys).run(|_| work()).await,
            Job::SkipLocked => locks.lock_all(keys).skip_locked().run(|_| work()).await,
            Job::Ticket => {
                let ticket = request().acquire().await.unwrap().into_ticket().await.unwrap();
                locks.adopt(&ticket.to_string()).await.unwrap().release().await.map(|()| None)
            }
            Job::OncePer => request().once_per(Duration::from_secs(1)).run(|_| work()).await,
            Job::Lead => request().lead(|_| work()).await,
        }
        .unwrap()
    }
}

pub(crate) fn run(url: &str, plan: Plan) {
    for (title, callers) in [("256 callers, by job", 256), ("1 caller, by job", 1)] {
        let shape = Shape::distinct(callers);
        let mut race = Race::new(title, None)
            .enter("attribute", shape, async || Attribute(on_redis(url).await));
        for (name, job) in JOBS {
            race = race.enter(name, shape, async move || Entrant(on_redis(url).await, job));
        }
        race.run(plan);
    }
}
