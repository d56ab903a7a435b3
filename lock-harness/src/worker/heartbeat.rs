//! Records when this worker's bodies could not have been stopped, or its leases renewed.

use std::rc::Rc;
use std::time::Duration;

use super::context::Context;
use crate::clock::Time;
use crate::history::{Event, Lag, Stall};
use crate::run_queue::RunQueue;

const BEAT: Duration = Duration::from_millis(10);
const SHORTEST_STALL: Duration = Duration::from_millis(40);

pub(super) async fn run(context: Rc<Context>) {
    let worker = context.orders.worker;
    let (mut from, mut own, mut watchdog) = (Time::now(), RunQueue::of("/proc/thread-self"), None);
    loop {
        tokio::time::sleep(BEAT).await;
        let (to, starved) = (Time::now(), own.waited());
        if to - from >= SHORTEST_STALL {
            context.journal.record(&Event::Stall(Stall { worker, from, to, starved }));
        }
        watchdog = watchdog.or_else(|| RunQueue::named("lock-watchdog"));
        let mut waited = watchdog.as_mut().map_or(Duration::ZERO, RunQueue::waited);
        // This thread renews nothing, but a long wait makes a body start late on its lease.
        if starved >= SHORTEST_STALL {
            waited = waited.max(starved);
        }
        if let Some(lag) = Lag::if_notable(Some(worker), to, waited) {
            context.journal.record(&Event::Lag(lag));
        }
        from = to;
    }
}
