//! One runtime's connection to one server: sends a batch, and decides which answers count.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use lock_core::BackendError;
use parking_lot::Mutex;
use redis::{Client, Pipeline, Value};

use crate::batch::{self, Member, Packer};
use crate::context::Context;
use crate::failure::{Failure, Remedy};
use crate::health::{Health, Info};
use crate::op::{Action, Answer, Delivery, Op, Outcome};
use crate::wakeups::Wakeups;
use crate::wire::{Session, Wire};

/// How old a reading of INFO may be. A new one shares the round trip of the next batch.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The longest WAIT. It blocks the connection, and with it the next batch.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Link {
    pub(crate) wire: Wire,
    context: Arc<Context>,
    health: Arc<Mutex<Health>>,
    wakeups: Wakeups,
}

impl Link {
    pub(crate) fn new(client: Client, context: Arc<Context>, health: Arc<Mutex<Health>>) -> Self {
        Self {
            wire: Wire::new(client),
            wakeups: Wakeups::new(Arc::clone(&context)),
            context,
            health,
        }
    }

    /// Makes sure that the connection works, and that what is known of the server is recent.
    pub(crate) async fn check(&self, patience: Duration) -> Result<(), Failure> {
        let check = |session: Arc<Session>| async move {
            if is_due(&session) {
                return self.learn(&session, self.ask(&session, &["INFO"]).await?).await;
            }
            self.ask(&session, &["PING"]).await.map(drop)
        };
        match self.wire.converse(patience, check).await {
            // A restart shows first as a broken connection, and holders must hear of it soon.
            Err(failure) if failure.error.may_have_applied() => {
                self.wire.converse(patience, check).await
            }
            result => result,
        }
    }

    pub(crate) async fn send(&self, ops: Vec<Op>) -> Vec<Outcome> {
        let patience = ops.iter().map(|op| op.claim.patience()).min().unwrap_or_default();
        let exchange = |session| self.exchange(session, &ops, (patience / 3).min(LONGEST_WAIT));
        self.wire
            .converse(patience, exchange)
            .await
            .unwrap_or_else(|failure| vec![Err(failure); ops.len()])
    }

    async fn exchange(
        &self,
        session: Arc<Session>,
        ops: &[Op],
        wait: Duration,
    ) -> Result<Vec<Outcome>, Failure> {
        // Checked first, since Redis hangs up on a long command from a client that has not logged in.
        if session.checked.lock().is_none() {
            self.learn(&session, self.ask(&session, &["INFO"]).await?).await?;
        }
        // A message sent before the subscription began is lost, so this is read before sending.
        let subscribed = self.wakeups.is_subscribed();
        let mut outcomes: Vec<Outcome> = vec![Ok(Answer::Busy); ops.len()];
        let mut pending: Vec<Member<'_>> = ops.iter().enumerate().collect();
        let (objection, _) = self.standing();
        if let Some(error) = &objection {
            pending.retain(|(_, op)| op.action != Action::Acquire);
            outcomes.fill(Err(error.clone().into()));
        }
        let replicated = pending.iter().any(|(_, op)| op.action.needs_replicas());

        let mut confirmed = self
            .round(&session, &mut pending, false, replicated.then_some(wait), &mut outcomes)
            .await?;
        pending.retain(|&(index, _)| {
            outcomes[index].as_ref().is_err_and(|failure| failure.remedy == Remedy::SendSource)
        });
        if !pending.is_empty() {
            confirmed = self
                .round(&session, &mut pending, true, replicated.then_some(wait), &mut outcomes)
                .await?;
        }

        // The rounds may have brought news, so the answers are judged by what is known now.
        let (objection, needed) = self.standing();
        self.wakeups.trust(objection.is_none() && needed == 0);
        if replicated && needed > 0 && confirmed.is_none() {
            confirmed = self.round(&session, &mut [], false, Some(wait), &mut outcomes).await?;
        }
        let confirmed = confirmed.unwrap_or(0);

        for (op, outcome) in ops.iter().zip(&mut outcomes) {
            match (&mut *outcome, &objection) {
                // Behind a DNS name or a proxy, a new connection may reach the new primary.
                (Err(failure), _) if failure.remedy == Remedy::FindPrimary => session.retire(),
                (Err(_) | Ok(Answer::NotHeld | Answer::Revoked | Answer::InGroup), _) => {}
                (Ok(_), Some(error)) if op.action == Action::Acquire => {
                    *outcome = Err(BackendError::new(error.clone()).into());
                }
                (Ok(_), _) if op.action.needs_replicas() && confirmed < needed => {
                    let why = format_args!(
                        "{confirmed} of the {needed} replicas needed confirmed the lock"
                    );
                    *outcome = Err(Failure::unconfirmed(&self.wire.server, why));
                }
                (Ok(Answer::Queued { notified, .. }), _) if subscribed => *notified = true,
                (Ok(Answer::Queued { .. }), _) => self.wakeups.subscribe(self.wire.client()),
                (Ok(_), _) => {}
            }
        }
        Ok(outcomes)
    }

