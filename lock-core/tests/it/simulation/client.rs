//! One simulated process: a manager, its callers, and what befalls it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use lock_core::{Lease, LockError, LockManager, LockRequest, LossReason, Mode};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::ledger::Stay;
use super::network::{Link, Remote};
use super::store::World;
use crate::probe::{OnDrop, ms, secs};

#[derive(Clone)]
pub(super) struct Client {
    pub(super) locks: LockManager,
    remote: Remote,
    keys: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Run,
    Nested,
    Guard,
    Campaign,
    WaitFree,
}

#[derive(Debug)]
struct Plan {
    label: String,
    style: Style,
    keys: Vec<&'static str>,
    mode: Mode,
    ttl: Duration,
    wait: Duration,
    work: Duration,
    renew: bool,
    min_hold: Duration,
    max_hold: Duration,
    started: AtomicBool,
}

fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

/// From zero to one of `longest`, so that short and long times are both common.
fn millis(random: &mut Rng, longest: &[u64]) -> Duration {
    let longest = pick(random, longest);
    ms(random.u64(..=longest))
}

impl Plan {
    fn draw(random: &mut Rng, keys: &[&'static str], queues: bool) -> Self {
        use {Mode::*, Style::*};
        let style = pick(
            random,
            &[
                Run,
                Run,
                Run,
                Run,
                Nested,
                Guard,
                Guard,
                Campaign,
                if queues { WaitFree } else { Run },
            ],
        );
        let mut keys = keys.to_vec();
        random.shuffle(&mut keys);
        keys.truncate(if style == Campaign { 1 } else { pick(random, &[1, 1, 1, 2, 4]) });
        let rarely = |random: &mut Rng| random.u8(..10) == 0;
        let permits = Permits(if rarely(random) { 3 } else { 2 });
        let limited_wait = millis(random, &[100, 10_000]);
        Self {
            label: format!("{:08x}", random.u32(..)),
            style,
            keys,
            mode: pick(random, &[Exclusive, Exclusive, Shared, permits]),
            ttl: ms(pick(random, &[300, 1000, 3000, 60_000, 60_000])),
            wait: pick(random, &[Duration::ZERO, limited_wait, Duration::MAX, Duration::MAX]),
            work: millis(random, &[0, 50, 500, 5000]),
            renew: !rarely(random),
            min_hold: if rarely(random) { millis(random, &[2000]) } else { Duration::ZERO },
            max_hold: if rarely(random) { ms(1) + millis(random, &[2000]) } else { Duration::MAX },
            started: false.into(),
        }
    }

    fn shape<K>(&self, request: LockRequest<K>) -> LockRequest<K> {
        let request = match self.mode {
            Mode::Shared => request.shared(),
            Mode::Permits(permits) => request.permits(permits),
            _ => request,
        };
        let request = request.label(&self.label).ttl(self.ttl).wait(self.wait).renew(self.renew);
        request.min_hold(self.min_hold).max_hold(self.max_hold)
    }

    /// The outcome's name, and whether it could have come about without any fault.
    fn judge(&self, result: &Result<(), LockError>) -> (&'static str, bool) {
        match result {
            Ok(()) => ("ok", true),
            Err(LockError::Busy { .. }) => ("busy", self.wait != Duration::MAX),
            Err(LockError::Invalid { .. }) => {
                ("permits differ", matches!(self.mode, Mode::Permits(_)))
            }
            Err(LockError::Lost { reason: LossReason::MaxHold, .. }) => {
                ("max_hold", self.max_hold <= self.work + ms(5))
            }
            Err(LockError::Lost { reason, .. }) => {
                ("lost", *reason == LossReason::Expired && !self.renew && self.work > self.ttl / 2)
            }
            Err(_) => ("backend", false),
        }
    }
}

impl Client {
    pub(super) fn new(world: &Arc<World>, keys: &'static [&'static str], random: &mut Rng) -> Self {
        let remote =
            Remote { world: Arc::clone(world), link: Link::new(), queues: random.u8(..8) > 0 };
        Self { locks: LockManager::new(remote.clone()), remote, keys }
    }

    /// Runs until its callers have finished, or it crashes.
    pub(super) async fn live(self, mut random: Rng) {
        let mut callers = JoinSet::new();
        for _ in 0..random.usize(1..=3) {
            let (client, mut random) = (self.clone(), random.fork());
            callers.spawn(async move {
                for _ in 0..5 {
                    sleep(millis(&mut random, &[0, 20, 2000])).await;
                    client.attempt(&mut random).await;
                }
            });
        }
        let finished = async {
            while let Some(caller) = callers.join_next().await {
                caller.unwrap();
            }
        };
        tokio::select! {
            biased;
            () = finished => {}
            () = self.suffer_until_crash(random) => {}
        }
    }

