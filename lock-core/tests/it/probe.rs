//! A memory store that records its calls, and can drop or delay single ones.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Handoff, Notices, Release, Renewal, async_trait,
};
use lock_core::{BackendError, LockBackend, LockError, LockManager, LossReason};
use lock_testkit::{Call, MemoryBackend};
use tokio::time::{sleep, timeout};

/// How long a test on real time waits for something that must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Polls `future` for `duration`, and requires that it does not finish.
pub(crate) async fn stays_pending(future: Pin<&mut impl Future>, duration: Duration) {
    assert!(timeout(duration, future).await.is_err(), "finished within {duration:?}");
}

/// The reason of a `Lost`, and whether the body finished.
#[track_caller]
pub(crate) fn lost<T>(result: Result<T, LockError>) -> (LossReason, bool) {
    match result.err() {
        Some(LockError::Lost { reason, finished, .. }) => (reason, finished),
        other => panic!("expected Lost, got {other:?}"),
    }
}

pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// What happens to one request on its way to the store.
#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    /// It never arrives, and there is no answer.
    Vanishes,
    /// It arrives this much later, even if its caller has gone, and there is no answer.
    Straggles(Duration),
    /// Its effect is immediate and its answer takes this long.
    AnswersAfter(Duration),
    Panics,
}

#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) store: MemoryBackend,
    pub(crate) notices: Notices,
    record: Arc<Mutex<Record>>,
    after_call: Arc<dyn Fn(Call) + Send + Sync>,
}

#[derive(Default)]
struct Record {
    calls: Vec<Call>,
    mishaps: Vec<(Call, Mishap)>,
    /// `None` unless a test asks for them, since a long lease would take millions.
    patrols: Option<usize>,
    last_place: Option<(Claim, u64)>,
}

impl Probe {
    pub(crate) fn over(store: MemoryBackend) -> Self {
        let notices = store.notices().unwrap();
        Self { store, notices, record: Arc::default(), after_call: Arc::new(|_| {}) }
    }

    /// A probe on virtual time, and a manager that uses it.
    pub(crate) fn start() -> (Self, LockManager) {
        let probe = Self::over(MemoryBackend::virtual_time());
        (probe.clone(), LockManager::new(probe))
    }

    /// Like `start`, but the manager gets only the notices that the test posts.
    pub(crate) fn start_deaf() -> (Self, LockManager) {
        let probe = Self { notices: Notices::new(), ..Self::over(MemoryBackend::virtual_time()) };
        (probe.clone(), LockManager::new(probe))
    }

    pub(crate) fn after_call(self, hook: impl Fn(Call) + Send + Sync + 'static) -> Self {
        Self { after_call: Arc::new(hook), ..self }
    }

    pub(crate) fn next(&self, call: Call, mishap: Mishap) {
        self.record.lock().unwrap().mishaps.push((call, mishap));
    }

    pub(crate) fn patrolled(self) -> Self {
        self.record.lock().unwrap().patrols = Some(0);
        self
    }

    pub(crate) fn patrols(&self) -> usize {
        self.record.lock().unwrap().patrols.unwrap_or(0)
    }

    pub(crate) fn count(&self, call: Call) -> usize {
        self.record.lock().unwrap().calls.iter().filter(|&&seen| seen == call).count()
    }

    /// The notice for the latest place in a queue, whose turn must have come.
    pub(crate) async fn handoff(&self) -> Handoff {
        let (claim, ticket) = self.record.lock().unwrap().last_place.clone().unwrap();
        let fence = self.store.inspect(claim.key()).await.unwrap().holders[0].fence.unwrap();
        Handoff { owner: claim.owner(), ticket, fence }
    }

    async fn carry<T: Send + 'static>(
        &self,
        call: Call,
        claim: &Claim,
        request: impl FnOnce(MemoryBackend, Claim) -> Pin<Box<dyn Future<Output = T> + Send>>,
    ) -> T {
        let request = request(self.store.clone(), claim.clone());
        let mishap = {
            let Record { calls, mishaps, .. } = &mut *self.record.lock().unwrap();
            calls.push(call);
            mishaps.iter().position(|(of, _)| *of == call).map(|index| mishaps.remove(index).1)
        };
        match mishap {
            None => {
                let answer = request.await;
                (self.after_call)(call);
                return answer;
            }
            Some(Mishap::AnswersAfter(delay)) => {
                let answer = request.await;
                sleep(delay).await;
                return answer;
            }
            Some(Mishap::Straggles(delay)) => drop(tokio::spawn(async move {
                sleep(delay).await;
                request.await
            })),
            Some(Mishap::Vanishes) => {}
            Some(Mishap::Panics) => panic!("the backend was told to panic"),
        }
        std::future::pending().await
    }
}

#[async_trait]
impl LockBackend for Probe {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let answer = self
            .carry(Call::Acquire, claim, |to, claim| {
                Box::pin(async move { to.acquire(&claim).await })
            })
            .await?;
        if let Acquisition::Queued { ticket, .. } = answer {
            self.record.lock().unwrap().last_place = Some((claim.clone(), ticket));
        }
        Ok(answer)
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.carry(Call::Renew, claim, |to, claim| Box::pin(async move { to.renew(&claim).await }))
            .await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.carry(Call::Release, claim, |to, claim| {
            Box::pin(async move { to.release(&claim).await })
        })
        .await
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.store.capabilities();
        capabilities.inspection = false;
        capabilities.patrol = self.record.lock().unwrap().patrols.is_some();
        capabilities
    }

    async fn patrol(&self) {
        *self.record.lock().unwrap().patrols.get_or_insert(0) += 1;
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.notices.clone())
    }
}
