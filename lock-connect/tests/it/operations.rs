//! What an operator sees and does.

use std::time::Duration;

use lock_connect::{connect, connect_lazy};
use lock_core::backend::Guarantee;
use lock_core::{HolderState, LockGuard, LockManager, LossReason};
use lock_testkit::{
    PgBouncer, PostgresServer, RedisCluster, RedisReplicaPair, RedisServer, eventually,
};
use tokio::time::timeout;

/// No renewal falls due during a test, so whatever a holder hears, it was told.
const LONG: Duration = Duration::from_hours(1);

/// Gives `case` two clients of each store.
async fn on_each_store(case: impl AsyncFn(LockManager, LockManager)) {
    let servers =
        tokio::try_join!(RedisServer::start(), RedisCluster::start(), PostgresServer::start());
    let (redis, cluster, postgres) = servers.unwrap();
    let pooler = PgBouncer::start(&postgres).await.unwrap();
    let (more, _kept) = crate::setup::other_stores().await;
    let urls = ["local://".to_owned(), redis.url(), cluster.url(), postgres.url(), pooler.url()];
    for url in urls.into_iter().chain(more) {
        let client = async || LockManager::builder(connect(&url).await.unwrap()).ttl(LONG).build();
        let (holders, operator) = (client().await, client().await);
        case(holders.clone(), operator).await;
        holders.shutdown().await;
    }
}

async fn loss(guard: &LockGuard) -> LossReason {
    timeout(Duration::from_secs(20), guard.lost()).await.expect("the holder was not told")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forced_release_reaches_the_holder_without_a_renewal() {
    on_each_store(async |holders, operator| {
        let keys = || (0..6).map(|n| format!("forced:{n}"));
        let mut guards = Vec::new();
        for (n, key) in keys().enumerate() {
            guards.push(holders.lock(key).renew(n != 1).acquire().await.unwrap());
        }
        assert_eq!(operator.force_release_now("forced:0").await.unwrap(), 1);
        assert_eq!(loss(&guards[0]).await, LossReason::Gone);
        assert!(guards[1..].iter().all(LockGuard::is_held));

        // More at once than the marker names.
        for key in keys().skip(1) {
            assert_eq!(operator.force_release(&key).await.unwrap(), 1);
        }
        for guard in &guards[1..] {
            assert_eq!(loss(guard).await, LossReason::Revoked);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_release_by_token_spares_every_other_holder() {
    on_each_store(async |holders, operator| {
        let reader = async || holders.lock("read").shared().acquire().await.unwrap();
        let readers = [reader().await, reader().await, reader().await];
        let states = async || {
            let holders = operator.inspect("read").await.unwrap().holders;
            holders.iter().map(|holder| holder.state).collect::<Vec<_>>()
        };
        for wrong in [0, 1, u64::MAX] {
            assert!(!operator.force_release_holder_now("read", wrong).await.unwrap());
        }
        assert!(operator.force_release_holder("read", readers[1].fence()).await.unwrap());
        assert_eq!(loss(&readers[1]).await, LossReason::Revoked);
        assert_eq!(
            states().await,
            [HolderState::Active, HolderState::Revoked, HolderState::Active]
        );
        for reader in &readers[..2] {
            assert!(operator.force_release_holder_now("read", reader.fence()).await.unwrap());
        }
        assert!(!operator.force_release_holder_now("read", readers[0].fence()).await.unwrap());
        assert_eq!(states().await, [HolderState::Active]);
        assert!(operator.force_release_holder("read", readers[2].fence()).await.unwrap());
        assert_eq!(states().await, [HolderState::Revoked]);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_holder_shows_as_gathering_until_it_has_all_its_keys() {
    on_each_store(async |holders, operator| {
        let keys = ["many:a", "many:b", "many:c|%7C]"];
        let request = || holders.lock_all(keys).function("shop::transfer").shared();
        let gathering = async || {
            let mut shown = Vec::new();
            for lock in operator.list("many:a").await.unwrap() {
                for holder in &lock.holders {
                    assert_eq!(holder.caller.as_ref().unwrap().function, "shop::transfer");
                    shown.push(lock.is_gathering(holder));
                }
            }
            shown
        };
        let started = request().acquire().await.unwrap();
        let queued = async |waiters| {
            let is_so = async || operator.inspect(keys[1]).await.unwrap().waiters.len() == waiters;
            eventually("it queues", is_so).await;
        };
        let writer = tokio::spawn(holders.lock(keys[1]).run(|_| async {}));
        queued(1).await;
        let second = tokio::spawn(request().acquire());
        queued(2).await;
        assert_eq!(gathering().await, [false, true]);
        assert_eq!(
            operator.inspect(keys[1]).await.unwrap().waiters[1].caller.function,
            "shop::transfer"
        );

        started.release().await.unwrap();
        writer.await.unwrap().unwrap();
        let _second = second.await.unwrap().unwrap();
        assert_eq!(gathering().await, [false]);
    })
    .await;
}

#[tokio::test]
async fn a_description_follows_how_the_store_is_set_up() {
    use Guarantee::*;
    let postgres = PostgresServer::builder().setting("fsync", "on").start();
    let (pair, postgres) = tokio::try_join!(RedisReplicaPair::start(), postgres).unwrap();
    let evicting = RedisServer::builder().config("maxmemory", "1gb");
    let evicting = evicting.config("maxmemory-policy", "volatile-lru").start().await.unwrap();
    let pooler = PgBouncer::start(&postgres).await.unwrap();
    let usual = format!("redis://{}", pair.primary().address());
    let graceless = [ExcludesThroughRestart, ExcludesThroughFailover];
    for (url, failing) in [
        ("local://".to_owned(), vec![ExcludesOtherProcesses]),
        (format!("{usual}?min_replicas=0"), vec![SurvivesRestart, SurvivesFailover]),
        (usual, vec![SurvivesRestart]),
        (
            evicting.url(),
            [&graceless[..], &[NeverEvicts, SurvivesRestart, SurvivesFailover]].concat(),
        ),
        (postgres.url(), vec![SurvivesFailover]),
        (pooler.url(), vec![SurvivesFailover, WakesWaiters]),
    ] {
        let store = LockManager::new(connect_lazy(&url).unwrap()).describe().await.unwrap();
        let found = store.findings.iter().filter(|it| !it.holds).map(|it| it.guarantee);
        assert_eq!(found.collect::<Vec<_>>(), failing, "{store:#?}");
    }
}

#[test]
fn a_runtime_without_a_driver_gets_an_error_that_names_it() {
    let home = tokio::runtime::Runtime::new().unwrap();
    let servers =
        home.block_on(async { tokio::try_join!(RedisServer::start(), PostgresServer::start()) });
    let (redis, postgres) = servers.unwrap();
    let builder = tokio::runtime::Builder::new_current_thread;
    let lacking =
        [(builder().enable_time().build(), "I/O"), (builder().enable_io().build(), "timers")];
    for (runtime, driver) in lacking.map(|(runtime, driver)| (runtime.unwrap(), driver)) {
        for url in [redis.url(), postgres.url()] {
            let locks = LockManager::new(connect_lazy(&url).unwrap());
            let errors = runtime.block_on(async {
                [
                    connect(&url).await.err().unwrap().to_string(),
                    locks.lock("k").acquire().await.unwrap_err().to_string(),
                    locks.check().await.unwrap_err().to_string(),
                    locks.inspect("k").await.unwrap_err().to_string(),
                ]
            });
            assert!(
                errors.iter().all(|it| it.contains(driver) && it.contains("enable_all")),
                "{errors:#?}"
            );
        }
    }
}
