//! The `metrics` feature.

use std::collections::BTreeMap;
use std::pin::pin;

use lock_testkit::{Call, Fault};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::time::{sleep, timeout};

use crate::probe::{Probe, ms, secs, stays_pending};

/// Sums snapshots, since taking one resets the recorder.
#[derive(Default)]
struct Totals(BTreeMap<String, f64>);

impl Totals {
    fn read<const N: usize>(&mut self, recorder: &DebuggingRecorder, names: [&str; N]) -> [f64; N] {
        for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
            let labels: Vec<_> =
                key.key().labels().map(|label| (label.key(), label.value())).collect();
            let name = match labels[..] {
                [("lock", "order:{id}")] => key.key().name(),
                [("lock", "order:{id}"), ("outcome", outcome)]
                    if key.key().name() == "lock_calls_total" =>
                {
                    outcome
                }
                _ => panic!("{labels:?}"),
            };
            *self.0.entry(name.to_owned()).or_default() += match value {
                DebugValue::Counter(count) => count as f64,
                DebugValue::Gauge(level) => level.0,
                DebugValue::Histogram(samples) => samples.iter().map(|sample| sample.0).sum(),
            };
        }
        names.map(|name| self.0[name])
    }
}

#[tokio::test(start_paused = true)]
async fn meters_are_labelled_by_name_and_gauges_return_to_zero() {
    const GAUGES: [&str; 2] = ["lock_holders", "lock_waiters"];
    let (recorder, mut totals) = (DebuggingRecorder::new(), Totals::default());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (probe, locks) = Probe::start();
    let order = || locks.lock("order:7").name("order:{id}");

    let guard = order().acquire().await.unwrap();
    let mut waiter = pin!(order().run(|_| order().run(|_| sleep(secs(3)))));
    stays_pending(waiter.as_mut(), secs(2)).await;
    assert!(order().try_acquire().await.unwrap().is_none());
    assert_eq!(totals.read(&recorder, GAUGES), [1.0, 1.0]);
    drop(guard);
    waiter.await.unwrap().unwrap();
    assert_eq!(totals.read(&recorder, ["lock_wait_seconds", "lock_hold_seconds"]), [2.0, 5.0]);

    let rival = probe.store.hold("order:7").await;
    let both = || locks.lock_all(["order:1", "order:7"]).name("order:{id}");
    assert!(timeout(ms(5), both().acquire()).await.is_err());
    assert!(both().wait(ms(5)).acquire().await.unwrap_err().is_busy());
    drop(rival);
    assert!(timeout(ms(5), both().run(|_| sleep(secs(1)))).await.is_err());
    probe.store.inject(Call::Renew, Fault::Fail);
    assert!(order().run(|_| sleep(secs(60))).await.unwrap_err().is_lost());

    assert_eq!(totals.read(&recorder, GAUGES), [0.0, 0.0]);
    let counts = ["lock_busy_total", "lock_lost_total", "lock_renewal_failures_total"];
    assert_eq!(totals.read(&recorder, counts), [2.0, 1.0, probe.count(Call::Renew) as f64]);

    probe.store.fail();
    order().acquire().await.unwrap_err();
    order().ttl(ms(1)).acquire().await.unwrap_err();
    let outcomes = ["ok", "dropped", "busy", "cancelled", "lost", "backend", "invalid"];
    assert_eq!(totals.read(&recorder, outcomes), [2.0, 1.0, 2.0, 2.0, 1.0, 1.0, 1.0]);
}

#[tokio::test]
async fn a_call_with_no_keys_ends_ok_through_each_interface() {
    let (recorder, mut totals) = (DebuggingRecorder::new(), Totals::default());
    let _recording = metrics::set_default_local_recorder(&recorder);
    let locks = lock_testkit::MemoryBackend::new().manager();
    let nothing = || locks.lock_all([""; 0]).name("order:{id}");
    nothing().run(|_| async {}).await.unwrap();
    nothing().run_blocking(|_| ()).unwrap();
    nothing().acquire().await.unwrap().release().await.unwrap();
    nothing().acquire().await.unwrap().release_blocking().unwrap();
    assert_eq!(totals.read(&recorder, ["ok"]), [4.0]);
}
