//! Waiting for the lock, in a way that a user can watch and interrupt.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use lock_core::{LockError, LockGuard, LockManager, LockRequest};
use tokio::time::{sleep, timeout};

use super::signals::{self, Signals};
use crate::args::{RunArgs, StoreArgs};
use crate::failure::Failure;
use crate::report;
use crate::store::{self, Purpose};

const USUAL_WAIT: Duration = Duration::from_secs(30);

/// How long an interrupted wait tries to leave the queue. The place lapses by itself otherwise.
const LEAVING: Duration = Duration::from_secs(1);

pub(super) async fn acquire(
    store: &StoreArgs,
    args: &RunArgs,
    signals: &mut Signals,
) -> Result<(LockManager, LockGuard), Failure> {
    let usual =
        if args.min_hold.is_some_and(|hold| !hold.is_zero()) { Duration::ZERO } else { USUAL_WAIT };
    let mut wait = args.wait.unwrap_or(usual);
    loop {
        let signal = tokio::select! {
            signal = signals.next_fatal() => signal,
            locks = store::connect(store, Purpose::Locking) => {
                let (locks, began) = (locks?, Instant::now());
                let signal = tokio::select! {
                    guard = request(&locks, args).wait(wait).acquire() => return match guard {
                        Ok(guard) => Ok((locks.clone(), guard)),
                        Err(error) => Err(explain(&locks, error).await),
                    },
                    never = narrate(&locks, &args.key) => match never {},
                    signal = signals.next_fatal() => signal,
                };
                wait = wait.saturating_sub(began.elapsed());
                let _ = timeout(LEAVING, locks.shutdown()).await;
                signal
            }
        };
        signals::succumb(signal).map_err(Failure::system("cannot raise a signal"))?;
    }
}

/// Adds who holds a lock that is busy, if the store says so promptly.
async fn explain(locks: &LockManager, error: LockError) -> Failure {
    let mut failure = Failure::from(error.clone());
    if let Some(key) = error.key().filter(|_| error.is_busy())
        && let Ok(Ok(lock)) = timeout(LEAVING, locks.inspect(key)).await
        && let Some(holders) = report::held_by(&lock)
    {
        failure.message += &format!(": {holders}");
    }
    failure
}

fn request(locks: &LockManager, args: &RunArgs) -> LockRequest {
    // The command's arguments stay out of the label, since they may hold secrets.
    let label =
        args.label.clone().unwrap_or_else(|| args.command[0].to_string_lossy().into_owned());
    let request = locks.lock(&args.key).function("lockctl").label(label).ttl(args.ttl);
    let request = request.min_hold(args.min_hold.unwrap_or_default());
    match args.permits {
        Some(permits) => request.permits(permits),
        None if args.shared => request.shared(),
        None => request,
    }
}

/// On a terminal, says who is in the way, and again whenever that changes.
async fn narrate(locks: &LockManager, key: &str) -> ! {
    if !stderr().is_terminal() {
        std::future::pending::<()>().await;
    }
    sleep(Duration::from_millis(200)).await;
    let mut told = None;
    loop {
        if let Ok(lock) = locks.inspect(key).await
            && !lock.waiters.is_empty()
            && let Some(holders) = report::held_by(&lock)
        {
            let holder = lock.holders.first().map(|holder| holder.fence);
            if std::mem::replace(&mut told, holder) != holder {
                report::note(&format!("waiting for {key:?}, {holders}"));
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}
