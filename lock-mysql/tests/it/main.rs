//! The backend against real servers: MariaDB, or the one in `LOCK_TEST_MYSQL_SERVER`.

mod connecting;
#[path = "../../../lock-testkit/tests/scenarios/crowds.rs"]
mod crowds;
mod distance;
mod failover;
mod rows;
mod setup;
mod stalls;
mod transactions;

#[path = "../../../lock-testkit/tests/scenarios"]
mod scenarios {
    mod distance;
    mod places;
    mod stalls;
    pub(crate) mod steps;
}

mod conformance {
    use lock_core::backend::Capabilities;
    use lock_testkit::conformance::Fixture;

    use crate::setup::{connect, server};

    lock_testkit::conformance!({
        let url = server().await.url();
        Fixture::connecting(move || connect(url.clone()))
            .offering(Capabilities::FULL)
            .waking_waiters(true)
    });
}
