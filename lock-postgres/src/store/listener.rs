//! Hears hand-offs from other processes, through LISTEN on a connection of its own.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lock_core::backend::{Handoff, uptime};
use lock_sql::USUAL_PATIENCE;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use tokio_postgres::types::Type;
use tokio_util::task::AbortOnDropHandle;

use super::numbers::random_id;
use crate::server::pool::{Connections, Database, query};

/// How often a listening connection shows that it is not half open.
const HEARTBEAT: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

type Failure = Box<dyn Error + Send + Sync>;

/// Connects only once somebody waits, and stops when dropped.
pub(crate) struct Listener {
    line: Arc<Line>,
    _task: AbortOnDropHandle<()>,
}

struct Line {
    channel: i64,
    wanted: Notify,
    proven: AtomicBool,
    database: Arc<Database>,
}

impl Listener {
    pub(crate) fn spawn(connections: Connections) -> Self {
        let (channel, wanted, proven) = (random_id(), Notify::new(), AtomicBool::new(false));
        let line =
            Arc::new(Line { channel, wanted, proven, database: Arc::clone(&connections.database) });
        Self {
            _task: AbortOnDropHandle::new(tokio::spawn(Arc::clone(&line).serve(connections))),
            line,
        }
    }

    pub(crate) fn channel(&self) -> i64 {
        self.line.channel
    }

    /// Whether notifications are known to arrive.
    pub(crate) fn is_proven(&self) -> bool {
        self.line.proven.load(Ordering::Relaxed)
    }

    pub(crate) fn want(&self) {
        self.line.wanted.notify_one();
    }
}

impl Line {
    async fn serve(self: Arc<Self>, connections: Connections) {
        loop {
            self.wanted.notified().await;
            let Err(error) = self.listen(&connections).await;
            tracing::debug!(%error, "not listening for lock hand-offs; waiters poll");
            if self.proven.swap(false, Ordering::Relaxed) {
                self.database.notices.nudge_all();
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn listen(self: &Arc<Self>, connections: &Connections) -> Result<!, Failure> {
        let (probe, opened) = (random_id().to_string(), uptime());
        let (line, expected) = (Arc::clone(self), probe.clone());
        let hear = move |payload: &str| match parse_notice(payload) {
            Some((handoff, in_full)) => {
                let database = &line.database;
                let trusted = !database.is_replaced_since(opened) && database.trusts_handoffs();
                database.notices.deliver(handoff, in_full, trusted);
            }
            None => _ = line.proven.fetch_or(payload == expected, Ordering::Relaxed),
        };
        let connector = &connections.database.driver.connector;
        let (client, driver) = timeout(connector.timeout(), connector.connect(hear)).await??;
        tokio::select! {
            () = driver => Err("the connection closed".into()),
            failure = self.subscribe(&client, connections, &probe, opened) => failure,
        }
    }

    /// A pooler in transaction mode accepts LISTEN, and then delivers nothing to an idle client.
    /// So the probe comes from another connection, and this one stays idle until it has arrived.
    async fn subscribe(
        &self,
        client: &Client,
        connections: &Connections,
        probe: &str,
        opened: Duration,
    ) -> Result<!, Failure> {
        let channel = channel_name(self.channel);
        timeout(USUAL_PATIENCE, client.batch_execute(&format!("LISTEN {channel}"))).await??;
        let message = [(&channel as _, Type::TEXT), (&probe as _, Type::TEXT)];
        query(connections, "SELECT pg_notify($1, $2)", &message, USUAL_PATIENCE).await?;
        loop {
            sleep(HEARTBEAT).await;
            if self.database.is_replaced_since(opened) {
                return Err("the server has been replaced".into());
            }
            if self.proven.load(Ordering::Relaxed) {
                timeout(USUAL_PATIENCE, client.check_connection()).await??;
            }
        }
    }
}

fn channel_name(channel: i64) -> String {
    format!("lock_{channel:x}")
}

/// Reads `owner,ticket,token`, and then `,full` if the waiter has its whole lease.
pub(crate) fn parse_notice(payload: &str) -> Option<(Handoff, bool)> {
    let mut fields = payload.split(',');
    let handoff = Handoff {
        owner: fields.next()?.parse().ok()?,
        ticket: fields.next()?.parse().ok()?,
        fence: fields.next()?.parse().ok()?,
    };
    Some((handoff, fields.next() == Some("full")))
}
