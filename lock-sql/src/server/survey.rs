//! Finds out which server a session leads to, and keeps that server's marker up to date.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lock_core::backend::monitor::{LocalClocks, Reading, Server, Step, StoreTime};
use lock_core::backend::{Doubt, uptime};
use tokio::time::{Instant, timeout, timeout_at};

use super::database::Database;
use super::driver::{Driver, Failure, Sighting};
use super::overdue;
use super::session::Session;

/// More than any one survey needs, unless other processes keep changing the marker.
pub(super) const MOST_STEPS: usize = 6;

/// Enough for a new connection with TLS and a login, at a round trip of 200 ms.
const PROBE_PATIENCE: Duration = Duration::from_secs(2);

/// For a statement that was `sent` on a session that was `opened`, and has just been answered.
fn reading(seen: &Sighting, opened: Duration, sent: Duration) -> Reading<'_> {
    let time = StoreTime { micros: seen.time, sent, received: uptime() };
    Reading { marker: seen.marker.as_deref(), time, connected: opened }
}

/// Whether a statement ran on the known server, with nothing changed.
pub(super) fn shows_no_news<D: Driver>(
    database: &Database<D>,
    session: &Session<D>,
    seen: &Sighting,
    sent: Duration,
) -> bool {
    let (reading, health) = (reading(seen, session.opened, sent), database.health.lock());
    health.fingerprint == Some(seen.fingerprint) && health.monitor.is_unchanged(&reading)
}

/// Says whether the session leads to the primary. It does not if a newer connection has found another
/// server, or if other processes keep changing the marker.
pub(super) async fn survey<D: Driver>(
    database: &Database<D>,
    session: &Session<D>,
) -> Result<bool, Failure> {
    let (driver, connection) = (&database.driver, &session.connection);
    for _ in 0..MOST_STEPS {
        let sent = uptime();
        let examined = driver.examine(connection).await;
        let (seen, server) = examined.inspect_err(|failure| take_note(database, failure))?;
        match observe(database, &reading(&seen, session.opened, sent), seen.fingerprint, &server) {
            Step::Done => return Ok(true),
            Step::Reconnect => return Ok(false),
            Step::ReadAgain => {}
            Step::Write(new) => {
                driver.replace_marker(connection, seen.marker.as_deref(), &new).await?;
            }
        }
    }
    Ok(false)
}

/// Opens a new connection, to see whether the address still leads to the same server. Says whether
/// anything answered.
pub(super) async fn probe<D: Driver>(database: Arc<Database<D>>) -> bool {
    let (asked, deadline) = (uptime(), Instant::now() + PROBE_PATIENCE);
    match timeout_at(deadline, Session::open(&database)).await {
        Ok(Ok(session)) => {
            let finding = timeout_at(deadline, survey(&database, &session)).await;
            let is_silent = finding.is_err();
            tokio::spawn(async move {
                if !is_silent || overdue::recover(&database, &session).await {
                    let _ =
                        timeout(PROBE_PATIENCE, database.driver.close(session.connection)).await;
                }
            });
            matches!(finding, Ok(Ok(_) | Err(Failure::Unfit(_))))
        }
        // A server that is full, or whose password has changed, is no sign of a failover.
        Ok(Err(failure)) if failure.turned_away => {
            database.health.lock().backing.vouch(asked);
            true
        }
        _ => false,
    }
}

fn observe<D>(
    database: &Database<D>,
    reading: &Reading<'_>,
    fingerprint: u64,
    server: &Server,
) -> Step {
    let mut health = database.health.lock();
    let (step, doubt) = health.monitor.observe(reading, server, LocalClocks::read());
    if matches!(step, Step::Done | Step::Write(_)) {
        (health.fingerprint, health.senders) = (Some(fingerprint), server.responsive);
    }
    if step == Step::Done {
        health.backing.vouch(reading.connected);
    }
    let announced = health.monitor.take_announced();
    drop(health);
    doubt.inspect(|&doubt| database.notices.doubt(doubt, |_| true));
    announced.into_iter().for_each(|keys| database.notices.doubt(Doubt::Check, keys));
    step
}

fn take_note<D>(database: &Database<D>, failure: &Failure) {
    match failure {
        // The next call makes a new table, if it may.
        Failure::NoTable(_) => {
            database.prepared.store(false, Ordering::Relaxed);
            database.notices.doubt(Doubt::Lost, |_| true);
        }
        Failure::Unfit(_) => database.health.lock().fingerprint = None,
        Failure::Undone(_) | Failure::Broken(_) => {}
    }
}
