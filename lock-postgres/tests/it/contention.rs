//! Races between clients.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::backend::{Acquisition, Claim, Release, Renewal};
use lock_core::{LockBackend, LockManager, Mode};
use lock_testkit::{PostgresDatabase, Proxy};
use tokio_postgres::Client;

use crate::setup::*;

/// With the sequence ahead of the clock, only its own steps keep tokens rising.
async fn outrun_the_clock(client: &Client) {
    client.batch_execute("SELECT setval('lock_leases_tokens', 1::int8 << 52)").await.unwrap();
}

async fn managers(database: &PostgresDatabase, count: usize) -> Vec<LockManager> {
    join_all((0..count).map(async |_| LockManager::new(connect(database.url()).await))).await
}

#[tokio::test]
async fn a_stalled_statement_does_not_grant_an_old_token() {
    let (database, prompt, client) = fresh().await;
    outrun_the_clock(&client).await;
    let stall = "SELECT pg_advisory_lock(1);
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
        CREATE TRIGGER stall BEFORE INSERT ON lock_leases FOR EACH ROW
        WHEN (current_setting('application_name') = 'slow') EXECUTE FUNCTION stall()";
    client.batch_execute(stall).await.unwrap();
    let slow = connect(format!("{}?application_name=slow", database.url())).await;

    let overtake = async {
        let stalled =
            "pg_stat_activity WHERE application_name = 'slow' AND wait_event = 'advisory'";
        eventually("it stalls", async || count(&client, stalled).await == 1).await;
        let holder = claim("k");
        let fence = grant(&prompt, &holder).await;
        prompt.release(&holder).await.unwrap();
        client.batch_execute("SELECT pg_advisory_unlock(1)").await.unwrap();
        fence
    };
    let late = claim("k");
    let (later, earlier) = tokio::join!(grant(&slow, &late), overtake);
    assert!(later > earlier, "{later} was granted after {earlier}");
    assert_eq!(prompt.inspect("k").await.unwrap().holders[0].fence, Some(later));
}

#[tokio::test]
async fn clients_exclude_each_other_at_every_isolation_level() {
    for level in ["read committed", "repeatable read", "serializable"] {
        let (database, backend, client) = fresh().await;
        outrun_the_clock(&client).await;
        set_default(&database, &format!("default_transaction_isolation = '{level}'")).await;
        contend(&managers(&database, 4).await, 3).await;
        assert_eq!(count(&client, LEASES).await, 0);
        // The hand-offs' tokens came from the sequence too.
        let [holder, waiter] = ["k"; 2].map(claim);
        grant(&backend, &holder).await;
        enqueue(&backend, &waiter).await;
        backend.release(&holder).await.unwrap();
        let handed = grant(&backend, &waiter).await;
        backend.release(&waiter).await.unwrap();
        assert!(grant(&backend, &claim("k")).await > handed);
    }
}

#[tokio::test]
async fn batches_over_the_same_keys_never_deadlock_or_grant_twice() {
    let (database, _, client) = fresh().await;
    // Slow inserts make the batches overlap.
    let dawdle = "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM pg_sleep(0.001); RETURN NEW; END';
        CREATE TRIGGER dawdle BEFORE INSERT ON lock_leases FOR EACH ROW EXECUTE FUNCTION dawdle()";
    client.batch_execute(dawdle).await.unwrap();
    let backends = join_all((0..4).map(|_| connect(database.url()))).await;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..4 {
        let mut calls: Vec<_> =
            (0..240).map(|n| (&backends[n % 4], claim(&(n / 4).to_string()))).collect();
        random.shuffle(&mut calls);
        let answers = join_all(calls.iter().map(|(backend, claim)| backend.acquire(claim))).await;
        let grants = answers.into_iter().filter(|one| *one.as_ref().unwrap() != Acquisition::Busy);
        assert_eq!(grants.count(), 60);
        let answers = join_all(calls.iter().map(|(backend, claim)| backend.release(claim))).await;
        let freed = answers.into_iter().filter(|one| *one.as_ref().unwrap() == Release::Released);
        assert_eq!(freed.count(), 60);
    }
}

#[tokio::test]
async fn a_distant_client_is_not_starved_by_near_ones() {
    let (database, near, _) = fresh().await;
    let proxy = Proxy::start(server().await.address()).unwrap();
    let distant = connect(database.url_via(proxy.address())).await;
    proxy.delay(Duration::from_millis(20));
    let reader = || Claim::new("k", Mode::Shared, LONG);
    grant(&near, &reader()).await;

    let finished = Cell::new(false);
    let churn = async {
        for _ in (0..100_000).take_while(|_| !finished.get()) {
            let passing = reader();
            grant(&near, &passing).await;
            near.release(&passing).await.unwrap();
        }
    };
    let visit = async {
        let visitor = reader();
        grant(&distant, &visitor).await;
        assert_eq!(distant.renew(&visitor).await.unwrap(), Renewal::Renewed);
        assert_eq!(distant.release(&visitor).await.unwrap(), Release::Released);
        finished.set(true);
    };
    tokio::join!(churn, visit);
}

#[tokio::test]
async fn a_client_that_goes_silent_during_its_turn_holds_nothing_for_long() {
    let (_, backend, client) = fresh().await;
    let [holder, waiter] = ["k"; 2].map(claim);
    grant(&backend, &holder).await;
    let take_turn = "SELECT lock_leases_reserve('{k}', '{7}', '{500000}');
        CREATE TABLE turn AS SELECT revision, turn_until FROM lock_leases WHERE key = 'k'";
    client.batch_execute(take_turn).await.unwrap();
    assert_eq!(count(&client, "turn WHERE revision = 7").await, 1, "the turn was not taken");
    enqueue(&backend, &waiter).await;
    let over = "turn WHERE turn_until <= date_part('epoch', clock_timestamp()) * 1000000";
    assert_eq!(count(&client, over).await, 1, "the waiter wrote during another's turn");
    assert_eq!(backend.release(&holder).await.unwrap(), Release::Released);
    grant(&backend, &waiter).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_who_renew_at_once_beside_rivals_each_get_their_time() {
    let rounds = 30 * crate::scenarios::steps::scale() as u32;
    let pooler = lock_testkit::PgBouncer::start(server().await).await.unwrap();
    for address in [server().await.address(), pooler.address()] {
        let database = database().await;
        let backends = join_all((0..4).map(|_| connect(database.url_via(address)))).await;
        let reader = async |n: usize| {
            let (backend, key) = (&backends[n % 4], (n / 3).to_string());
            let claim = Claim::new(&key, Mode::Shared, LONG);
            let fence = grant(backend, &claim).await;
            for round in 2..rounds {
                assert!(is_busy(backend, &key).await);
                let renewal = backend.renew(&claim.with_ttl(LONG * round)).await;
                assert_eq!(renewal.unwrap(), Renewal::Renewed);
                let holders = backend.inspect(&key).await.unwrap().holders;
                let own = holders.iter().find(|holder| holder.fence == Some(fence)).unwrap();
                assert!(own.time_left > Some(LONG * (round - 1)), "a renewal had no effect");
            }
        };
        join_all((0..24).map(reader)).await;
    }
}
