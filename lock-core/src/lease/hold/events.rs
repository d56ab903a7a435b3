//! What is logged about a hold. Each event is in the span of its call, whichever thread sees it.

use std::sync::Arc;
use std::time::Duration;

use tracing::{Span, dispatcher, field};

use super::Hold;
use crate::backend::BackendError;
use crate::error::LossReason;
use crate::meters::Meters;
use crate::time::Tick;

impl Hold {
    pub(crate) fn log_in(&self, span: &Arc<Span>) {
        self.state.lock().span = Arc::downgrade(span);
    }

    pub(crate) fn report_loss(&self, reason: LossReason, index: usize) {
        let (fence, error) = {
            let state = self.state.lock();
            (state.grants[index].fence, state.last_failure.clone().map(field::display))
        };
        self.in_span(
            || tracing::error!(lock = self.options.name, fence, %reason, error, "lock lost"),
        );
        Meters::of(self.options.name).lost();
    }

    pub(crate) fn report_failure(&self, error: &BackendError) {
        let lock = self.options.name;
        self.in_span(
            || tracing::warn!(lock, %error, "lock renewal failed; retrying while the lease lasts"),
        );
    }

    /// Warns once of a hold that has no limit of its own, and has lasted `long`.
    pub(crate) fn report_if_long(&self, long: Duration, now: Tick) {
        let mut state = self.state.lock();
        let held = state.started().map_or(Duration::ZERO, |started| now - started);
        let is_limited = now + self.options.max_hold.get() != Tick::NEVER;
        let is_exempt = is_limited || self.options.is_term || state.end.is_some();
        if held < long || is_exempt || std::mem::replace(&mut state.reported_long, true) {
            return;
        }
        let (lock, fence, held_s) = (self.options.name, state.grants[0].fence, held.as_secs());
        drop(state);
        self.in_span(|| tracing::warn!(lock, fence, held_s, "lock held for a long time"));
    }

    fn in_span(&self, log: impl Fn()) {
        let span = self.state.lock().span.upgrade();
        // The call's subscriber may be its own thread's alone.
        let logged = span.and_then(|span| {
            span.with_subscriber(|(_, own)| dispatcher::with_default(own, || span.in_scope(&log)))
        });
        logged.unwrap_or_else(log);
    }
}
