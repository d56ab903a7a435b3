//! Takes all the keys of a call, or none.
//!
//! A call waits for a key only while it holds none that sorts after it, so calls cannot deadlock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join_all;

use super::acquire_key::AcquireKey;
use super::manager_state::ManagerState;
use super::next_step::{WaitLimits, Win};
use super::ownership::Ownership;
use crate::backend::{BackendError, Claimant, Purpose, gathering};
use crate::error::LockError;
use crate::lease::Hold;
use crate::lease::LeaseOptions;
use crate::meters::Meters;
use crate::sync::Entered;
use crate::time::Tick;
use crate::time::rules;

/// One call's effort to take its keys.
#[derive(Clone, Copy)]
pub(crate) struct Acquire<'a> {
    pub(crate) manager: &'a Arc<ManagerState>,
    pub(crate) options: &'a LeaseOptions,
    pub(crate) function: &'static str,
    pub(crate) label: &'a Option<Arc<str>>,
    pub(crate) began: Tick,
    pub(crate) deadline: Tick,
    pub(crate) nested: bool,
}

/// The keys of a call, ready for use.
pub(crate) struct Acquired {
    pub(crate) ownership: Ownership,
    /// The fencing token of the last key.
    pub(crate) fence: u64,
    pub(crate) at: Tick,
}

impl<'a> Acquire<'a> {
    /// `keys` are sorted, distinct and not empty. A single key is moved out.
    pub(crate) async fn take(&self, keys: &mut [String]) -> Result<Acquired, LockError> {
        let entered = self.admit(&keys[0])?;
        let acquired = match keys {
            [key] => self.take_one(std::mem::take(key), entered).await,
            keys => Box::pin(self.take_many(keys)).await,
        };
        self.metered(acquired)
    }

    pub(super) fn metered(
        &self,
        acquired: Result<Acquired, LockError>,
    ) -> Result<Acquired, LockError> {
        match &acquired {
            Ok(acquired) => Meters::of(self.options.name).granted(acquired.at - self.began),
            Err(error) if error.is_busy() => Meters::of(self.options.name).busy(),
            Err(_) => {}
        }
        acquired
    }

    /// Waits until each key has been seen free, and takes none.
    pub(crate) async fn observe(&self, keys: &[String]) -> Result<(), LockError> {
        let Some(first) = keys.first() else { return Ok(()) };
        let _entered = self.admit(first)?;
        let watches = keys.iter().map(|key| async {
            self.one_key(key.clone(), self.deadline, None).win(self.began).await.map(drop)
        });
        join_all(watches).await.into_iter().collect()
    }

    /// Counts the call for shutdown, unless that has begun.
    pub(super) fn admit(&self, key: &str) -> Result<Entered, LockError> {
        self.manager.watchdog.admit(self.began).map_err(|error| LockError::backend(key, error))?;
        let entered = self.manager.calls.enter();
        if self.manager.calls.is_closed() && !self.nested {
            return Err(LockError::shutting_down(key));
        }
        Ok(entered)
    }

    async fn take_one(&self, key: String, entered: Entered) -> Result<Acquired, LockError> {
        let mut attempt = self.one_key(key, self.deadline, None);
        let win = attempt.win(self.began).await?;
        let ownership = self.keep_first(attempt, &win, entered);
        self.start(&ownership, win.arrived, win.sent)?;
        Ok(Acquired { ownership, fence: win.fence, at: win.arrived })
    }

    async fn take_many(&self, keys: &[String]) -> Result<Acquired, LockError> {
        let backend = &*self.manager.backend;
        loop {
            let mut ownership = None;
            let mut taken = self.take_in_order(keys, &mut ownership).await;
            let Some(mut ownership) = ownership else {
                return Err(taken.err().unwrap_or_else(|| lapsed("")));
            };
            if taken.is_ok() && !self.options.renew {
                // A fixed lease counts from here, not from when the first key was won.
                if let Err(error) = self.manager.watchdog.top_up(&ownership.hold).await {
                    taken = Err(LockError::backend(&keys[0], error));
                }
            }
            let now = backend.now();
            let error = match taken.map(|fence| self.start(&ownership, now, now).map(|()| fence)) {
                Ok(Ok(fence)) => return Ok(Acquired { ownership, fence, at: now }),
                // An early key was lost during the wait for a later one. Nothing has run yet.
                Ok(Err(_)) if now < self.deadline => None,
                Ok(Err(error)) | Err(error) => Some(error),
            };
            ownership.release(now).await;
            if let Some(error) = error {
                return Err(error);
            }
        }
    }

