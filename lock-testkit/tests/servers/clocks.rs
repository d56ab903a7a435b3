use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use lock_testkit::{PostgresServer, RedisServer, ShiftedClocks};
use redis::AsyncTypedCommands;

use crate::postgres::scalar;

const DAY: f64 = 86_400.0;
const CHILD: &str = "LOCK_TEST_ON_SHIFTED_CLOCKS";

/// Whole days, so that no delay of the test matters.
fn days_ahead(seconds: f64) -> f64 {
    ((seconds - SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64()) / DAY).round()
}

#[tokio::test]
async fn steps_add_up_and_expire_keys_in_redis() {
    let clocks = ShiftedClocks::new().unwrap();
    let server = RedisServer::builder().clocks(&clocks).start().await.unwrap();
    let mut connection = server.connection().await.unwrap();
    connection.set_ex("key", "value", 3600).await.unwrap();
    clocks.step_wall_clock(2.0 * DAY);
    assert!(!connection.exists("key").await.unwrap());

    clocks.step_wall_clock(-5.0 * DAY);
    drop(clocks);
    server.restart().await.unwrap();
    let mut connection = server.connection().await.unwrap();
    let (now, _): (f64, f64) = redis::cmd("TIME").query_async(&mut connection).await.unwrap();
    assert_eq!(days_ahead(now), -3.0);
}

#[tokio::test]
async fn a_step_reaches_an_open_postgres_session() {
    let clocks = ShiftedClocks::new().unwrap();
    let server = PostgresServer::builder().clocks(&clocks).start().await.unwrap();
    let client = server.database().connection().await.unwrap();
    clocks.step_wall_clock(DAY);
    let now = scalar(&client, "SELECT extract(epoch FROM clock_timestamp())").await;
    assert_eq!(days_ahead(now.parse().unwrap()), 1.0);
}

/// Runs itself as a child, whose waits begin before the clock is held back and after.
#[test]
fn no_wait_ends_early_on_a_clock_that_is_held_back() {
    const HELD_BACK: Duration = Duration::from_secs(1);
    if std::env::var_os(CHILD).is_some() {
        return wait_in_each_way(HELD_BACK);
    }
    let clocks = ShiftedClocks::new().unwrap();
    clocks.hold_back_monotonic(HELD_BACK);
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--nocapture", "no_wait_ends_early_on_a_clock_that_is_held_back"])
        .env(CHILD, "1")
        .envs(clocks.environment())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("waiting")));
    clocks.hold_back_monotonic(HELD_BACK);
    assert!(child.wait().unwrap().success());
}

fn wait_in_each_way(held_back: Duration) {
    const WAIT: Duration = Duration::from_millis(300);
    let on_a_condition = |length| {
        let (condition, mutex) = (Condvar::new(), Mutex::new(()));
        drop(condition.wait_timeout(mutex.lock().unwrap(), length));
    };
    let (wall, monotonic) = (SystemTime::now(), Instant::now());
    let fell_behind = || wall.elapsed().unwrap() > monotonic.elapsed() + held_back / 2;
    std::thread::scope(|scope| {
        for wait in [std::thread::sleep, on_a_condition] {
            scope.spawn(move || {
                for _ in 0..100 {
                    let (last, started) = (fell_behind(), Instant::now());
                    wait(WAIT);
                    assert!(started.elapsed() >= WAIT);
                    if last {
                        return;
                    }
                }
                panic!("the clock was never held back");
            });
        }
        println!("waiting");
    });
}
