//! The backend against real clusters: the installed etcd, or the one in `LOCK_TEST_ETCD_BIN`.

mod connecting;
#[path = "../../../lock-testkit/tests/scenarios/crowds.rs"]
mod crowds;
mod data_loss;
mod distance;
mod failover;
mod interop;
mod limits;
mod model;
mod setup;
mod stalls;

#[path = "../../../lock-testkit/tests/scenarios"]
mod scenarios {
    mod distance;
    mod stalls;
    pub(crate) mod steps;
}

mod conformance {
    use std::time::Duration;

    use lock_core::backend::Capabilities;
    use lock_testkit::conformance::Fixture;

    use crate::setup::{connect, shared};

    lock_testkit::conformance!({
        let url = shared().await.url();
        Fixture::connecting(move || connect(url.clone()))
            .offering(Capabilities::SERVER)
            .waking_waiters(true)
            .regaining_places(false)
            .expiring_late_by(Duration::from_millis(2500))
    });
}
