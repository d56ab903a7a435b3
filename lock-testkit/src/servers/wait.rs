//! Waiting for a server to reach a state that it does not announce.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_mins(1);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Repeats `probe` until it succeeds. A timeout names `goal` and the last obstacle.
pub(super) async fn until<T, F>(goal: &str, probe: impl Fn() -> F) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    while_alive(goal, || Ok(()), probe).await
}

/// Like [`until`], but gives up as soon as `alive` fails.
pub(super) async fn while_alive<T, F>(
    goal: &str,
    alive: impl Fn() -> io::Result<()>,
    probe: impl Fn() -> F,
) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    let started = Instant::now();
    loop {
        let obstacle = match probe().await {
            Ok(value) => return Ok(value),
            Err(obstacle) => obstacle,
        };
        alive()?;
        if started.elapsed() > PATIENCE {
            let message = format!("waited {PATIENCE:?} for {goal}: {obstacle}");
            return Err(io::Error::new(ErrorKind::TimedOut, message));
        }
        tokio::time::sleep((started.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// Fails with `obstacle` unless `condition` holds.
pub(super) fn require(condition: bool, obstacle: impl Into<String>) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::other(obstacle.into())) }
}
