//! What lies between a client and the store: delay, loss, reordering and partitions.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Handoff, Notices, Release, Renewal, async_trait,
};
use lock_core::{BackendError, LockBackend};
use tokio::time::{Instant, sleep};

use super::store::{World, label};
use crate::probe::ms;

/// What a prompt message may take beyond its distance, in milliseconds.
const JITTER: u64 = 10;

/// One client's connection.
#[derive(Clone)]
pub(super) struct Link(Arc<LinkState>);

struct LinkState {
    notices: Notices,
    one_way: Duration,
    crashed: AtomicBool,
    cut_until: Mutex<Instant>,
}

impl Link {
    pub(super) fn new(round_trip: Duration) -> Self {
        let cut_until = Mutex::new(Instant::now());
        Self(Arc::new(LinkState {
            notices: Notices::new(),
            one_way: round_trip / 2,
            crashed: false.into(),
            cut_until,
        }))
    }

    pub(super) fn crash(&self) {
        self.0.crashed.store(true, Relaxed);
    }

    pub(super) fn has_crashed(&self) -> bool {
        self.0.crashed.load(Relaxed)
    }

    pub(super) fn cut_for(&self, duration: Duration) {
        *self.0.cut_until.lock().unwrap() = Instant::now() + duration;
    }

    pub(super) fn doubt_leases(&self) {
        self.0.notices.doubt_leases();
    }

    fn is_cut(&self) -> bool {
        Instant::now() < *self.0.cut_until.lock().unwrap()
    }

    /// Delivers a notice never, once or twice, and sometimes long after its place has lapsed.
    pub(super) fn notify(&self, world: &World, handoff: Handoff, in_full: bool) {
        world.ledger().count("hand-offs");
        let mut dice = world.dice(handoff.ticket);
        for _ in 0..[0, 1, 1, 1, 2][dice.usize(..5)] {
            let longest = [3, 3, 20, 9000][dice.usize(..4)];
            let (delay, link) = (self.0.one_way + ms(dice.u64(..longest)), self.clone());
            tokio::spawn(async move {
                sleep(delay).await;
                match in_full {
                    true => link.0.notices.hand_off_in_full(handoff),
                    false => link.0.notices.hand_off(handoff),
                }
            });
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Prompt,
    Unavailable,
    RequestLost,
    /// It may arrive after its caller gave up, and after later requests.
    RequestLate,
    /// The caller hears of a broken connection at once, and the request arrives later.
    RequestOrphaned,
    ReplyLost,
    ReplyLate,
    ReplyBroken,
}

const FAULTS: [Fate; 7] = [
    Fate::Unavailable,
    Fate::RequestLost,
    Fate::RequestLate,
    Fate::RequestOrphaned,
    Fate::ReplyLost,
    Fate::ReplyLate,
    Fate::ReplyBroken,
];

#[derive(Clone)]
pub(super) struct Remote {
    pub(super) world: Arc<World>,
    pub(super) link: Link,
    /// Without a queue, the client polls.
    pub(super) queues: bool,
}

impl Remote {
    /// The longest that a request takes if it meets no fault.
    pub(super) fn slowest_round_trip(&self) -> Duration {
        2 * (self.link.0.one_way + ms(JITTER + 1))
    }

    async fn send<T: Send + 'static>(
        &self,
        call: &'static str,
        claim: &Claim,
        serve: fn(&Self, &Claim) -> T,
    ) -> Result<T, BackendError> {
        let label = label(&claim.caller());
        if self.link.has_crashed() {
            // A spawned body outlives its client, and loses its lock.
            self.world.ledger().faults.entry(label).or_default().push(Instant::now());
            return pending().await;
        }
        let mut dice = self.world.dice((call, &label, claim.key()));
        let fate = match dice.u8(..100) < self.world.storm() {
            _ if self.link.is_cut() => Fate::RequestLost,
            true => FAULTS[dice.usize(..FAULTS.len())],
            false => Fate::Prompt,
        };
        self.world.ledger().count("requests");
        if fate != Fate::Prompt {
            self.world.ledger().count("faulty requests");
            self.world.ledger().faults.entry(label.clone()).or_default().push(Instant::now());
        }
        if fate != Fate::Prompt || !self.queues {
            self.world.ledger().disturb(label);
        }
        let mut delay =
            |late| self.link.0.one_way + ms(dice.u64(..if late { 5000 } else { JITTER }));
        let there = delay(matches!(fate, Fate::RequestLate | Fate::RequestOrphaned));
        let back = delay(fate == Fate::ReplyLate);
        match fate {
            Fate::Unavailable => return Err(BackendError::unavailable("connection refused")),
            Fate::RequestLost => return pending().await,
            _ => {}
        }

        let (remote, claim) = (self.clone(), claim.clone());
        let served = tokio::spawn(async move {
            sleep(there).await;
            serve(&remote, &claim)
        });
        let broken = || Err(BackendError::new("connection reset"));
        if fate == Fate::RequestOrphaned {
            return broken();
        }
        let answer = served.await.unwrap();
        sleep(back).await;
        match fate {
            Fate::ReplyLost => pending().await,
            Fate::ReplyBroken => broken(),
            _ => Ok(answer),
        }
    }
}

#[async_trait]
impl LockBackend for Remote {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        self.send("acquire", claim, |remote, claim| remote.world.acquire(claim, &remote.link)).await
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.send("renew", claim, |remote, claim| {
            remote.world.apply(claim.key(), |state, step| state.renew(claim, step))
        })
        .await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.send("release", claim, |remote, claim| {
            remote.world.apply(claim.key(), |state, step| state.release(claim, step))
        })
        .await
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::FULL;
        capabilities.queue = self.queues;
        capabilities.virtual_time = true;
        capabilities
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.link.0.notices.clone())
    }
}
