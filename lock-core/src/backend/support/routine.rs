//! A background check that calls keep fresh, and that costs nothing while there are none.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::batcher::{BatchLimits, Batcher};
use super::per_runtime::PerRuntime;
use crate::time::uptime;

/// How long past its period a result stays fresh, so that a steady caller never waits for the next.
const SLACK: Duration = Duration::from_millis(500);

const ONE_AT_A_TIME: BatchLimits = BatchLimits::new(usize::MAX, 1);

/// When it was asked for, and the check, which says whether it got an answer.
type Request = (u64, BoxFuture<'static, bool>);

/// Runs a check once in each period while it is asked to, and once for all who ask together.
pub struct Routine {
    period: Duration,
    times: Arc<Times>,
    runners: PerRuntime<Batcher<Request, ()>>,
}

/// In microseconds of [`uptime`].
struct Times {
    began: AtomicU64,
    ended: AtomicU64,
    fresh_until: AtomicU64,
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}

impl Routine {
    /// A routine whose first run is due in one period.
    pub fn new(period: Duration) -> Self {
        let now = uptime();
        let times = Times {
            began: micros(now).into(),
            ended: 0.into(),
            fresh_until: micros(now + period + SLACK).into(),
        };
        Self { period, times: Arc::new(times), runners: PerRuntime::default() }
    }

    /// Starts `check` in the background if a period has passed. Says whether the last result is
    /// still fresh; if it is not, [`run`](Self::run) waits for the next.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn keep_up(&self, check: impl FnOnce() -> BoxFuture<'static, bool>) -> bool {
        let (now, began) = (micros(uptime()), self.times.began.load(Relaxed));
        if now >= began + micros(self.period)
            && self.times.began.compare_exchange(began, now, Relaxed, Relaxed).is_ok()
        {
            tokio::spawn(self.run(check()));
        }
        now < self.times.fresh_until.load(Relaxed)
    }

    /// Waits for the run that is under way, or else runs `check`.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    ///
    /// # Cancel safety
    /// A check that has begun runs to its end.
    pub fn run(&self, check: BoxFuture<'static, bool>) -> impl Future<Output = ()> + use<> {
        let done = self.runners.get(|| self.runner()).call((micros(uptime()), check));
        async { drop(done.await) }
    }

    fn runner(&self) -> Batcher<Request, ()> {
        let (times, lasts) = (Arc::clone(&self.times), self.period + SLACK);
        Batcher::spawn(ONE_AT_A_TIME, move |requests: Vec<Request>| {
            let (times, answers) = (Arc::clone(&times), vec![(); requests.len()]);
            let ended = times.ended.load(Relaxed);
            let unanswered = requests.into_iter().find(|(asked, _)| *asked >= ended);
            async move {
                if let Some((_, check)) = unanswered {
                    let began = uptime();
                    times.began.store(micros(began), Relaxed);
                    // An answer is as old as its question. A failure is not worth waiting for again.
                    let as_of = if check.await { began } else { uptime() };
                    times.fresh_until.fetch_max(micros(as_of + lasts), Relaxed);
                    times.ended.store(micros(uptime()), Relaxed);
                }
                answers
            }
        })
    }
}

impl fmt::Debug for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routine").field("period", &self.period).finish_non_exhaustive()
    }
}
