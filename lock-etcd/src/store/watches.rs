//! One runtime's watch on the locks that its callers wait for, which wakes them in their turn.
//!
//! Each lock's watch starts at the present, and the queue is read after that. etcd serves a watch
//! from a past revision only every 100 ms.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use lock_core::BackendError;
use lock_core::backend::{Handoff, Notices, Priority, uptime};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{interval, sleep};

use super::claims::Claims;
use super::exchange::Exchange;
use super::request::Change;
use super::view::View;
use crate::cluster::session::{Session, USUAL_PATIENCE};
use crate::format::entry::Entry;
use crate::format::layout::Lock;
use crate::format::queue::Queue;
use crate::format::record::Stage;
use crate::rpc::{Range, WatchCancel, WatchCreate, WatchRequest, WatchResponse};

/// A lock is watched for this long after a waiter last asked for it.
const IDLE: Duration = Duration::from_secs(5);

const TIDY_EVERY: Duration = Duration::from_secs(1);
const AFTER_FAILURE: Duration = Duration::from_millis(250);

type Locks = Mutex<HashMap<Lock, Watched>>;

struct Watched {
    view: View,
    last_wanted: Duration,
    /// The stream's name for it, once that has been asked to watch it.
    id: Option<i64>,
}

pub(crate) struct Watches {
    locks: Arc<Locks>,
    /// Dropping it ends the watcher.
    wanted: UnboundedSender<Lock>,
}

struct Watcher {
    locks: Arc<Locks>,
    session: Arc<Session>,
    exchange: Arc<Exchange>,
    claims: Arc<Claims>,
    notices: Notices,
}

/// The sending half of one stream.
struct Subscriptions {
    requests: UnboundedSender<WatchRequest>,
    by_id: HashMap<i64, Lock>,
    last_id: i64,
}

impl Watches {
    pub(crate) fn new(
        session: Arc<Session>,
        exchange: Arc<Exchange>,
        claims: Arc<Claims>,
        notices: Notices,
    ) -> Self {
        let (locks, (wanted, wishes)) = (Arc::<Locks>::default(), unbounded_channel());
        let watcher = Watcher { locks: Arc::clone(&locks), session, exchange, claims, notices };
        tokio::spawn(watcher.run(wishes));
        Self { locks, wanted }
    }

    /// Has `lock` watched for a while, and says whether its waiters are being woken already.
    pub(crate) fn keep(&self, lock: &Lock) -> bool {
        let mut locks = self.locks.lock();
        let watched = locks.entry(lock.clone()).or_insert_with(|| {
            let _ = self.wanted.send(lock.clone());
            Watched { view: View::default(), last_wanted: Duration::ZERO, id: None }
        });
        watched.last_wanted = uptime();
        watched.view.queue.is_some()
    }

    /// Looks at the lock's queue as it lately was, if that is known.
    pub(crate) fn look<T>(&self, lock: &Lock, look: impl FnOnce(&Queue) -> T) -> Option<T> {
        self.locks.lock().get(lock)?.view.queue.as_ref().map(look)
    }

    pub(crate) fn admits(&self, lock: &Lock, own: &Entry) -> Option<bool> {
        self.locks.lock().get(lock)?.view.admits(own)
    }

    pub(crate) fn hand_off(&self, lock: &Lock, leaver: &Entry) -> Option<Change> {
        self.locks.lock().get(lock)?.view.hand_off(leaver, uptime())
    }
}

impl Watcher {
    async fn run(self, mut wishes: UnboundedReceiver<Lock>) {
        while let Some(first) = wishes.recv().await {
            let Err(error) = self.stream(first, &mut wishes).await else { continue };
            tracing::debug!(%error, "the watch on etcd ended; waiters poll until it is back");
            let lost = std::mem::take(&mut *self.locks.lock());
            if lost.values().any(|watched| watched.view.queue.is_some()) {
                self.notices.nudge_all();
            }
            sleep(AFTER_FAILURE).await;
        }
    }

    /// Runs one stream until it has nothing left to watch.
    async fn stream(
        &self,
        first: Lock,
        wishes: &mut UnboundedReceiver<Lock>,
    ) -> Result<(), BackendError> {
        let (requests, mut outbox) = unbounded_channel();
        let mut subscriptions = Subscriptions { requests, by_id: HashMap::new(), last_id: 0 };
        if !subscriptions.add(first, &self.locks) {
            return Ok(());
        }
        let link = self.session.link().await?;
        let ended = |status: tonic::Status| BackendError::new(status.message().to_owned());
        let follow = async {
            let outbox = stream::poll_fn(move |context| outbox.poll_recv(context));
            let token = self.session.token(&link).await?;
            let mut responses = link.connection.watch(outbox, token).await.map_err(ended)?;
            let (mut reads, mut tidy) = (FuturesUnordered::new(), interval(TIDY_EVERY));
            while !subscriptions.by_id.is_empty() {
                tokio::select! {
                    response = responses.message() => {
                        let response = response.map_err(ended)?.ok_or_else(|| BackendError::new("closed"))?;
                        let (id, has_deletions) = (response.watch_id, response.events.iter().any(|it| it.is_delete));
                        reads.extend(self.receive(response, &subscriptions)?.map(|it| self.read(it)));
                        if has_deletions {
                            self.refocus(id, &mut subscriptions);
                        }
                    }
                    Some(read) = reads.next() => self.refocus(read?, &mut subscriptions),
                    wish = wishes.recv() => match wish {
                        Some(lock) => drop(subscriptions.add(lock, &self.locks)),
                        None => break,
                    },
                    _ = tidy.tick() => {
                        reads.extend(subscriptions.tidy(&self.locks).into_iter().map(|it| self.read(it)));
                    }
                }
            }
            Ok(())
        };
        let given_up = || Err(BackendError::new("its link was given up"));
        link.retired.run_until_cancelled(follow).await.unwrap_or_else(given_up)
    }

