//! What the workers of one runtime share, and which keys have one.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::job::Job;
use super::swap::{Load, Reserve, Save};
use crate::server::database::Database;
use crate::server::pool::Connections;
use crate::store::batch::Batches;
use crate::store::listener::Listener;
use crate::store::record::Route;

const KEPT_WHEN_IDLE: usize = 64;

type Inboxes = HashMap<Arc<str>, UnboundedSender<Job>>;

pub(crate) struct ContendedKeys {
    pub(super) loads: Batches<Load>,
    pub(super) reservations: Batches<Reserve>,
    pub(super) saves: Batches<Save>,
    pub(super) listener: Listener,
    pub(super) database: Arc<Database>,
    client: i64,
    /// One for each key that has a worker at work.
    inboxes: Mutex<Inboxes>,
}

impl ContendedKeys {
    pub(crate) fn new(connections: &Connections, client: i64) -> Self {
        Self {
            loads: Batches::spawn(connections),
            reservations: Batches::spawn(connections),
            saves: Batches::spawn(connections),
            listener: Listener::spawn(connections.clone()),
            database: Arc::clone(&connections.database),
            client,
            inboxes: Mutex::default(),
        }
    }

    pub(super) fn route(&self) -> Route {
        let Self { client, listener, .. } = self;
        Route { client: *client, channel: listener.channel(), listening: listener.is_proven() }
    }

    /// Whether `key` is contended, as far as this runtime knows.
    pub(crate) fn has_worker(&self, key: &str) -> bool {
        self.inboxes.lock().contains_key(key)
    }

    /// Gives the key's new inbox if it had no worker.
    pub(super) fn post(&self, key: &str, job: Job) -> Option<(Arc<str>, UnboundedReceiver<Job>)> {
        let mut opened = None;
        let mut inboxes = self.inboxes.lock();
        let inbox = inboxes.entry(key.into()).or_insert_with_key(|key| {
            let (inbox, jobs) = mpsc::unbounded_channel();
            opened = Some((Arc::clone(key), jobs));
            inbox
        });
        let _ = inbox.send(job);
        opened
    }

    /// Lets the worker of `key` go, unless a job has just come in.
    pub(super) fn dismiss(&self, key: &str, inbox: &UnboundedReceiver<Job>) -> bool {
        let mut inboxes = self.inboxes.lock();
        let idle = inbox.is_empty();
        if idle && inboxes.remove(key).is_some() && inboxes.is_empty() {
            inboxes.shrink_to(KEPT_WHEN_IDLE);
        }
        idle
    }
}
