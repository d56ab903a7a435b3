//! Takes all the keys of a call, or none.
//!
//! A call waits for a key only while it holds none that sorts after it, so calls cannot deadlock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join_all;

use crate::backend::{BackendError, Claimant, OwnerToken};
use crate::bid::{Attempt, Bid, Win};
use crate::clock::Tick;
use crate::engine::Engine;
use crate::error::LockError;
use crate::hold::Hold;
use crate::meters::Meters;
use crate::tenancy::Tenancy;
use crate::terms::Terms;
use crate::timing;

/// One call's effort to take its keys.
pub(crate) struct Gathering<'a> {
    pub(crate) engine: &'a Arc<Engine>,
    pub(crate) terms: &'a Terms,
    pub(crate) function: &'static str,
    pub(crate) label: &'a Option<Arc<str>>,
    pub(crate) began: Tick,
    pub(crate) deadline: Tick,
    pub(crate) nested: bool,
}

/// The keys of a call, ready for use.
pub(crate) struct Gathered {
    pub(crate) tenancy: Tenancy,
    /// The token of the last key.
    pub(crate) fence: u64,
    pub(crate) at: Tick,
}

/// Counts a call in progress, for shutdown.
struct Admitted<'a>(&'a Engine);

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        self.0.watchdog.calls().leave();
    }
}

impl<'a> Gathering<'a> {
    /// `keys` are sorted, distinct and not empty. A single key is moved out.
    pub(crate) async fn take(&self, keys: &mut [String]) -> Result<Gathered, LockError> {
        let _admitted = self.admit(&keys[0])?;
        let gathered = match keys {
            [key] => self.take_one(std::mem::take(key)).await,
            keys => Box::pin(self.take_many(keys)).await,
        };
        match &gathered {
            Ok(gathered) => Meters::of(self.terms.name).granted(gathered.at - self.began),
            Err(error) if error.is_busy() => Meters::of(self.terms.name).busy(),
            Err(_) => {}
        }
        gathered
    }

    /// Waits until each key has been seen free, and takes none.
    pub(crate) async fn observe(&self, keys: &[String]) -> Result<(), LockError> {
        let Some(first) = keys.first() else { return Ok(()) };
        let _admitted = self.admit(first)?;
        let watches = keys.iter().map(|key| async {
            self.bid(key.clone(), self.deadline).win(self.began).await.map(drop)
        });
        join_all(watches).await.into_iter().collect()
    }

