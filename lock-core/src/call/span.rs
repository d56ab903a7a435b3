//! The tracing span of one locked call.

use std::time::Duration;

use tracing::Span;
use tracing::field::Empty;

use crate::lease::LeaseOptions;
use crate::time::{Clock, Tick};

/// Empty, and nearly free, when no subscriber wants the span.
pub(crate) struct CallSpan(Option<Box<Live>>);

struct Live {
    span: Span,
    clock: Clock,
    began: Tick,
    granted: Option<Tick>,
    outcome: &'static str,
}

impl CallSpan {
    pub(crate) fn none() -> Self {
        Self(None)
    }

    /// `keys` is `None` unless the manager was told to show them.
    pub(crate) fn open(
        options: &LeaseOptions,
        keys: Option<&[String]>,
        clock: Clock,
        began: Tick,
    ) -> Self {
        let span = tracing::info_span!(
            "lock",
            lock = options.name,
            mode = %options.mode,
            key = Empty,
            fence = Empty,
            wait_ms = Empty,
            hold_ms = Empty,
            outcome = Empty,
        );
        if span.is_disabled() {
            return Self(None);
        }
        match keys {
            Some([key]) => span.record("key", tracing::field::debug(key)),
            Some(keys) => span.record("key", tracing::field::debug(keys)),
            None => &span,
        };
        Self(Some(Box::new(Live { span, clock, began, granted: None, outcome: "cancelled" })))
    }

    /// `fence` is `None` for a call with several keys.
    pub(crate) fn granted(&mut self, fence: Option<u64>) {
        if let Some(live) = &mut self.0 {
            live.granted = Some(live.clock.now());
            live.span.record("fence", fence);
        }
    }

    pub(crate) fn if_dropped(&mut self, outcome: &'static str) {
        if let Some(live) = &mut self.0 {
            live.outcome = outcome;
        }
    }

    pub(crate) fn finish(&mut self, outcome: &'static str) {
        self.if_dropped(outcome);
        self.0 = None;
    }

    pub(crate) fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.0.as_ref().map(|live| live.span.enter());
        work()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let millis = |duration: Duration| duration.as_micros() as f64 / 1000.0;
        let now = self.clock.now();
        self.span.record("wait_ms", millis(self.granted.unwrap_or(now) - self.began));
        self.span.record("hold_ms", self.granted.map(|granted| millis(now - granted)));
        self.span
            .record("outcome", if std::thread::panicking() { "panicked" } else { self.outcome });
    }
}
