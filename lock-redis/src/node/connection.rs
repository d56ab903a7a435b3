//! One multiplexed connection that is opened on demand and replaced when it fails or falls silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lock_core::backend::uptime;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Pipeline, Value};

use crate::failure::Failure;

pub(crate) struct Connection {
    client: Client,
    /// `host:port` or a path, never credentials.
    pub(crate) server: String,
    current: Mutex<Option<Arc<Session>>>,
    opening: tokio::sync::Mutex<()>,
}

/// One socket, which leads to one server for as long as it lasts.
pub(super) struct Session {
    connection: MultiplexedConnection,
    /// The uptime before it began to connect.
    pub(super) opened: Duration,
    retired: AtomicBool,
    /// What the last survey on this socket found.
    pub(super) finding: Mutex<Finding>,
}

#[derive(Clone)]
pub(super) enum Finding {
    NotYet,
    Primary,
    /// A primary whose marker could not be read or written.
    Unmarked(Failure),
    Replica(Failure),
}

impl Connection {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            server: client.get_connection_info().addr().to_string(),
            client,
            current: Mutex::default(),
            opening: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn client(&self) -> &Client {
        &self.client
    }

    /// Stops using a socket from before `time`.
    pub(super) fn retire_before(&self, time: Duration) {
        self.current.lock().take_if(|session| session.opened < time);
    }

    /// Runs `talk` on the connection, within `patience` in all. A socket on which it fails or
    /// times out is not used again: a timeout alone would keep a half-open one for ever.
    pub(super) async fn converse<T, Talk>(
        &self,
        patience: Duration,
        talk: impl FnOnce(Arc<Session>) -> Talk,
    ) -> Result<T, Failure>
    where
        Talk: Future<Output = Result<T, Failure>>,
    {
        let mut used = None;
        let conversation = async { talk(Arc::clone(used.insert(self.session().await?))).await };
        let result = tokio::time::timeout(patience, conversation).await.unwrap_or_else(|_| {
            Err(Failure::unconfirmed(&self.server, format_args!("no answer within {patience:.1?}")))
        });
        if let (Err(_), Some(session)) = (&result, used) {
            session.retire();
        }
        result
    }

    /// Like [`converse`](Self::converse), for talk that is safe to repeat. A socket that is already
    /// open may have gone stale, so it gets `first_patience`, and then a new one is tried.
    pub(super) async fn converse_repeatably<T, Talk>(
        &self,
        first_patience: Duration,
        patience: Duration,
        talk: impl Fn(Arc<Session>) -> Talk,
    ) -> Result<T, Failure>
    where
        Talk: Future<Output = Result<T, Failure>>,
    {
        if self.open_session().is_some()
            && let Ok(answer) = self.converse(first_patience, &talk).await
        {
            return Ok(answer);
        }
        self.converse(patience, &talk).await
    }

    /// Error replies come back as values, each in its place.
    pub(super) async fn send(
        &self,
        session: &Session,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, Failure> {
        let replies =
            session.connection.clone().send_packed_commands(commands, 0, commands.len()).await;
        replies.map_err(|error| Failure::unconfirmed(&self.server, error))
    }

    /// Sends commands that are safe to repeat.
    pub(crate) async fn query<const N: usize>(
        &self,
        commands: &Pipeline,
        patience: Duration,
    ) -> Result<[Value; N], Failure> {
        let talk = |session: Arc<Session>| async move { self.send(&session, commands).await };
        let replies = self.converse_repeatably(patience, patience, talk).await?;
        replies.try_into().map_err(|_| Failure::unreadable(&self.server))
    }

    pub(crate) fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T, Failure> {
        if let Value::ServerError(error) = &reply {
            return Err(Failure::from_error_reply(&self.server, error));
        }
        redis::from_redis_value(reply).map_err(|_| Failure::unreadable(&self.server))
    }

    fn open_session(&self) -> Option<Arc<Session>> {
        let mut current = self.current.lock();
        current.take_if(|session| session.retired.load(Ordering::Relaxed));
        current.clone()
    }

    async fn session(&self) -> Result<Arc<Session>, Failure> {
        if let Some(session) = self.open_session() {
            return Ok(session);
        }
        // Boxed, since a handshake's future is large and every batch would carry it.
        Box::pin(self.open()).await
    }

    async fn open(&self) -> Result<Arc<Session>, Failure> {
        let _one_at_a_time = self.opening.lock().await;
        if let Some(session) = self.open_session() {
            return Ok(session);
        }
        let opened = uptime();
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connection = self.client.get_multiplexed_async_connection_with_config(&config).await;
        let session = Arc::new(Session {
            connection: connection
                .map_err(|error| Failure::from_connecting(&self.server, &error))?,
            opened,
            retired: AtomicBool::new(false),
            finding: Mutex::new(Finding::NotYet),
        });
        *self.current.lock() = Some(Arc::clone(&session));
        Ok(session)
    }
}

impl Session {
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }
}
