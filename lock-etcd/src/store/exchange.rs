//! Sends one runtime's requests in batches, under the store's present marker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::BackendError;
use lock_core::backend::{BatchLimits, Batcher, Claim, Priority};

use super::leases::Leases;
use super::marker::{Incarnation, Marker};
use super::request::{Action, Answer, Outcome, Request};
use super::terms::Lives;
use super::transaction::{MOST_OPS, Transaction, pack};
use crate::cluster::failure::{LeaseGone, malformed};
use crate::cluster::flight::{Flight, Latest};
use crate::cluster::link::Link;
use crate::cluster::session::Session;
use crate::format::layout::Lock;
use crate::format::queue::Queue;
use crate::format::record::Stage;
use crate::rpc::Txn;

const LIMITS: BatchLimits = BatchLimits::new(MOST_OPS, 4);
const MOST_IN_FLIGHT: usize = 64;

/// Short, since holders rely on their patrols, and a silent link must not hold those up.
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);

/// How often a caller asks whether a grace is over.
const GRACE_POLL: Duration = Duration::from_millis(100);

type Reply = Result<Answer, BackendError>;

pub(crate) struct Exchange {
    sender: Arc<Sender>,
    batcher: Batcher<Request, Reply>,
}

struct Sender {
    session: Arc<Session>,
    marker: Arc<Marker>,
    leases: Arc<Leases>,
    survey: Latest<Arc<Incarnation>>,
}

impl Exchange {
    pub(crate) fn new(session: Arc<Session>, marker: Arc<Marker>, leases: Arc<Leases>) -> Self {
        let sender = Arc::new(Sender { session, marker, leases, survey: Latest::default() });
        let batcher = Batcher::pipelined(LIMITS, MOST_IN_FLIGHT, || Duration::ZERO, {
            let sender = Arc::clone(&sender);
            move |batch| Arc::clone(&sender).send(batch)
        });
        Self { sender, batcher }
    }

    pub(crate) async fn send(&self, priority: Priority, request: Request) -> Reply {
        self.batcher.call_as(priority, request).await?
    }

    /// Changes an entry that exists, ahead of waiters' requests.
    pub(crate) async fn write(
        &self,
        lock: &Lock,
        action: Action,
        patience: Duration,
    ) -> Result<Outcome, BackendError> {
        let request =
            Request { lock: lock.clone(), action, lists: false, patience, acquirer: None };
        Ok(self.send(Priority::Holder, request).await?.outcome)
    }

    pub(crate) async fn list(
        &self,
        priority: Priority,
        lock: &Lock,
        patience: Duration,
    ) -> Result<Arc<Queue>, BackendError> {
        let (lock, action) = (lock.clone(), Action::default());
        let request = Request { lock, action, lists: true, patience, acquirer: None };
        let answer = self.send(priority, request).await.map_err(BackendError::without_effect)?;
        answer.queue.ok_or_else(malformed)
    }

    pub(crate) fn survey(&self) -> Flight<Arc<Incarnation>> {
        self.sender.survey()
    }

    pub(crate) async fn wait_out_grace(&self) -> Result<(), BackendError> {
        while !self.survey().await?.grants() {
            tokio::time::sleep(GRACE_POLL).await;
        }
        Ok(())
    }
}

impl Sender {
    fn survey(&self) -> Flight<Arc<Incarnation>> {
        let survey = || {
            let (session, marker) = (Arc::clone(&self.session), Arc::clone(&self.marker));
            async move {
                session.check_members().await.map_err(BackendError::without_effect)?;
                marker.survey(&session, SURVEY_PATIENCE).await.map_err(BackendError::without_effect)
            }
        };
        self.survey.get(|_| false, survey)
    }

    /// Renewals and releases do not wait for a new link to be vetted, since they let nobody in.
    async fn get_ready(
        &self,
        acquires: bool,
    ) -> Result<(Arc<Incarnation>, Arc<Link>), BackendError> {
        let link = self.session.link().await?;
        let is_ready = !acquires || link.is_vetted.load(Relaxed);
        let incarnation = match self.marker.known().filter(|known| is_ready && known.grants()) {
            Some(known) => known,
            None => self.survey().await?,
        };
        Ok((incarnation, link))
    }

    async fn send(self: Arc<Self>, batch: Vec<Request>) -> Vec<Reply> {
        let (incarnation, link) =
            match self.get_ready(batch.iter().any(|it| it.acquirer.is_some())).await {
                Ok(ready) => ready,
                Err(error) => return batch.iter().map(|_| Err(error.clone())).collect(),
            };
        let (mut replies, mut sent) = (Vec::new(), Vec::with_capacity(batch.len()));
        for (index, mut request) in batch.into_iter().enumerate() {
            match screen(&mut request, incarnation.grants(), &self.leases.lives) {
                Ok(()) => sent.push((index, request)),
                Err(error) => replies.push((index, Err(error))),
            }
        }
        let transactions = pack(sent).into_iter().map(async |transaction| {
            let indexes: Vec<_> = transaction.requests.iter().map(|(index, _)| *index).collect();
            (indexes, self.commit(transaction, &incarnation, &link).await)
        });
        for (indexes, answers) in join_all(transactions).await {
            match answers {
                Ok(answers) => replies.extend(indexes.into_iter().zip(answers.into_iter().map(Ok))),
                Err(error) => {
                    replies.extend(indexes.into_iter().map(|at| (at, Err(error.clone()))))
                }
            }
        }
        replies.sort_by_key(|(index, _)| *index);
        replies.into_iter().map(|(_, reply)| reply).collect()
    }

    async fn commit(
        &self,
        mut transaction: Transaction,
        incarnation: &Incarnation,
        link: &Arc<Link>,
    ) -> Result<Vec<Answer>, BackendError> {
        let (txn, floor) =
            (Txn::when(incarnation.lasts.clone(), transaction.take_ops()), incarnation.floor());
        let response = self.session.call_on(link, txn, transaction.patience).await;
        let response = response.inspect_err(|error| {
            if error.cause().is::<LeaseGone>() {
                self.leases.forget_all();
            }
        })?;
        if response.succeeded && incarnation.explains(&response.header, floor) {
            return transaction.answers(response).ok_or_else(malformed);
        }
        self.leases.forget_all();
        // The caller's next try then has the new marker.
        let _ = self.survey().await;
        let error = BackendError::new("etcd may have lost its data");
        Err(if response.succeeded { error } else { error.without_effect() })
    }
}

/// Stops what must not be sent: a grant during a grace, an acquire that nobody waits for, and one
/// whose lease has ended in the queue, which would fail its whole transaction.
fn screen(request: &mut Request, grants: bool, lives: &Lives) -> Result<(), BackendError> {
    if !grants {
        request.action.hand_off = None;
        let holds = request.action.puts().any(|entry| entry.stage() == Some(Stage::Active));
        if holds && request.acquirer.is_some() {
            let why = "etcd grants nothing for a moment after its first use or a loss of data";
            return Err(BackendError::unavailable(why).with_retry_after(GRACE_POLL));
        }
    }
    if request.acquirer.is_some() && request.action.puts().any(|it| lives.has_ended(it.lease)) {
        return Err(BackendError::unavailable("the store is too slow for this ttl"));
    }
    match request.acquirer.as_ref().is_none_or(Claim::may_send) {
        true => Ok(()),
        false => Err(BackendError::unsent()),
    }
}
