//! A store of journals on virtual time, with faults drawn from a seed, and a backend on it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use lock_core::backend::{
    Acquisition, BatchLimits, Capabilities, Claim, Notices, Release, Renewal, async_trait,
};
use lock_core::{BackendError, LockBackend, LockInfo};
use lock_sql::records::journal::{Append, Appends, Fold, JournalStore, Journaled, spent};
use lock_sql::records::{Outcomes, Records};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub(crate) struct Store {
    pub(crate) state: Mutex<State>,
    began: Instant,
}

pub(crate) struct State {
    pub(crate) journals: HashMap<String, Vec<u8>>,
    /// How many of a hundred requests fail, and as many replies.
    pub(crate) storm: u8,
    pub(crate) tally: HashMap<&'static str, usize>,
    random: Rng,
}

impl Store {
    pub(crate) fn new(seed: u64, storm: u8) -> Arc<Self> {
        let (journals, tally, random) = (HashMap::new(), HashMap::new(), Rng::with_seed(seed));
        Arc::new(Self {
            state: State { journals, storm, tally, random }.into(),
            began: Instant::now(),
        })
    }

    fn now(&self) -> Duration {
        Duration::from_secs(1_800_000_000) + self.began.elapsed()
    }

    pub(crate) fn sweep(&self) {
        let now = self.now().as_micros() as u64;
        // No statement takes this long, so each is timed after the floor.
        let floor = now - 1_000_000;
        self.state.lock().journals.retain(|_, journal| spent(journal, now, floor).is_none());
    }

    fn count(&self, event: &'static str) {
        *self.state.lock().tally.entry(event).or_default() += 1;
    }

    /// Mostly short, and at times long enough for others to do much meanwhile.
    async fn delay(&self) {
        let millis = {
            let random = &mut self.state.lock().random;
            let most = if random.u8(..20) == 0 { 300 } else { 10 };
            random.u64(..most)
        };
        sleep(Duration::from_millis(millis)).await;
    }

    async fn travel(&self, loss: &'static str) -> Result<(), BackendError> {
        self.delay().await;
        let is_lost = {
            let state = &mut *self.state.lock();
            state.random.u8(..100) < state.storm
        };
        if is_lost {
            self.count(loss);
            return Err(BackendError::new(loss));
        }
        Ok(())
    }

    fn replace_start(&self, key: &str, through: &[u8], new: &[u8]) -> bool {
        let journal = self.journal(key);
        let Some(at) = journal.windows(through.len()).position(|it| it == through) else {
            return false;
        };
        let shorter = [new, &journal[at + through.len()..]].concat();
        self.state.lock().journals.insert(key.to_owned(), shorter).is_some()
    }

    fn journal(&self, key: &str) -> Vec<u8> {
        self.state.lock().journals.get(key).cloned().unwrap_or_default()
    }
}

impl JournalStore for Store {
    const LIMITS: BatchLimits = BatchLimits::new(8, 2);

    async fn append(&self, appends: Appends<'_>) -> Outcomes<Vec<u8>> {
        let entries: Vec<_> = appends.entries().collect();
        self.travel("lost request").await?;
        // A statement is timed as it begins, and may then wait for its rows.
        let stamp =
            humantime::format_rfc3339_micros(SystemTime::UNIX_EPOCH + self.now()).to_string();
        let stamp = stamp.replace('T', " ").replace('Z', "");
        self.delay().await;
        for Append { key, cut, entry } in &entries {
            self.replace_start(key, cut, &[]).then(|| self.count("cut"));
            let journals = &mut self.state.lock().journals;
            journals
                .entry((*key).to_owned())
                .or_default()
                .extend([stamp.as_bytes(), entry].concat());
        }
        self.delay().await;
        let journals: Vec<_> = entries.iter().map(|it| self.journal(it.key)).collect();
        for (Append { entry, .. }, journal) in entries.iter().zip(&journals) {
            if !journal.windows(entry.len()).any(|it| it == entry) {
                self.count("answer folded away");
            }
        }
        self.travel("lost reply").await?;
        Ok(journals.into_iter().map(Ok).collect())
    }

    async fn read(&self, keys: &[Arc<str>]) -> Result<(Vec<Vec<u8>>, u64), BackendError> {
        self.travel("lost request").await?;
        let answer =
            (keys.iter().map(|key| self.journal(key)).collect(), self.now().as_micros() as u64);
        self.travel("lost reply").await.map(|()| answer)
    }

    async fn fold(&self, folds: &[Fold]) -> Result<(), BackendError> {
        self.travel("lost request").await?;
        for Fold { key, through, entry, .. } in folds {
            self.count(if self.replace_start(key, through, entry) { "fold" } else { "stale fold" });
        }
        Ok(())
    }

    fn floor(&self) -> u64 {
        0
    }

    fn trusts_handoffs(&self) -> bool {
        true
    }
}

/// One process's backend.
pub(crate) struct Backend(Records<Journaled<Store>>, Notices);

impl Backend {
    pub(crate) fn new(store: &Arc<Store>) -> Self {
        let notices = Notices::new();
        Self(Records::new(Arc::new(Journaled::new(Arc::clone(store))), &notices), notices)
    }
}

#[async_trait]
impl LockBackend for Backend {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        self.0.acquire(claim).await
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.0.renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.0.release(claim).await
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        self.0.inspect(key).await
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::FULL;
        capabilities.virtual_time = true;
        capabilities
    }

    fn notices(&self) -> Option<Notices> {
        Some(self.1.clone())
    }
}
