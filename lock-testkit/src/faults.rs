//! The ways in which a [`MemoryBackend`](crate::MemoryBackend) can be made to misbehave.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lock_core::BackendError;
use tokio::sync::watch;

/// One of a backend's three calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Taking a lock, or keeping a place in its queue.
    Acquire,
    /// Renewing a lease.
    Renew,
    /// Releasing a lock, or leaving its queue.
    Release,
}

/// How a call misbehaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It fails at once and has no effect.
    Fail,
    /// It waits until the fault is lifted.
    Hang,
    /// It takes this long, and has its effect half-way.
    Lag(Duration),
    /// It has its effect, and then fails.
    LoseReply,
}

#[derive(Debug, Default)]
pub(crate) struct Faults {
    by_call: watch::Sender<[Option<Fault>; 3]>,
    /// Spares a store that was never told to misbehave from reading the channel.
    ever_set: AtomicBool,
}

impl Faults {
    pub(crate) fn set(&self, call: Call, fault: Option<Fault>) {
        self.ever_set.store(true, Ordering::SeqCst);
        self.by_call.send_modify(|faults| faults[call as usize] = fault);
    }

    pub(crate) fn set_all(&self, fault: Option<Fault>) {
        for call in [Call::Acquire, Call::Renew, Call::Release] {
            self.set(call, fault);
        }
    }

    pub(crate) async fn around<T>(
        &self,
        call: Call,
        apply: impl FnOnce() -> T,
    ) -> Result<T, BackendError> {
        if call == Call::Acquire {
            // Without this, a loop of locked calls would never yield to other tasks.
            tokio::task::coop::consume_budget().await;
        }
        if !self.ever_set.load(Ordering::SeqCst) || self.by_call.borrow()[call as usize].is_none() {
            return Ok(apply());
        }
        Box::pin(self.misbehave(call, apply)).await
    }

    async fn misbehave<T>(&self, call: Call, apply: impl FnOnce() -> T) -> Result<T, BackendError> {
        let mut faults = self.by_call.subscribe();
        let lifted = faults.wait_for(|faults| faults[call as usize] != Some(Fault::Hang)).await;
        match lifted.ok().and_then(|faults| faults[call as usize]) {
            None | Some(Fault::Hang) => Ok(apply()),
            Some(Fault::Fail) => Err(BackendError::refused("the memory backend was told to fail")),
            Some(Fault::LoseReply) => {
                apply();
                Err(BackendError::new("the memory backend was told to lose its reply"))
            }
            Some(Fault::Lag(lag)) => {
                tokio::time::sleep(lag / 2).await;
                let answer = apply();
                tokio::time::sleep(lag / 2).await;
                Ok(answer)
            }
        }
    }
}