    /// One round trip: the scripts, then WAIT if replicas must confirm, then INFO if it is due.
    /// Gives the number of replicas that confirmed, if it asked.
    async fn round(
        &self,
        session: &Session,
        members: &mut [Member<'_>],
        with_source: bool,
        wait: Option<Duration>,
        outcomes: &mut [Outcome],
    ) -> Result<Option<usize>, Failure> {
        let sharded = self.context.sharded.load(Ordering::Relaxed);
        let packer =
            Packer { layout: &self.context.layout, listener: self.wakeups.listener(), sharded };
        let invocations: Vec<&[Member<'_>]> = packer.divide(members).collect();
        let asking = |members: &[Member<'_>]| members[0].1.delivery == Delivery::Asking;
        let mut commands = Pipeline::with_capacity(invocations.len());
        for &members in &invocations {
            if asking(members) {
                commands.cmd("ASKING");
            }
            commands.add_command(packer.pack(members, with_source));
        }
        let needed = self.health.lock().confirmations(&self.context.safety);
        let wait = wait.filter(|_| needed > 0);
        if let Some(wait) = wait {
            commands.cmd("WAIT").arg(needed).arg((wait.as_millis() as u64).max(1));
        }
        // A forgotten script may be all that shows of a restart behind a proxy.
        let checks = with_source || wait.is_some_and(|_| invocations.is_empty()) || is_due(session);
        if checks {
            commands.cmd("INFO");
        }
        if commands.is_empty() {
            return Ok(None);
        }

        let mut replies = self.wire.send(session, &commands).await?.into_iter();
        let mut next = || replies.next().unwrap_or(Value::Nil);
        for members in invocations {
            if asking(members) {
                next();
            }
            batch::unpack(&self.wire.server, members, next(), outcomes);
        }
        let confirmed = wait.map(|_| self.wire.read(next())).transpose();
        if checks {
            self.learn(session, next()).await?;
        }
        // The scripts ran, whatever kind of error WAIT gave.
        confirmed
            .map_err(|failure| Failure::new(Remedy::FindPrimary, BackendError::new(failure.error)))
    }

    async fn learn(&self, session: &Session, reply: Value) -> Result<(), Failure> {
        let forbidden =
            matches!(&reply, Value::ServerError(error) if matches!(error.code(), "NOPERM" | "ERR"));
        let text: String = if forbidden { String::new() } else { self.wire.read(reply)? };
        if forbidden {
            self.context.warned_of_info.call_once(|| {
                tracing::warn!("Redis refuses INFO, so its eviction policy, restarts and replicas cannot be checked");
            });
        }
        let info = Info::parse(&text);
        let (replaced, replicas_changed) = {
            let (mut health, new_connection) =
                (self.health.lock(), session.checked.lock().is_none());
            (
                health.learn(&info, new_connection, &self.context.safety, Instant::now()),
                health.replicas_changed(),
            )
        };
        if replaced {
            self.context.notices.doubt_leases();
        }
        if info.clustered {
            self.context.sharded.store(true, Ordering::Relaxed);
            if replicas_changed || session.checked.lock().is_none() {
                let nodes =
                    self.wire.read::<String>(self.ask(session, &["CLUSTER", "NODES"]).await?);
                self.health
                    .lock()
                    .set_promotable(nodes.map_or(0, |nodes| promotable_replicas(&nodes)));
            }
        }
        *session.checked.lock() = Some(Instant::now());
        Ok(())
    }

    async fn ask(&self, session: &Session, words: &[&str]) -> Result<Value, Failure> {
        let mut command = Pipeline::new();
        command.cmd(words[0]).arg(&words[1..]);
        Ok(self.wire.send(session, &command).await?.pop().unwrap_or(Value::Nil))
    }

    /// Why the server must not grant now, if it must not, and how many replicas must confirm.
    fn standing(&self) -> (Option<BackendError>, usize) {
        let (health, safety) = (self.health.lock(), &self.context.safety);
        (health.objection(&self.wire.server, safety, Instant::now()), health.confirmations(safety))
    }
}

fn is_due(session: &Session) -> bool {
    session.checked.lock().is_none_or(|checked| checked.elapsed() >= CHECK_EVERY)
}

/// This node's replicas that the cluster has not agreed are down. A node that is cut off can only
/// suspect them (`fail?`), so they still count.
fn promotable_replicas(cluster_nodes: &str) -> usize {
    let nodes = || {
        cluster_nodes
            .lines()
            .map(|line| line.split(' ').collect::<Vec<_>>())
            .filter(|node| node.len() > 3)
    };
    let flagged = |node: &[&str], flag: &str| node[2].split(',').any(|set| set == flag);
    let Some(myself) = nodes().find(|node| flagged(node, "myself")) else { return 0 };
    nodes().filter(|node| node[3] == myself[0] && !flagged(node, "fail")).count()
}
