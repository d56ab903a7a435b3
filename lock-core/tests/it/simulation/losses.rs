//! Whether faults explain a lost lease.

use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::probe::ms;

/// A body's end by a loss that none of its options asked for.
#[derive(Debug)]
pub(super) struct Loss {
    pub(super) body: Range<Instant>,
    pub(super) ttl: Duration,
    pub(super) round_trip: Duration,
}

impl Loss {
    /// Whether the store was in reach for most of the last lease. `faults` are the times at which
    /// the call sent a request that met one, in order.
    pub(super) fn is_needless(&self, faults: &[Instant]) -> bool {
        // Each counts for as long as an answer is worth waiting for, whatever the manager did.
        let cost = (self.ttl / 4).clamp(ms(100), ms(2500));
        let lease = self.ttl.min(self.body.end - self.body.start);
        let (mut hindered, mut reached) = (self.round_trip, self.body.end - lease);
        for &sent in faults {
            let end = (sent + cost).min(self.body.end);
            hindered += end.saturating_duration_since(sent.max(reached));
            reached = reached.max(end);
        }
        hindered < lease / 2
    }
}

#[test]
fn a_lease_must_outlast_one_faulty_request_but_not_two() {
    let began = Instant::now();
    let loss = Loss { body: began..began + ms(5000), ttl: ms(1000), round_trip: ms(150) };
    for (faults, needless) in [
        (&[][..], true),
        (&[4400], true),
        (&[1000, 2000, 4400], true),
        (&[4400, 4410], true),
        (&[4400, 4660], false),
    ] {
        let times: Vec<_> = faults.iter().map(|&at| began + ms(at)).collect();
        assert_eq!(loss.is_needless(&times), needless, "{faults:?}");
    }
}