    /// Gives a watch that has just begun, whose lock must now be read.
    fn receive(
        &self,
        response: WatchResponse,
        subscriptions: &Subscriptions,
    ) -> Result<Option<(Lock, i64)>, BackendError> {
        let WatchResponse { watch_id, created, canceled, events } = response;
        let lock = subscriptions.by_id.get(&watch_id);
        if canceled && (created || lock.is_some()) {
            return Err(BackendError::new("etcd refused or cancelled a watch"));
        }
        let Some(lock) = lock else { return Ok(None) };
        self.update(lock, watch_id, |view| match created {
            true => view.begin_read(),
            false => view.apply(lock, events, uptime()),
        });
        Ok(created.then(|| (lock.clone(), watch_id)))
    }

    /// Replaces a watch if its lock needs the other kind.
    fn refocus(&self, id: i64, subscriptions: &mut Subscriptions) {
        let Some(lock) = subscriptions.by_id.get(&id).cloned() else { return };
        let mut locks = self.locks.lock();
        let is_wrong =
            |it: &&mut Watched| it.view.has_wrong_watch(|entry| self.claims.knows(entry));
        let Some(watched) = locks.get_mut(&lock).filter(is_wrong) else { return };
        (watched.view, watched.id) = (View::new(!watched.view.is_distant), None);
        drop(locks);
        subscriptions.by_id.remove(&id);
        cancel(&subscriptions.requests, id);
        subscriptions.add(lock, &self.locks);
    }

    /// Gives the id back.
    async fn read(&self, (lock, id): (Lock, i64)) -> Result<i64, BackendError> {
        let queue = self.exchange.list(Priority::Waiter, &lock, USUAL_PATIENCE).await?;
        self.update(&lock, id, |view| view.end_read(&lock, Arc::unwrap_or_clone(queue), uptime()));
        Ok(id)
    }

    fn update(&self, lock: &Lock, id: i64, change: impl FnOnce(&mut View)) {
        let mut locks = self.locks.lock();
        let Some(watched) = locks.get_mut(lock).filter(|it| it.id == Some(id)) else { return };
        change(&mut watched.view);
        let admitted = watched.view.newly_admitted();
        drop(locks);
        admitted.into_iter().for_each(|entry| self.wake(Arc::new(entry)));
    }

    fn wake(&self, entry: Arc<Entry>) {
        let Some(owner) = entry.owner().filter(|_| self.claims.note(&entry)) else { return };
        match entry.token() {
            Some(fence) if entry.was_handed_over() => {
                self.notices.hand_off_in_full(Handoff {
                    owner,
                    ticket: entry.created as u64,
                    fence,
                });
            }
            _ if entry.stage() == Some(Stage::Waiting) => self.notices.nudge(owner),
            _ => {}
        }
    }
}

impl Subscriptions {
    /// False for a wish from before the last failure, which nobody has repeated.
    fn add(&mut self, lock: Lock, locks: &Locks) -> bool {
        let mut locks = locks.lock();
        let Some(watched) = locks.get_mut(&lock).filter(|it| it.id.is_none()) else { return false };
        self.last_id += 1;
        watched.id = Some(self.last_id);
        let Range { key, range_end, .. } = lock.range();
        let filters = if watched.view.is_distant { vec![0] } else { Vec::new() };
        let create = WatchCreate { key, range_end, filters, watch_id: self.last_id };
        let _ = self.requests.send(WatchRequest { create: Some(create), cancel: None });
        self.by_id.insert(self.last_id, lock);
        true
    }

    /// Ends the idle watches, and gives those whose locks must be read again.
    fn tidy(&mut self, locks: &Locks) -> Vec<(Lock, i64)> {
        let (mut locks, mut still) = (locks.lock(), Vec::new());
        let now = uptime();
        self.by_id.retain(|&watch_id, lock| {
            let Some(watched) = locks.get_mut(lock).filter(|it| now - it.last_wanted < IDLE) else {
                locks.remove(lock);
                cancel(&self.requests, watch_id);
                return false;
            };
            if watched.view.needs_reading(now) {
                watched.view.begin_read();
                still.push((lock.clone(), watch_id));
            }
            true
        });
        still
    }
}

fn cancel(requests: &UnboundedSender<WatchRequest>, watch_id: i64) {
    let _ = requests.send(WatchRequest { create: None, cancel: Some(WatchCancel { watch_id }) });
}
