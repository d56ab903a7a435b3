//! One multiplexed connection that is opened on demand and replaced when it fails or falls silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, FromRedisValue, Pipeline, Value};

use crate::failure::Failure;

pub(crate) struct Wire {
    client: Client,
    /// `host:port` or a path, never credentials.
    pub(crate) server: String,
    current: tokio::sync::Mutex<Option<Arc<Session>>>,
}

pub(crate) struct Session {
    connection: MultiplexedConnection,
    retired: AtomicBool,
    /// When INFO was last read on this connection.
    pub(crate) checked: Mutex<Option<Instant>>,
}

impl Wire {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            server: client.get_connection_info().addr().to_string(),
            client,
            current: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    /// Runs `talk` on the connection, within `patience` in all. A connection on which it fails or
    /// times out is not used again: a timeout alone would keep a half-open socket for ever.
    pub(crate) async fn converse<T, Talk>(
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

    /// Error replies come back as values, each in its place.
    pub(crate) async fn send(
        &self,
        session: &Session,
        commands: &Pipeline,
    ) -> Result<Vec<Value>, Failure> {
        let replies =
            session.connection.clone().send_packed_commands(commands, 0, commands.len()).await;
        replies.map_err(|error| Failure::unconfirmed(&self.server, error))
    }

    /// Sends a command that is safe to repeat, and repeats it if the connection had gone stale.
    pub(crate) async fn query<T: FromRedisValue>(
        &self,
        command: &Cmd,
        patience: Duration,
    ) -> Result<T, Failure> {
        let mut commands = Pipeline::new();
        commands.add_command(command.clone());
        let reply = self.query_all(&commands, patience).await?.pop().unwrap_or(Value::Nil);
        self.read(reply)
    }

    pub(crate) async fn query_all(
        &self,
        commands: &Pipeline,
        patience: Duration,
    ) -> Result<Vec<Value>, Failure> {
        let attempt = || {
            self.converse(patience, |session| async move { self.send(&session, commands).await })
        };
        let began = Instant::now();
        match attempt().await {
            Err(failure) if failure.error.may_have_applied() && began.elapsed() < patience => {
                attempt().await
            }
            result => result,
        }
    }

    pub(crate) fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T, Failure> {
        if let Value::ServerError(error) = &reply {
            return Err(Failure::from_error_reply(&self.server, error));
        }
        redis::from_redis_value(reply).map_err(|_| Failure::unreadable(&self.server))
    }

    async fn session(&self) -> Result<Arc<Session>, Failure> {
        let mut current = self.current.lock().await;
        if let Some(session) =
            current.as_ref().filter(|session| !session.retired.load(Ordering::Relaxed))
        {
            return Ok(Arc::clone(session));
        }
        *current = None;
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        // Boxed, since a handshake's future is large and every batch would carry it.
        let connection =
            Box::pin(self.client.get_multiplexed_async_connection_with_config(&config)).await;
        let connection =
            connection.map_err(|error| Failure::from_connecting(&self.server, &error))?;
        let session =
            Session { connection, retired: AtomicBool::new(false), checked: Mutex::new(None) };
        Ok(Arc::clone(current.insert(Arc::new(session))))
    }
}

impl Session {
    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }
}
