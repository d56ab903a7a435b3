//! Ends statements that got no answer.
//!
//! Closing the socket does not end one that waits for a standby, so each would keep a connection
//! on the server.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::database::Database;
use super::driver::Driver;
use super::session::Session;

/// How long a silent session may still answer, and so be kept.
const LAST_CHANCE: Duration = Duration::from_millis(1500);

/// Between requests to end a statement that goes on.
const PAUSE: Duration = Duration::from_millis(250);

/// Has the statement of a silent session ended. Says whether the session answered first. It is
/// given up as soon as the server shows no such statement, so that half-open ones cannot fill the pool.
pub(super) async fn recover<D: Driver>(database: &Arc<Database<D>>, session: &Session<D>) -> bool {
    let (driver, connection) = (&database.driver, &session.connection);
    let tag = driver.tag(connection);
    loop {
        database.overdue.lock().push(tag.clone());
        let ended = tokio::spawn(end_statements(Arc::clone(database)));
        tokio::select! {
            biased;
            answer = timeout(LAST_CHANCE, driver.answers_again(connection)) => {
                return answer == Ok(true);
            }
            Ok(Some(running)) = ended => if !running.contains(&tag) {
                return false;
            },
        }
        sleep(PAUSE).await;
    }
}

/// Gives `None` unless the server took the request, which an earlier call may have made for this one.
async fn end_statements<D: Driver>(database: Arc<Database<D>>) -> Option<Vec<String>> {
    let (mut running, driver) = (database.ending.lock().await, &database.driver);
    let (tags, limit) = (std::mem::take(&mut *database.overdue.lock()), driver.connect_timeout());
    if !tags.is_empty() {
        *running = None;
        if let Ok(Ok(connection)) = timeout(limit, driver.connect()).await {
            let answer = timeout(limit, driver.end_statements(&connection, &tags)).await;
            *running = answer.ok().and_then(Result::ok);
            let _ = timeout(limit, driver.close(connection)).await;
        }
    }
    running.clone()
}
