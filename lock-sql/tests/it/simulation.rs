//! Real managers on that store. `LOCK_SIM_SEEDS=N` runs the first N seeds.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use lock_core::{Lease, LockError, LockManager, Mode};
use tokio::runtime::Builder;
use tokio::time::{sleep, timeout};

use crate::store::{Backend, Store};

const KEYS: [&str; 2] = ["a", "b"];
const MODES: [Mode; 4] = [Mode::Exclusive, Mode::Exclusive, Mode::Shared, Mode::Permits(2)];

/// The bodies that are running on one key, and the highest token that any has had.
#[derive(Default)]
struct Room {
    inside: Vec<(Mode, u64)>,
    highest: u64,
    highest_alone: u64,
}

struct Visit<'a>(&'a RefCell<Room>, u64);

impl<'a> Visit<'a> {
    fn begin(room: &'a RefCell<Room>, mode: Mode, fence: u64) -> Self {
        let Room { inside, highest, highest_alone } = &mut *room.borrow_mut();
        let seats = match mode {
            Mode::Shared => usize::MAX,
            Mode::Permits(permits) => permits as usize,
            _ => 1,
        };
        let fits = inside.len() < seats && inside.iter().all(|(other, _)| *other == mode);
        assert!(fits, "{mode} entered beside {inside:?}");
        assert!(fence > if seats == 1 { *highest } else { *highest_alone }, "a token fell");
        *highest = fence.max(*highest);
        if seats == 1 {
            *highest_alone = fence;
        }
        inside.push((mode, fence));
        Self(room, fence)
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.borrow_mut().inside.retain(|(_, fence)| *fence != self.1);
    }
}

async fn call(locks: &LockManager, rooms: &[RefCell<Room>], random: &mut Rng) -> Option<LockError> {
    let (key, mode, ms) =
        (random.usize(..KEYS.len()), MODES[random.usize(..4)], Duration::from_millis);
    let request = locks.lock(KEYS[key]).ttl(ms(4000)).wait(Duration::MAX);
    let request = match mode {
        Mode::Shared => request.shared(),
        Mode::Permits(permits) => request.permits(permits),
        _ => request,
    };
    let [work, patience] = [(20, 6000), (1_000_000, 500)].map(|(usual, rare)| {
        let most = if random.u8(..10) == 0 { rare } else { usual };
        ms(random.u64(most / 2..most))
    });
    let body = async |lease: Lease| {
        let _visit = Visit::begin(&rooms[key], mode, lease.fence());
        sleep(work).await;
    };
    timeout(patience, request.run(body)).await.ok()?.err()
}

async fn simulate(seed: u64) -> HashMap<&'static str, usize> {
    let mut random = Rng::with_seed(seed);
    let storm = [0, 5, 25][random.usize(..3)];
    let (store, rooms) = (Store::new(seed, storm), <[RefCell<Room>; 2]>::default());
    let clients: Vec<_> = (0..4).map(|_| LockManager::new(Backend::new(&store))).collect();
    let callers = clients.iter().cycle().take(10).map(|locks| {
        let (mut random, store, rooms) = (random.fork(), &store, &rooms);
        async move {
            for _ in 0..8 {
                let error = call(locks, rooms, &mut random).await;
                assert!(storm > 0 || error.is_none(), "with no fault, a call gave {error:?}");
                store.sweep();
                let longest = store.state.lock().journals.values().map(Vec::len).max();
                assert!(longest < Some(20_000), "a journal has {longest:?} bytes");
            }
        }
    });
    join_all(callers).await;

    store.state.lock().storm = 0;
    sleep(Duration::from_secs(20)).await;
    for key in KEYS {
        assert!(clients[0].inspect(key).await.unwrap().is_free());
    }
    store.sweep();
    let mut state = store.state.lock();
    assert!(state.journals.is_empty());
    std::mem::take(&mut state.tally)
}

#[test]
fn exclusion_and_token_order_hold_through_conflicts_and_lost_replies() {
    let seeds = std::env::var("LOCK_SIM_SEEDS").map_or(16, |count| count.parse().unwrap());
    let mut totals = HashMap::<_, usize>::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        fastrand::seed(seed);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        for (event, count) in runtime.unwrap().block_on(simulate(seed)) {
            *totals.entry(event).or_default() += count;
        }
    }
    let events = ["lost request", "lost reply", "cut", "fold", "stale fold", "answer folded away"];
    assert!(events.iter().all(|event| totals.contains_key(event)), "{totals:?}");
}
