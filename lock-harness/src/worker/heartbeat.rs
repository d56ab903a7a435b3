//! Records when this worker's bodies could not have been stopped, and why.

use std::rc::Rc;
use std::time::Duration;

use super::context::Context;
use crate::clock::Time;
use crate::history::{Event, Stall};

const BEAT: Duration = Duration::from_millis(10);
const SHORTEST_STALL: Duration = Duration::from_millis(40);

pub(super) async fn run(context: Rc<Context>) {
    let (mut from, mut before) = (Time::now(), time_without_a_core());
    loop {
        tokio::time::sleep(BEAT).await;
        let (to, after) = (Time::now(), time_without_a_core());
        if to - from >= SHORTEST_STALL {
            let starved = after.saturating_sub(before);
            let stall = Stall { worker: context.orders.worker, from, to, starved };
            context.journal.record(&Event::Stall(stall));
        }
        (from, before) = (to, after);
    }
}

/// This thread's total time on a run queue. Zero where the kernel does not say, so that
/// starvation excuses nothing there.
fn time_without_a_core() -> Duration {
    let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_nanos(text.split(' ').nth(1).and_then(|field| field.parse().ok()).unwrap_or(0))
}
