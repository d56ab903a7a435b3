//! One simulated process: a manager, its callers, and what befalls it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use lock_core::{Lease, LockError, LockManager, LockRequest, LossReason};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::ledger::Stay;
use super::losses::Loss;
use super::network::{Link, Remote};
use super::plan::{Plan, Style, millis};
use super::store::World;
use crate::probe::{OnDrop, ms, secs};

#[derive(Clone)]
pub(super) struct Client {
    pub(super) locks: LockManager,
    remote: Remote,
    keys: &'static [&'static str],
}

impl Client {
    pub(super) fn new(world: &Arc<World>, keys: &'static [&'static str], random: &mut Rng) -> Self {
        let round_trip = ms([0, 150, random.u64(..=150)][random.usize(..3)]);
        let remote = Remote {
            world: Arc::clone(world),
            link: Link::new(round_trip),
            queues: random.u8(..8) > 0,
        };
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
        let plan = Arc::new(Plan::draw(random, self.keys, &self.remote));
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
        let has_no_body =
            plan.style == Style::WaitFree || (plan.style == Style::TryAcquire && result.is_ok());
        if !(needs_no_fault || excused) || !(truthful || has_no_body) {
            world.ledger().violation(format!("dishonest outcome: {result:?} for {plan:?}"));
        }
        world.ledger().count(outcome);
    }

    async fn call(&self, plan: &Arc<Plan>) -> Result<(), LockError> {
        match plan.keys[..] {
            [key] => self.make(plan, plan.shape(self.locks.lock(key))).await,
            _ => self.make(plan, plan.shape(self.locks.lock_all(plan.keys.clone()))).await,
        }
    }

    async fn make<K: Send + Sync + 'static>(
        &self,
        plan: &Arc<Plan>,
        request: LockRequest<K>,
    ) -> Result<(), LockError> {
        let request = || request.clone();
        let detached = |lease| {
            let (client, plan) = (self.clone(), Arc::clone(plan));
            async move { client.work(&plan, lease).await }
        };
        match plan.style {
            Style::Run => request().run(|lease| self.work(plan, lease)).await,
            Style::Finish => {
                request().run_outcome(|lease| self.work_until_lost(plan, lease)).await.map(drop)
            }
            Style::Nested => {
                request().run(|_| request().run(|lease| self.work(plan, lease))).await?
            }
            Style::Guard | Style::DroppedGuard => {
                let guard = request().acquire().await?;
                self.work_until_lost(plan, guard.lease()).await;
                if plan.style == Style::Guard { guard.release().await } else { Ok(()) }
            }
            Style::TryAcquire => {
                let Some(guard) = request().try_acquire().await? else { return Ok(()) };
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
            Style::Lead => {
                let term = async |lease| {
                    if !plan.started.load(Relaxed) {
                        self.work(plan, lease).await;
                    }
                };
                plan.shape(self.locks.lock(plan.keys[0])).lead(term).await
            }
            Style::Spawn => request().spawn(detached).await,
            Style::Lent => {
                let guard = request().acquire().await?;
                let subtask = tokio::spawn(guard.scope(detached(guard.lease())));
                drop(guard);
                subtask.await.unwrap()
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
            min_hold: plan.min_hold,
        };
        let stays: Vec<Stay> = plan.keys.iter().map(stay).collect();
        world.note(format!("{} enters {stays:?}", plan.label));
        plan.started.store(true, Relaxed);
        stays.iter().for_each(|&stay| world.ledger().enter(stay));
        let entered = Instant::now();
        let _leave = OnDrop(|| {
            stays.iter().for_each(|&stay| world.ledger().leave(stay));
            self.judge_end(plan, entered, lease.loss());
        });
        sleep(plan.work).await;
    }

    /// Here and not by the call's result, which says nothing of a campaign or a dropped guard.
    fn judge_end(&self, plan: &Plan, entered: Instant, loss: Option<LossReason>) {
        let mut ledger = self.remote.world.ledger();
        if entered.elapsed().saturating_sub(ms(5)) > plan.limit() {
            ledger.violation(format!("ran for {:?}: {plan:?}", entered.elapsed()));
        }
        let ran_out = loss == Some(LossReason::Expired) && plan.renew;
        if ran_out || loss == Some(LossReason::Gone) {
            let (body, round_trip) = (entered..Instant::now(), self.remote.slowest_round_trip());
            ledger.lost(&plan.label, &Loss { body, ttl: plan.ttl, round_trip });
        }
    }
}
