//! The backend on real files, from real processes.

mod files;
mod processes;
mod setup;

mod conformance {
    use lock_core::backend::Capabilities;
    use lock_testkit::conformance::Fixture;

    use crate::setup::{Place, connect};

    lock_testkit::conformance!({
        let place = Place::new();
        let path = place.path.clone();
        Fixture::connecting(move || connect(path.clone()))
            .offering(Capabilities::FULL)
            .waking_waiters(true)
            .keeping(place)
    });
}