    async fn suffer_until_crash(&self, mut random: Rng) {
        let Remote { world, link, .. } = &self.remote;
        loop {
            sleep(secs(8) + millis(&mut random, &[20_000])).await;
            match random.u8(..10) {
                0 if world.storm() > 0 => break,
                1..4 if world.storm() > 0 => {
                    world.ledger().count("partitions");
                    link.cut_for(millis(&mut random, &[8000]));
                }
                _ => link.doubt_leases(),
            }
        }
        world.ledger().count("crashes");
        link.crash();
    }

    async fn attempt(&self, random: &mut Rng) {
        let world = &self.remote.world;
        let plan = Plan::draw(random, self.keys, self.remote.queues);
        world.note(format!("{plan:?}"));
        let mut call = pin!(self.call(&plan));
        let interruption = millis(random, &[10, 100, 4000]);
        let mut frozen = false;
        let result = match (timeout(interruption, call.as_mut()).await, random.u8(..10)) {
            (Ok(result), _) => result,
            (Err(_), 0 | 1) => {
                world.note(format!("{} cancelled", plan.label));
                return world.ledger().count("cancelled");
            }
            (Err(_), 2) if !plan.started.load(Relaxed) => {
                frozen = true;
                world.ledger().count("frozen waiters");
                world.ledger().disturb(plan.label.clone());
                sleep(millis(random, &[12_000])).await;
                call.await
            }
            (Err(_), _) => call.await,
        };
        world.note(format!("{} {result:?}", plan.label));
        let (outcome, needs_no_fault) = plan.judge(&result);
        let excused = matches!(outcome, "lost" | "backend") && (frozen || world.storm() > 0);
        let truthful = plan.started.load(Relaxed) == matches!(outcome, "ok" | "lost" | "max_hold");
        if !(needs_no_fault || excused) || !(truthful || plan.style == Style::WaitFree) {
            world.ledger().violation(format!("dishonest outcome: {result:?} for {plan:?}"));
        }
        world.ledger().count(outcome);
    }

    async fn call(&self, plan: &Plan) -> Result<(), LockError> {
        let request = || plan.shape(self.locks.lock_all(plan.keys.iter().copied()));
        match plan.style {
            Style::Run => request().run(|lease| self.work(plan, lease)).await,
            Style::Nested => {
                request().run(|_| request().run(|lease| self.work(plan, lease))).await?
            }
            Style::Guard => {
                let guard = request().acquire().await?;
                self.work_until_lost(plan, guard.lease()).await;
                guard.release().await
            }
            Style::Campaign => {
                let seat = plan.shape(self.locks.lock(plan.keys[0])).campaign();
                let term = loop {
                    seat.changed().await?;
                    if let Some(lease) = seat.lease() {
                        break lease;
                    }
                };
                self.work_until_lost(plan, term).await;
                seat.resign().await;
                Ok(())
            }
            Style::WaitFree => {
                let mut awaited = self.remote.world.ledger().inside.clone();
                request().wait_free().await?;
                let mut ledger = self.remote.world.ledger();
                awaited
                    .retain(|stay| plan.keys.contains(&stay.key) && ledger.inside.contains(stay));
                if !awaited.is_empty() {
                    ledger.violation(format!("wait_free returned during {awaited:?}"));
                }
                Ok(())
            }
        }
    }

    async fn work_until_lost<K>(&self, plan: &Plan, lease: Lease<K>) {
        tokio::select! {
            biased;
            () = self.work(plan, lease.clone()) => {}
            _ = lease.lost() => {}
        }
    }

    async fn work<K>(&self, plan: &Plan, lease: Lease<K>) {
        let world = &self.remote.world;
        let stay = |&key: &&'static str| Stay {
            key,
            mode: plan.mode,
            fence: lease.fence_of(key).unwrap(),
        };
        let stays: Vec<Stay> = plan.keys.iter().map(stay).collect();
        world.note(format!("{} enters {stays:?}", plan.label));
        plan.started.store(true, Relaxed);
        stays.iter().for_each(|&stay| world.ledger().enter(stay));
        let _leave = OnDrop(|| stays.iter().for_each(|&stay| world.ledger().leave(stay)));
        sleep(plan.work).await;
    }
}