    /// Tries a window of keys at once, and keeps those before the first that is taken. That one
    /// is then waited for alone, and the window doubles again from there.
    async fn take_in_order(
        &self,
        mut keys: &[String],
        kept: &mut Option<Ownership>,
    ) -> Result<u64, LockError> {
        let backend = &*self.manager.backend;
        // Two callers who will not wait could each take a key out of order and both give up. If
        // they want the same keys, the first settles it.
        let waits = self.deadline > self.began;
        let (mut window, mut deadline) = (if waits { keys.len() } else { 1 }, self.deadline);
        let (total, mut fence) = (keys.len(), 0);
        let note = waits.then(|| {
            Arc::new(Purpose::Gathering(gathering::note(self.function, &keys[total - 1])))
        });
        while !keys.is_empty() {
            let tried = &keys[..window.min(keys.len())];
            let until = if tried.len() == 1 { deadline } else { Tick::LONG_AGO };
            let mut attempts: Vec<AcquireKey<'_>> =
                tried.iter().map(|key| self.one_key(key.clone(), until, note.clone())).collect();
            let now = backend.now();
            let wins = self
                .attend(kept, join_all(attempts.iter_mut().map(|attempt| attempt.win(now))))
                .await;

            let won = wins.iter().take_while(|win| win.is_ok()).count();
            for (attempt, win) in attempts.drain(..won).zip(wins.iter().flatten()) {
                let ownership = self.keep(kept.take(), attempt, win);
                self.manager.watchdog.watch(&kept.insert(ownership).hold, win.sent);
                fence = win.fence;
            }
            self.attend(
                kept,
                join_all(attempts.iter_mut().map(|attempt| attempt.withdraw(backend.patience))),
            )
            .await;
            let fatal = |error: &LockError| tried.len() == 1 || !error.is_busy();
            if let Some(error) = wins.into_iter().filter_map(Result::err).find(fatal) {
                return Err(error);
            }
            window = match won == tried.len() {
                true if !waits && keys.len() == total => keys.len(),
                true => won * 2,
                false => 1,
            };
            if !waits {
                let (round, now) = (backend.now() - now, backend.now());
                deadline =
                    if won < tried.len() { now + rules::let_rival_withdraw(round) } else { now };
            }
            keys = &keys[won..];
        }
        Ok(fence)
    }

    /// Has the keys won so far renewed only while `work` is polled, so that a call which nobody
    /// polls does not keep them for ever.
    pub(super) async fn attend<T>(
        &self,
        kept: &Option<Ownership>,
        work: impl Future<Output = T>,
    ) -> T {
        let backend = &*self.manager.backend;
        let mut work = pin!(work);
        poll_fn(|context| {
            if let Some(ownership) = kept {
                ownership
                    .hold
                    .attend_until(backend.now() + rules::unattended_for(backend.patience));
            }
            work.as_mut().poll(context)
        })
        .await
    }

    pub(super) fn one_key(
        &self,
        key: String,
        deadline: Tick,
        purpose: Option<Arc<Purpose>>,
    ) -> AcquireKey<'a> {
        let claimant = Claimant::new(key, self.options.mode, self.function, self.label.clone());
        let limits = WaitLimits { deadline, wait_ends: self.deadline };
        AcquireKey::new(
            self.manager,
            self.options,
            limits,
            self.nested,
            claimant.with_purpose(purpose),
        )
    }

    fn keep_first(&self, attempt: AcquireKey<'_>, win: &Win, entered: Entered) -> Ownership {
        let backend = &self.manager.backend;
        let (grant, renew_at) = attempt.into_grant(win);
        let hold =
            Hold::new(*self.options, backend.clock, backend.origin(), grant, renew_at, entered);
        Ownership::new(Arc::clone(self.manager), hold)
    }

    pub(super) fn keep(
        &self,
        kept: Option<Ownership>,
        attempt: AcquireKey<'_>,
        win: &Win,
    ) -> Ownership {
        let Some(ownership) = kept else {
            return self.keep_first(attempt, win, self.manager.calls.enter());
        };
        let (grant, renew_at) = attempt.into_grant(win);
        ownership.hold.add(grant, renew_at);
        ownership
    }

    pub(super) fn start(
        &self,
        ownership: &Ownership,
        now: Tick,
        as_of: Tick,
    ) -> Result<(), LockError> {
        ownership.hold.start(now).map_err(|loss| lapsed(&loss.claimant.key))?;
        self.manager.watchdog.watch(&ownership.hold, as_of);
        Ok(())
    }
}

fn lapsed(key: &str) -> LockError {
    LockError::backend(key, BackendError::new("the lease ended before the body could start"))
}
