//! Takes one runtime's calls that need the admission rule, and gathers them by key.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lock_core::BackendError;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::batch::Batches;
use crate::database::Database;
use crate::decision::Draft;
use crate::general::{Load, Reserve, Save};
use crate::keeper::Keeper;
use crate::link::Link;
use crate::listener::Listener;
use crate::record::Route;

const KEPT_WHEN_IDLE: usize = 64;

type Inboxes = HashMap<Arc<str>, UnboundedSender<Job>>;

pub(crate) struct Desk {
    pub(crate) loads: Batches<Load>,
    pub(crate) reservations: Batches<Reserve>,
    pub(crate) saves: Batches<Save>,
    pub(crate) listener: Listener,
    pub(crate) database: Arc<Database>,
    client: i64,
    /// One for each key that has a keeper at work.
    inboxes: Mutex<Inboxes>,
}

/// Whether a call can remove a holder. One that cannot need never wait for a pinned row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    MayEvict,
    OwnLease,
}

pub(crate) struct Job {
    pub(crate) reach: Reach,
    pub(crate) patience: Duration,
    pub(crate) arrived: Instant,
    pub(crate) call: Box<dyn Call>,
}

/// A call whose answer is worked out afresh in each round, and sent once a round succeeds.
pub(crate) trait Call: Send + Sync {
    fn apply(&mut self, draft: &mut Draft<'_>);
    fn finish(self: Box<Self>, outcome: Result<(), BackendError>);
    fn is_abandoned(&self) -> bool;
}

struct Pending<Apply, Answer> {
    apply: Apply,
    answer: Option<Answer>,
    reply: oneshot::Sender<Result<Answer, BackendError>>,
}

impl<Apply, Answer> Call for Pending<Apply, Answer>
where
    Apply: Fn(&mut Draft<'_>) -> Answer + Send + Sync,
    Answer: Send + Sync,
{
    fn apply(&mut self, draft: &mut Draft<'_>) {
        self.answer = Some((self.apply)(draft));
    }

    fn finish(self: Box<Self>, outcome: Result<(), BackendError>) {
        let Self { answer, reply, .. } = *self;
        if let Some(answer) = outcome.map(|()| answer).transpose() {
            let _ = reply.send(answer);
        }
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

impl Desk {
    pub(crate) fn new(link: &Link, client: i64) -> Self {
        Self {
            loads: Batches::spawn(link),
            reservations: Batches::spawn(link),
            saves: Batches::spawn(link),
            listener: Listener::spawn(link.clone()),
            database: Arc::clone(&link.database),
            client,
            inboxes: Mutex::default(),
        }
    }

    pub(crate) fn route(&self) -> Route {
        let Self { client, listener, .. } = self;
        Route { client: *client, channel: listener.channel(), listening: listener.is_proven() }
    }

    /// Whether `key` is contended, as far as this runtime knows.
    pub(crate) fn is_keeping(&self, key: &str) -> bool {
        self.inboxes().contains_key(key)
    }

    pub(crate) async fn submit<Answer: Send + Sync + 'static>(
        self: &Arc<Self>,
        key: &str,
        patience: Duration,
        reach: Reach,
        apply: impl Fn(&mut Draft<'_>) -> Answer + Send + Sync + 'static,
    ) -> Result<Answer, BackendError> {
        let (reply, answer) = oneshot::channel();
        let call = Box::new(Pending { apply, answer: None, reply });
        if let Some(keeper) = self.post(key, Job { reach, patience, arrived: Instant::now(), call })
        {
            tokio::spawn(keeper.run());
        }
        answer
            .await
            .map_err(|_| BackendError::new("the runtime that carried the call has ended"))?
    }

    /// Gives a new keeper if the key had none.
    fn post(self: &Arc<Self>, key: &str, job: Job) -> Option<Keeper> {
        let mut keeper = None;
        let mut inboxes = self.inboxes();
        let inbox = inboxes.entry(key.into()).or_insert_with_key(|key| {
            let (inbox, jobs) = mpsc::unbounded_channel();
            keeper = Some(Keeper::new(Arc::clone(self), Arc::clone(key), jobs));
            inbox
        });
        let _ = inbox.send(job);
        keeper
    }

    /// Lets the keeper of `key` go, unless a job has just come in.
    pub(crate) fn dismiss(&self, key: &str, inbox: &UnboundedReceiver<Job>) -> bool {
        let mut inboxes = self.inboxes();
        let idle = inbox.is_empty();
        if idle && inboxes.remove(key).is_some() && inboxes.is_empty() {
            inboxes.shrink_to(KEPT_WHEN_IDLE);
        }
        idle
    }

    fn inboxes(&self) -> MutexGuard<'_, Inboxes> {
        self.inboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
