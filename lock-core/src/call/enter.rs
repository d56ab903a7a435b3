//! The way into a lock: check the request, re-enter what enclosing calls hold, acquire the rest.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::acquire::Acquire;
use super::manager_state::{ManagerState, Settings};
use super::ownership::Ownership;
use super::reentry::{self, Frame};
use super::section::{OnLost, Section};
use super::span::CallSpan;
use crate::backend::Mode;
use crate::error::LockError;
use crate::lease::LeaseOptions;
use crate::meters::{Ending, Meters};
use crate::time::Tick;

pub(crate) type Keys = SmallVec<[String; 1]>;

/// Everything that a caller asked for.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) manager: Arc<ManagerState>,
    /// Sorted and distinct.
    pub(crate) keys: Keys,
    pub(crate) options: LeaseOptions,
    pub(crate) wait: Option<Duration>,
    pub(crate) on_lost: OnLost,
    pub(crate) function: &'static str,
    pub(crate) label: Option<Arc<str>>,
}

impl Call {
    pub(crate) fn new(manager: Arc<ManagerState>, keys: Keys) -> Self {
        let Settings { ttl, max_hold, trace_keys, .. } = manager.settings;
        Self {
            options: LeaseOptions {
                max_hold: max_hold.into(),
                ..LeaseOptions::new(ttl, trace_keys)
            },
            manager,
            keys,
            wait: None,
            on_lost: OnLost::Cancel,
            function: "",
            label: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        self.options.check(&self.keys, self.label.as_deref(), &self.manager.backend.capabilities)
    }

    /// Takes the keys for a body, which nested calls may re-enter.
    pub(crate) async fn enter<K>(mut self) -> Result<Section<K>, LockError> {
        let mut frame = Frame::default();
        let (fence, span) = self.take(&mut frame, true).await?;
        Ok(Section::new(frame, fence, self.on_lost, span))
    }

    /// Takes the keys for a guard. There is no ownership when there are no keys.
    pub(crate) async fn own(&mut self) -> Result<(Option<Ownership>, u64, CallSpan), LockError> {
        let mut frame = Frame::default();
        let (fence, span) = self.take(&mut frame, false).await?;
        Ok((frame.own, fence, span))
    }

    /// Waits until each key has been free, and takes none.
    pub(crate) async fn observe(&mut self) -> Result<(), LockError> {
        (self.options.mode, self.options.min_hold) = (Mode::Observer, Duration::ZERO.into());
        self.check()?;
        let describe = |error| self.options.describe(error);
        for key in &self.keys {
            reentry::reenter(&self.manager, key, Mode::Observer).map_err(describe)?;
        }
        self.acquire(self.manager.backend.now()).observe(&self.keys).await.map_err(describe)
    }

    /// Puts the call's keys in `frame`, and gives the fencing token of a single key.
    async fn take(
        &mut self,
        frame: &mut Frame,
        reentrant: bool,
    ) -> Result<(u64, CallSpan), LockError> {
        self.check().inspect_err(|_| Meters::of(self.options.name).ended(Ending::Invalid))?;
        let mut keys = std::mem::take(&mut self.keys);
        let single = keys.len() == 1;
        let backend = &*self.manager.backend;
        let acquire = self.acquire(backend.now());
        let shown = self.manager.settings.trace_keys.then_some(keys.as_slice());
        let mut span = CallSpan::open(&self.options, shown, backend.clock, acquire.began);

        let mut fence = Ok(0);
        if reentrant && acquire.nested {
            fence = Box::pin(reenter(&acquire, &mut keys, frame)).await;
        }
        if fence.is_ok() && !keys.is_empty() {
            fence = acquire.take(&mut keys).await.map(|acquired| {
                frame.own = Some(acquired.ownership);
                acquired.fence
            });
        }
        if fence.is_ok()
            && let Some(loss) = frame.reentered().find_map(|outer| outer.hold.loss(backend.now()))
        {
            // `run` would call its closure next, and that is already part of the body.
            fence = Err(loss.into_error(false));
        }
        match &fence {
            Ok(fence) => {
                span.granted(single.then_some(*fence), frame.own.as_ref().map(|own| &*own.hold))
            }
            Err(error) => span.finish(Ending::of(error)),
        }
        Ok((fence.map_err(|error| self.options.describe(error))?, span))
    }

    fn acquire(&self, began: Tick) -> Acquire<'_> {
        let usual_wait = if self.options.min_hold.get().is_zero() {
            self.manager.settings.wait
        } else {
            Duration::ZERO
        };
        Acquire {
            manager: &self.manager,
            options: &self.options,
            function: self.function,
            label: &self.label,
            began,
            deadline: began + self.wait.unwrap_or(usual_wait),
            nested: reentry::enclosing_holds(&self.manager).is_some(),
        }
    }
}

/// Moves the keys that enclosing calls hold from `keys` to `frame`, and gives the last one's fencing token.
async fn reenter(call: &Acquire<'_>, keys: &mut Keys, frame: &mut Frame) -> Result<u64, LockError> {
    let mut reentries = Vec::new();
    for key in std::mem::take(keys) {
        match reentry::reenter(call.manager, &key, call.options.mode)? {
            Some(reentry) => reentries.push(reentry),
            None => keys.push(key),
        }
    }
    let mut fence = 0;
    for mut reentry in reentries {
        tokio::select! {
            biased;
            // Unconstrained, or a spent task budget would look like a taken turn.
            () = tokio::task::coop::unconstrained(reentry.take_turn()) => {}
            () = call.manager.backend.clock.sleep_until(call.deadline) => {
                return Err(LockError::busy(reentry.key()));
            }
        }
        fence = reentry.fence();
        frame.add(reentry);
    }
    Ok(fence)
}