    fn admit(&self, key: &str) -> Result<Admitted<'a>, LockError> {
        let watchdog = &self.engine.watchdog;
        watchdog.runtime().map_err(|error| LockError::backend(key, error))?;
        watchdog.calls().enter();
        let admitted = Admitted(self.engine);
        if watchdog.calls().is_closed() && !self.nested {
            return Err(LockError::shutting_down(key));
        }
        Ok(admitted)
    }

    async fn take_one(&self, key: String) -> Result<Gathered, LockError> {
        let mut bid = self.bid(key, self.deadline);
        let win = bid.win(self.began).await?;
        let tenancy = self.keep(None, bid, &win);
        self.start(&tenancy, win.arrived, win.sent)?;
        Ok(Gathered { tenancy, fence: win.fence, at: win.arrived })
    }

    async fn take_many(&self, keys: &[String]) -> Result<Gathered, LockError> {
        let store = self.engine.store();
        loop {
            let mut tenancy = None;
            let mut taken = self.take_in_order(keys, &mut tenancy).await;
            let Some(mut tenancy) = tenancy else {
                return Err(taken.err().unwrap_or_else(|| lapsed("")));
            };
            if taken.is_ok() && !self.terms.renew {
                // A fixed lease counts from here, not from when the first key was won.
                if let Err(error) = self.engine.watchdog.top_up(&tenancy.hold).await {
                    taken = Err(LockError::backend(&keys[0], error));
                }
            }
            let now = store.now();
            let error = match taken.map(|fence| self.start(&tenancy, now, now).map(|()| fence)) {
                Ok(Ok(fence)) => return Ok(Gathered { tenancy, fence, at: now }),
                // An early key was lost during the wait for a later one. Nothing has run yet.
                Ok(Err(_)) if now < self.deadline => None,
                Ok(Err(error)) | Err(error) => Some(error),
            };
            tenancy.release(now).await;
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
        kept: &mut Option<Tenancy>,
    ) -> Result<u64, LockError> {
        let store = self.engine.store();
        // Two callers who will not wait could each take a key out of order and both give up.
        let growth = if self.deadline > self.began { 2 } else { 1 };
        let mut window = if growth > 1 { keys.len() } else { 1 };
        let mut fence = 0;
        while !keys.is_empty() {
            let tried = &keys[..window.min(keys.len())];
            let deadline = if tried.len() == 1 { self.deadline } else { Tick::LONG_AGO };
            let mut bids: Vec<Bid<'_>> =
                tried.iter().map(|key| self.bid(key.clone(), deadline)).collect();
            let now = store.now();
            let wins = self.attend(kept, join_all(bids.iter_mut().map(|bid| bid.win(now)))).await;

            let won = wins.iter().take_while(|win| win.is_ok()).count();
            for (bid, win) in bids.drain(..won).zip(wins.iter().flatten()) {
                let tenancy = self.keep(kept.take(), bid, win);
                self.engine.watchdog.watch(&kept.insert(tenancy).hold, win.sent);
                fence = win.fence;
            }
            self.attend(kept, join_all(bids.iter_mut().map(|bid| bid.withdraw(store.patience))))
                .await;
            let fatal = |error: &LockError| tried.len() == 1 || !error.is_busy();
            if let Some(error) = wins.into_iter().filter_map(Result::err).find(fatal) {
                return Err(error);
            }
            window = if won == tried.len() { won * growth } else { 1 };
            keys = &keys[won..];
        }
        Ok(fence)
    }

    /// Has the keys won so far renewed only while `work` is polled, so that a call which nobody
    /// polls does not keep them for ever.
    async fn attend<T>(&self, kept: &Option<Tenancy>, work: impl Future<Output = T>) -> T {
        let store = self.engine.store();
        let mut work = pin!(work);
        poll_fn(|context| {
            if let Some(tenancy) = kept {
                tenancy.hold.attend_until(store.now() + store.patience + timing::PLACE);
            }
            work.as_mut().poll(context)
        })
        .await
    }

    fn bid(&self, key: String, deadline: Tick) -> Bid<'a> {
        let claimant = Claimant {
            key: key.into(),
            owner: OwnerToken::random(),
            mode: self.terms.mode,
            function: self.function,
            label: self.label.clone(),
        };
        let attempt = Attempt {
            watchdog: &self.engine.watchdog,
            terms: self.terms,
            deadline,
            wait_ends: self.deadline,
            nested: self.nested,
        };
        Bid::new(attempt, claimant)
    }

    fn keep(&self, tenancy: Option<Tenancy>, bid: Bid<'_>, win: &Win) -> Tenancy {
        let clock = self.engine.store().clock;
        let (grant, renew_at) = (bid.into_grant(win), win.renew_at(self.terms.ttl.get(), clock));
        match tenancy {
            Some(tenancy) => {
                tenancy.hold.add(grant, renew_at);
                tenancy
            }
            None => {
                let hold =
                    Hold::new(*self.terms, clock, self.engine.store().origin(), grant, renew_at);
                Tenancy::new(Arc::clone(self.engine), hold)
            }
        }
    }

    fn start(&self, tenancy: &Tenancy, now: Tick, as_of: Tick) -> Result<(), LockError> {
        tenancy.hold.start(now).map_err(|loss| lapsed(&loss.claimant.key))?;
        self.engine.watchdog.watch(&tenancy.hold, as_of);
        Ok(())
    }
}

fn lapsed(key: &str) -> LockError {
    LockError::backend(key, BackendError::new("the lease ended before the body could start"))
}
