//! The conformance suite, unchanged.

use lock_core::backend::Capabilities;
use lock_testkit::PgBouncer;
use lock_testkit::conformance::Fixture;

use crate::setup::{connect, database, server};

fn clients_of(url: String) -> Fixture {
    Fixture::connecting(move || connect(url.clone()))
        .offering(Capabilities::FULL)
        .waking_waiters(true)
}

async fn pooled() -> Fixture {
    let pooler = PgBouncer::start(server().await).await.unwrap();
    clients_of(database().await.url_via(pooler.address())).keeping(pooler)
}

mod direct {
    lock_testkit::conformance!(super::clients_of(super::server().await.url()));
}

mod through_pgbouncer {
    lock_testkit::conformance!(super::pooled().await);
}
