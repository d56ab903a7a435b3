//! Ends statements that got no answer.
//!
//! Closing the socket does not end one that waits for a standby, so each would keep a process on
//! the server. The protocol's own request to cancel is not used, since it crashes PgBouncer 1.18.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_postgres::types::Type;

use super::database::Database;
use super::session::Session;

/// How long a silent session may still answer, and so be kept.
const LAST_CHANCE: Duration = Duration::from_millis(1500);

/// The age spares any later statement of a session that has answered meanwhile.
const TERMINATE: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = session_user AND state = 'active' AND query ^@ ANY ($1)
        AND query_start < now() - interval '400 ms'";

/// Has the statement of a silent session ended. Says whether the session answered first. It is
/// given up as soon as a new session has been served, so that half-open ones cannot fill the pool.
pub(crate) async fn recover(database: &Arc<Database>, session: &Session) -> bool {
    database.overdue.lock().push(session.tag.clone());
    let terminated = tokio::spawn(terminate(Arc::clone(database)));
    tokio::select! {
        biased;
        answer = timeout(LAST_CHANCE, session.client.check_connection()) => {
            matches!(answer, Ok(Ok(())))
        }
        Ok(true) = terminated => false,
    }
}

/// Says whether the server took the request, which an earlier call may have made for this one.
async fn terminate(database: Arc<Database>) -> bool {
    let mut served = database.ending.lock().await;
    let (tags, limit) =
        (std::mem::take(&mut *database.overdue.lock()), database.connector.timeout());
    if tags.is_empty() {
        return *served;
    }
    *served = false;
    if let Ok(Ok(session)) = timeout(limit, Session::open(&database)).await {
        let deadline = Instant::now() + limit;
        *served = session.query(TERMINATE, &[(&tags, Type::TEXT_ARRAY)], deadline).await.is_ok();
        let _ = timeout(limit, session.close()).await;
    }
    *served
}
