//! The tracing span of one locked call, and the count of how it ended.

use std::sync::Arc;
use std::time::Duration;

use tracing::Span;
use tracing::field::Empty;

use crate::lease::{Hold, LeaseOptions};
use crate::meters::{Ending, Meters};
use crate::time::{Clock, Tick};

pub(crate) struct CallSpan {
    /// `None` once the call has been counted.
    meters: Option<Meters>,
    if_dropped: Ending,
    /// `None`, and nearly free, when no subscriber wants the span.
    live: Option<Box<Live>>,
}

struct Live {
    span: Arc<Span>,
    clock: Clock,
    began: Tick,
    granted: Option<Tick>,
}

impl CallSpan {
    pub(crate) fn none() -> Self {
        Self { meters: None, if_dropped: Ending::Cancelled, live: None }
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
        let live = (!span.is_disabled()).then(|| {
            match keys {
                Some([key]) => span.record("key", tracing::field::debug(key)),
                Some(keys) => span.record("key", tracing::field::debug(keys)),
                None => &span,
            };
            Box::new(Live { span: Arc::new(span), clock, began, granted: None })
        });
        Self { meters: Some(Meters::of(options.name)), if_dropped: Ending::Cancelled, live }
    }

    /// `fence` is `None` for a call with several keys, and `own` for one that only re-enters.
    pub(crate) fn granted(&mut self, fence: Option<u64>, own: Option<&Hold>) {
        if let Some(live) = &mut self.live {
            live.granted = Some(live.clock.now());
            live.span.record("fence", fence);
            own.inspect(|hold| hold.log_in(&live.span));
        }
    }

    pub(crate) fn if_dropped(&mut self, ending: Ending) {
        self.if_dropped = ending;
    }

    pub(crate) fn finish(&mut self, ending: Ending) {
        self.meters.take().inspect(|meters| meters.ended(ending));
        let Some(live) = self.live.take() else { return };
        let millis = |duration: Duration| duration.as_micros() as f64 / 1000.0;
        let now = live.clock.now();
        live.span.record("wait_ms", millis(live.granted.unwrap_or(now) - live.began));
        live.span.record("hold_ms", live.granted.map(|granted| millis(now - granted)));
        live.span.record("outcome", ending.word());
    }

    pub(crate) fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.live.as_ref().map(|live| live.span.enter());
        work()
    }
}

impl Drop for CallSpan {
    fn drop(&mut self) {
        if self.meters.is_some() {
            self.finish(if std::thread::panicking() { Ending::Panicked } else { self.if_dropped });
        }
    }
}
