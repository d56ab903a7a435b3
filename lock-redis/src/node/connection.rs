//! One multiplexed connection that is opened on demand and replaced when it fails or falls silent.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{LEAST_PATIENCE, uptime};
use parking_lot::Mutex;
use redis::{FromRedisValue, Pipeline, Value};
use tokio::sync::watch;
use tokio::time::timeout;

use super::session::{Finding, Session};
use crate::address::Endpoint;
use crate::failure::Failure;

/// How long a handshake may take. It outlasts the call that began it, whose successor can use it.
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(5);

/// After this long a handshake may have been lost, and another is begun beside it.
const SECOND_HANDSHAKE_AFTER: Duration = Duration::from_millis(600);

/// How long a silent socket is kept in reserve, for a server that stalls and admits no new one.
const RESERVE: Duration = Duration::from_secs(30);

pub(crate) struct Connection {
    pub(super) endpoint: Endpoint,
    /// `host:port` or a path, never credentials.
    pub(crate) server: String,
    slot: Arc<Slot>,
}

#[derive(Default)]
struct Slot {
    current: Mutex<Option<Arc<Session>>>,
    /// When the latest handshake began, while it lasts.
    opening: Mutex<Option<Duration>>,
    /// Changes when a handshake ends or a silent socket answers. It holds any failure.
    news: watch::Sender<Option<Failure>>,
}

impl Slot {
    /// A socket that is known to work is not displaced.
    fn offer(&self, session: Arc<Session>) {
        let mut current = self.current.lock();
        let works =
            |it: &Arc<Session>| !it.is_retired() && !matches!(*it.finding.lock(), Finding::NotYet);
        if !current.as_ref().is_some_and(works) {
            *current = Some(session);
        }
        drop(current);
        self.news.send_replace(None);
    }
}

impl Connection {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { server: endpoint.name(), endpoint, slot: Arc::default() }
    }

    /// Stops using a socket from before `time`.
    pub(super) fn retire_before(&self, time: Duration) {
        self.slot.current.lock().take_if(|session| session.opened < time);
    }

    /// Runs `talk` on the connection, within `patience` in all. A socket on which it fails is not
    /// used again. Nor is one that has fallen silent, until it answers: it may be half open.
    pub(super) async fn converse<T, Talk>(
        &self,
        patience: Duration,
        talk: impl FnOnce(Arc<Session>) -> Talk,
    ) -> Result<T, Failure>
    where
        Talk: Future<Output = Result<T, Failure>>,
    {
        let used = OnceLock::new();
        let mut conversation = pin!(async {
            let session = self.session().await?;
            talk(Arc::clone(used.get_or_init(|| session))).await
        });
        let mut result = timeout(patience, &mut conversation).await;
        if result.is_err() {
            used.get()
                .filter(|it| it.silent_for() >= patience / 2)
                .inspect(|it| self.set_aside(it));
            result = timeout(LEAST_PATIENCE.saturating_sub(patience), conversation).await;
        }
        let Ok(result) = result else {
            let failure =
                Failure::unconfirmed(&self.server, format_args!("no answer within {patience:.1?}"));
            return Err(if used.get().is_some() { failure } else { failure.without_effect() });
        };
        used.get().filter(|_| result.is_err()).inspect(|session| session.retire());
        result
    }

    fn set_aside(&self, silent: &Arc<Session>) {
        let current = self.slot.current.lock().take_if(|current| Arc::ptr_eq(current, silent));
        let (Some(session), slot) = (current, Arc::downgrade(&self.slot)) else { return };
        tokio::spawn(async move {
            let answer = timeout(RESERVE, session.send(redis::pipe().ping())).await;
            if let (Ok(Ok(_)), Some(slot)) = (answer, slot.upgrade()) {
                slot.offer(session);
            }
        });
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
        session.send(commands).await.map_err(|error| Failure::unconfirmed(&self.server, error))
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
        let mut current = self.slot.current.lock();
        current.take_if(|session| session.is_retired());
        current.clone()
    }

    async fn session(&self) -> Result<Arc<Session>, Failure> {
        if let Some(session) = self.open_session() {
            return Ok(session);
        }
        // Boxed, since every batch would otherwise carry it.
        Box::pin(self.open()).await
    }

    async fn open(&self) -> Result<Arc<Session>, Failure> {
        let (mut news, mut failure) = (self.slot.news.subscribe(), None);
        loop {
            if let Some(session) = self.open_session() {
                return Ok(session);
            }
            failure.map_or(Ok(()), Err)?;
            self.begin_handshake_if_due();
            let changed = timeout(SECOND_HANDSHAKE_AFTER / 4, news.changed()).await.is_ok();
            failure = changed.then(|| news.borrow().clone()).flatten();
        }
    }

    fn begin_handshake_if_due(&self) {
        let (mut opening, now) = (self.slot.opening.lock(), uptime());
        if opening.is_some_and(|began| now < began + SECOND_HANDSHAKE_AFTER) {
            return;
        }
        *opening = Some(now);
        drop(opening);
        let (endpoint, server, slot) =
            (self.endpoint.clone(), self.server.clone(), Arc::clone(&self.slot));
        tokio::spawn(async move {
            let failure = match timeout(LONGEST_HANDSHAKE, Session::open(&endpoint)).await {
                Ok(Ok(session)) => {
                    slot.offer(Arc::new(session));
                    None
                }
                Ok(Err(failure)) => Some(failure),
                Err(_) => {
                    let why = format!("cannot connect to Redis at {server}: no answer");
                    Some(Failure::unasked(BackendError::unavailable(why)))
                }
            };
            // A later handshake may yet do better, unless this one was refused.
            let is_latest = slot.opening.lock().take_if(|began| *began == now).is_some();
            if is_latest || failure.as_ref().is_some_and(|it| !it.error.is_transient()) {
                slot.news.send_replace(failure);
            }
        });
    }
}
