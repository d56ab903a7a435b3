//! Real managers on one simulated store, with faults drawn from a seed, on virtual time.
//!
//! `LOCK_SIM_SEEDS` picks the seeds: one, such as `17`, or a range, such as `0..10000`.

mod client;
mod ledger;
mod losses;
mod network;
mod plan;
mod store;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::runtime::Builder;
use tokio::time::{sleep, timeout};

use self::client::Client;
use self::store::World;
use crate::probe::{ms, secs};

const KEYS: [&str; 4] = ["a", "b", "c", "d"];

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("LOCK_SIM_SEEDS") else { return 0..150 };
    let number = |text: &str| text.parse().expect("LOCK_SIM_SEEDS must be N or FROM..TO");
    match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    }
}

async fn simulate(seed: u64) -> Arc<World> {
    let mut random = Rng::with_seed(seed);
    // Calm seeds have only distance and unreliable notices, so no call may fail by a fault.
    let storm = [0, 0, 2, 10, 25][random.usize(..5)];
    let world = World::new(seed, storm);
    let keys = &KEYS[..random.usize(1..=KEYS.len())];
    let clients: Vec<Client> =
        (0..random.usize(2..=8)).map(|_| Client::new(&world, keys, &mut random)).collect();

    let lives = clients.iter().map(|client| tokio::spawn(client.clone().live(random.fork())));
    let lives = timeout(secs(7200), try_join_all(lives.collect::<Vec<_>>()));
    let operator = async {
        loop {
            sleep(ms(random.u64(1..60_000))).await;
            if storm > 0 {
                world.force_release(keys[random.usize(..keys.len())]);
            }
        }
    };
    tokio::select! {
        biased;
        ended = lives => drop(ended.expect("a call never ended").unwrap()),
        _ = operator => {}
    }

    world.calm_down();
    sleep(secs(25)).await;
    world.check_only_the_crashed_left_something();
    sleep(secs(70)).await;
    let requests = world.ledger().tally["requests"];
    sleep(secs(70)).await;
    assert_eq!(world.ledger().tally["requests"], requests, "an idle client still sends requests");
    world.check_empty();
    for client in clients {
        timeout(ms(1), client.locks.shutdown()).await.expect("shutdown waits for something");
    }
    world.ledger().check();
    world
}

/// The run's history and tally.
fn run(seed: u64) -> (Vec<String>, BTreeMap<&'static str, u64>) {
    let outcome = catch_unwind(|| {
        // The manager's pauses draw their jitter from this thread's generator.
        fastrand::seed(seed);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let world = runtime.unwrap().block_on(simulate(seed));
        let ledger = world.ledger();
        (ledger.history.clone(), ledger.tally.clone())
    });
    outcome
        .unwrap_or_else(|_| panic!("the simulation failed; replay it with LOCK_SIM_SEEDS={seed}"))
}

#[test]
fn exclusion_token_order_and_fairness_hold_and_nothing_is_left() {
    let mut totals = BTreeMap::<_, u64>::new();
    for seed in seeds() {
        for (event, count) in run(seed).1 {
            *totals.entry(event).or_default() += count;
        }
    }
    println!("seeds {:?}: {totals:#?}", seeds());
    if seeds().count() >= 100 {
        let expected = [
            "ok",
            "busy",
            "lost",
            "backend",
            "cancelled",
            "crashes",
            "fair pairs",
            "losses judged",
            "min_hold kept",
            "max_hold",
        ];
        assert!(expected.iter().all(|event| totals.contains_key(event)), "{totals:?}");
    }
}

#[test]
fn a_seed_replays_the_same_run() {
    for seed in seeds().step_by(10) {
        assert!(run(seed) == run(seed), "seed {seed} ran in two ways");
    }
}
