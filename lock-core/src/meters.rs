//! Metrics, labelled by a lock's name and never by its key. Without the feature they compile away.

use std::time::Duration;

use crate::error::LockError;

/// How a call ended.
#[derive(Clone, Copy)]
pub(crate) enum Ending {
    Ok,
    Busy,
    Backend,
    Lost,
    Invalid,
    Deadlock,
    ShuttingDown,
    Cancelled,
    Panicked,
    Dropped,
}

/// In the order of `Ending`.
const ENDINGS: [&str; 10] = [
    "ok",
    "busy",
    "backend",
    "lost",
    "invalid",
    "deadlock",
    "shutting_down",
    "cancelled",
    "panicked",
    "dropped",
];

impl Ending {
    pub(crate) fn of(error: &LockError) -> Self {
        match error {
            LockError::Busy { .. } => Self::Busy,
            LockError::Backend { .. } => Self::Backend,
            LockError::Lost { .. } => Self::Lost,
            LockError::Invalid { .. } | LockError::NoManager => Self::Invalid,
            LockError::Deadlock { .. } => Self::Deadlock,
            LockError::ShuttingDown { .. } => Self::ShuttingDown,
        }
    }

    pub(crate) fn word(self) -> &'static str {
        ENDINGS[self as usize]
    }
}

#[derive(Clone, Copy)]
enum Meter {
    Wait,
    Hold,
    Holders,
    Waiters,
    Busy,
    Lost,
    RenewalFailures,
}

#[derive(Clone, Copy)]
pub(crate) struct Meters(sink::Series);

/// Counts as a waiter until dropped.
pub(crate) struct Waiting(Meters);

impl Meters {
    pub(crate) fn of(name: &'static str) -> Self {
        Self(sink::Series::of(name))
    }

    pub(crate) fn granted(self, waited: Duration) {
        self.0.record(Meter::Wait, waited);
        self.0.shift(Meter::Holders, 1.0);
    }

    pub(crate) fn released(self, held: Duration) {
        self.0.record(Meter::Hold, held);
        self.0.shift(Meter::Holders, -1.0);
    }

    pub(crate) fn waiting(self) -> Waiting {
        self.0.shift(Meter::Waiters, 1.0);
        Waiting(self)
    }

    pub(crate) fn ended(self, ending: Ending) {
        self.0.count_call(ending);
    }

    pub(crate) fn busy(self) {
        self.0.count(Meter::Busy);
    }

    pub(crate) fn lost(self) {
        self.0.count(Meter::Lost);
    }

    pub(crate) fn renewal_failed(self) {
        self.0.count(Meter::RenewalFailures);
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.0.shift(Meter::Waiters, -1.0);
    }
}

#[cfg(feature = "metrics")]
mod sink {
    use std::cell::{Cell, RefCell};
    use std::collections::BTreeMap;
    use std::time::Duration;

    use metrics::{Key, Label, Level, Metadata, with_recorder};
    use rustc_hash::FxHashMap;

    use super::{ENDINGS, Ending, Meter};
    use parking_lot::Mutex;

    /// In the order of `Meter`.
    const NAMES: [&str; 7] = [
        "lock_wait_seconds",
        "lock_hold_seconds",
        "lock_holders",
        "lock_waiters",
        "lock_busy_total",
        "lock_lost_total",
        "lock_renewal_failures_total",
    ];

    static METADATA: Metadata<'static> = Metadata::new("lock_core", Level::INFO, None);

    /// The keys of one lock name. They are built once, since the `metrics` macros would allocate
    /// on every call even with no recorder. Names are `'static`, so there are few.
    #[derive(Clone, Copy)]
    pub(super) struct Series(&'static Keys);

    struct Keys {
        meters: [Key; NAMES.len()],
        calls: [Key; ENDINGS.len()],
    }

    impl Series {
        /// One call asks several times in a row.
        #[inline]
        pub(super) fn of(name: &'static str) -> Self {
            thread_local!(static LAST: Cell<Option<(&str, Series)>> = const { Cell::new(None) });

            match LAST.get() {
                Some((last, series)) if std::ptr::eq(last, name) => series,
                _ => {
                    let series = Self::find(name);
                    LAST.set(Some((name, series)));
                    series
                }
            }
        }

        fn find(name: &'static str) -> Self {
            static ALL: Mutex<BTreeMap<&'static str, Series>> = Mutex::new(BTreeMap::new());
            thread_local!(static SEEN: RefCell<FxHashMap<(usize, usize), Series>> = RefCell::default());

            let lock = || Label::from_static_parts("lock", name);
            let calls = |outcome| vec![lock(), Label::from_static_parts("outcome", outcome)];
            let build = || Keys {
                meters: NAMES.map(|meter| Key::from_parts(meter, vec![lock()])),
                calls: ENDINGS.map(|outcome| Key::from_parts("lock_calls_total", calls(outcome))),
            };
            let shared =
                || *ALL.lock().entry(name).or_insert_with(|| Self(Box::leak(Box::new(build()))));
            let address = (name.as_ptr().addr(), name.len());
            SEEN.try_with(|seen| *seen.borrow_mut().entry(address).or_insert_with(shared))
                .unwrap_or_else(|_| shared())
        }

        pub(super) fn record(self, meter: Meter, duration: Duration) {
            with_recorder(|recorder| {
                recorder.register_histogram(&self.0.meters[meter as usize], &METADATA)
            })
            .record(duration);
        }

        pub(super) fn shift(self, meter: Meter, by: f64) {
            with_recorder(|recorder| {
                recorder.register_gauge(&self.0.meters[meter as usize], &METADATA)
            })
            .increment(by);
        }

        pub(super) fn count(self, meter: Meter) {
            increment(&self.0.meters[meter as usize]);
        }

        pub(super) fn count_call(self, ending: Ending) {
            increment(&self.0.calls[ending as usize]);
        }
    }

    fn increment(counter: &Key) {
        with_recorder(|recorder| recorder.register_counter(counter, &METADATA)).increment(1);
    }
}

#[cfg(not(feature = "metrics"))]
mod sink {
    use std::time::Duration;

    use super::{Ending, Meter};

    #[derive(Clone, Copy)]
    pub(super) struct Series;

    impl Series {
        pub(super) fn of(_name: &'static str) -> Self {
            Self
        }

        pub(super) fn record(self, _meter: Meter, _duration: Duration) {}

        pub(super) fn shift(self, _meter: Meter, _by: f64) {}

        pub(super) fn count(self, _meter: Meter) {}

        pub(super) fn count_call(self, _ending: Ending) {}
    }
}
