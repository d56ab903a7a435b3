//! One runtime's link to one server: sends a batch, gathers the evidence, and applies the verdict.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{Claim, uptime};
use redis::{Pipeline, Value};

use super::session::{Finding, Session};
use super::survey::{Purpose, Surveyor, replaced};
use super::verdict::{Evidence, Verdict, verdict};
use super::wakeups::Wakeups;
use crate::failure::{Failure, Remedy};
use crate::script::op::{Action, Answer, Delivery, Member, Op, Outcome};
use crate::script::pack::Packer;
use crate::script::unpack::unpack;

/// The longest WAIT. It blocks the connection, and with it the next batch.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The WAIT of a patrol, which shares its connection with renewals.
const PATROL_WAIT: Duration = Duration::from_millis(250);

/// What replicas in another region need, however short the lease.
const DISTANT_WAIT: Duration = Duration::from_millis(200);

/// How long to wait for replicas. The rest of `patience` is for going on without a silent one.
fn wait_within(patience: Duration) -> Duration {
    (patience / 3).clamp(DISTANT_WAIT.min(patience * 3 / 4), LONGEST_WAIT)
}

pub(super) struct Link {
    pub(super) surveyor: Surveyor,
    wakeups: Wakeups,
    /// For how many microseconds WAIT has lately blocked the connection.
    blocked: AtomicU64,
}

/// What to send after a batch's scripts, in the same round trip.
#[derive(Clone, Copy, Default)]
struct Extras {
    marker: bool,
    /// How many replicas to wait for, if any, and for how long.
    wait: (usize, Duration),
}

#[derive(Default)]
struct Learnt {
    /// The marker or the clock may have changed.
    news: bool,
    confirmed: usize,
}

impl Link {
    pub(super) fn new(surveyor: Surveyor) -> Self {
        let wakeups = Wakeups::new(Arc::clone(&surveyor.context), Arc::clone(&surveyor.health));
        Self { surveyor, wakeups, blocked: AtomicU64::new(0) }
    }

    /// How long a batch keeps the server from reading the next one.
    pub(super) fn occupancy(&self) -> Duration {
        Duration::from_micros(self.blocked.load(Ordering::Relaxed))
    }

    pub(super) async fn send(&self, ops: Vec<Op>) -> Vec<Outcome> {
        Claim::draw_owners(ops.iter().map(|op| &op.claim));
        let patience = ops.iter().map(|op| op.claim.patience()).min().unwrap_or_default();
        let exchange = |session| self.exchange(session, &ops, wait_within(patience));
        self.leave_replaced_server();
        let outcomes = self.surveyor.connection.converse(patience, exchange).await;
        outcomes.unwrap_or_else(|failure| vec![Err(failure); ops.len()])
    }

    pub(super) fn leave_replaced_server(&self) {
        let since = self.surveyor.health.lock().monitor.connected_since();
        self.surveyor.connection.retire_before(since);
    }

    /// Looks for news, and sees whether the replicas have caught up with provisional leases.
    pub(super) async fn patrol(&self, session: &Session) -> Result<(), Failure> {
        let Surveyor { connection, health, .. } = &self.surveyor;
        let settled = matches!(*session.finding.lock(), Finding::Primary);
        let glance = Extras { marker: true, ..Extras::default() };
        let due = !settled || health.lock().survey_is_due(uptime());
        if due || self.round(session, &mut [], false, glance, &mut []).await?.news {
            self.surveyor.survey(session, Purpose::Lock(None)).await?;
        }
        match &*session.finding.lock() {
            Finding::Primary => {}
            Finding::Replica(failure) => return Err(failure.clone()),
            _ => return Ok(()),
        }

        let sent = uptime();
        let (all, slot, marker) = {
            let mut health = health.lock();
            let all = health.quorum(sent).all;
            if all == 0 {
                health.backing.replicated(sent);
            }
            if !health.backing.is_provisional() || health.aim(0, sent) < all {
                return Ok(());
            }
            (all, health.marker_slot.unwrap_or(0), health.monitor.marker().to_vec())
        };
        // WAIT vouches only for writes on its own connection, and for all that came before them.
        let mut commands = Pipeline::new();
        commands.add_command(self.surveyor.mark(slot, Some((&marker, &marker))));
        commands.cmd("WAIT").arg(all).arg(PATROL_WAIT.as_millis() as u64);
        match connection.send(session, &commands).await?[..] {
            [Value::Int(1), Value::Int(confirmed)] if confirmed as usize >= all => {
                health.lock().backing.replicated(sent);
            }
            _ => health.lock().miss_wait(uptime()),
        }
        Ok(())
    }

    async fn exchange(
        &self,
        session: Arc<Session>,
        ops: &[Op],
        wait: Duration,
    ) -> Result<Vec<Outcome>, Failure> {
        let Surveyor { connection, health, .. } = &self.surveyor;
        let leasing = ops.iter().find(|op| op.action.needs_replicas());
        let purpose = leasing.map_or(Purpose::Look, |op| Purpose::Lock(Some(op.slot)));
        let unsettled = match *session.finding.lock() {
            // Also since Redis hangs up on a long command from a client that has not logged in.
            Finding::NotYet => true,
            Finding::Primary => leasing.is_some() && health.lock().monitor.is_unknown(),
            _ => leasing.is_some(),
        };
        if unsettled {
            let unsent = |failure: Failure| failure.without_effect();
            Box::pin(self.surveyor.survey(&session, purpose)).await.map_err(unsent)?;
        }

        // A message sent before the subscription began is lost, so this is read before sending.
        let subscribed = self.wakeups.is_subscribed();
        let sent = uptime();
        let mut outcomes: Vec<Outcome> = ops.iter().map(|_| Ok(Answer::Busy)).collect();
        let mut pending: Vec<Member<'_>> = ops.iter().enumerate().collect();
        let before = self.evidence(&session, sent);
        if let Err(error) = &before.admission {
            let refusal = before.deposed.clone().unwrap_or_else(|| error.clone().into());
            // A cluster node that cannot grant can still say where a key lives.
            let unsure = self.surveyor.context.sharded.load(Ordering::Relaxed)
                && !matches!(*session.finding.lock(), Finding::Primary);
            let health = health.lock();
            let passes = |op: &Op| error.is_transient() && (unsure || health.may_redirect(op.slot));
            let held_back = |(_, op): &mut Member<'_>| op.action == Action::Acquire && !passes(op);
            for (index, _) in pending.extract_if(.., held_back) {
                outcomes[index] = Err(refusal.clone());
            }
        }
        let given_up =
            |(_, op): &mut Member<'_>| op.action == Action::Acquire && !op.claim.may_send();
        for (index, _) in pending.extract_if(.., given_up) {
            outcomes[index] = Err(BackendError::unsent().into());
        }
        let needed_by_all = |evidence: &Evidence<'_>, pending: &[Member<'_>]| {
            let leases = pending.iter().filter(|(_, op)| op.action.needs_replicas());
            leases.map(|(_, op)| evidence.quorum.needed_by(op.action)).max()
        };
        let needed = needed_by_all(&before, &pending);
        let (aim, due) = needed.map_or((0, false), |needed| {
            let health = health.lock();
            (health.aim(needed, sent), health.survey_is_due(sent))
        });
        if needed.is_some() && aim == 0 {
            self.blocked.store(0, Ordering::Relaxed);
        }
        let marker = pending.iter().any(|(_, op)| op.action == Action::Acquire);
        let extras = Extras { marker, wait: (aim, wait) };

        let round = self.round(&session, &mut pending, false, extras, &mut outcomes);
        let mut learnt = if due {
            Box::pin(async {
                tokio::try_join!(biased; round, self.surveyor.survey(&session, purpose))
            })
            .await?
            .0
        } else {
            round.await?
        };
        let is_uncached = |&(index, _): &Member<'_>| {
            outcomes[index].as_ref().is_err_and(|failure| failure.remedy == Remedy::SendSource)
        };
        let mut uncached: Vec<_> = pending.iter().copied().filter(is_uncached).collect();
        if !uncached.is_empty() {
            learnt = self.round(&session, &mut uncached, true, extras, &mut outcomes).await?;
            // A forgotten script may be all that shows of a restart behind a proxy.
            learnt.news = needed.is_some();
        }
        if learnt.confirmed < aim {
            health.lock().miss_wait(uptime());
        }
        if learnt.news || learnt.confirmed < aim {
            Box::pin(self.surveyor.survey(&session, purpose)).await?;
        }

        // The rounds may have brought news, so the answers are judged by what is known now.
        let mut evidence = self.evidence(&session, uptime());
        if let Some(needed) = needed_by_all(&evidence, &pending).filter(|&needed| needed > aim) {
            let extras = Extras { marker: false, wait: (needed, wait) };
            learnt = self.round(&session, &mut [], false, extras, &mut []).await?;
            evidence = self.evidence(&session, uptime());
        }
        (evidence.asked_under, evidence.confirmed) = (before.admission.ok(), learnt.confirmed);
        let (mut provisional, mut replicated) = (false, false);
        for (op, outcome) in ops.iter().zip(&mut outcomes) {
            match outcome {
                // Behind a DNS name or a proxy, a new connection may reach the new primary.
                Err(failure) if failure.remedy == Remedy::FindPrimary => session.retire(),
                Err(_) => {}
                Ok(answer) => match (verdict(op.action, answer, &evidence), answer) {
                    (Verdict::Void(failure), _) => *outcome = Err(failure),
                    (Verdict::Provisional, _) => provisional = true,
                    (Verdict::Replicated, _) => replicated = true,
                    (_, Answer::Queued { notified, .. }) if subscribed => *notified = true,
                    (_, Answer::Queued { .. }) => self.wakeups.subscribe(&connection.endpoint),
                    (Verdict::Stands, _) => {}
                },
            }
        }
        if provisional {
            health.lock().backing.rely(uptime());
            self.surveyor.context.note_provisional(health);
        } else if replicated && aim > 0 {
            health.lock().backing.replicated(sent);
        }
        if evidence.deposed.is_some() && !self.surveyor.context.sharded.load(Ordering::Relaxed) {
            session.retire();
        }
        Ok(outcomes)
    }

    /// What is known now. The caller adds what its own batch showed.
    fn evidence(&self, session: &Session, now: Duration) -> Evidence<'_> {
        let server = &self.surveyor.connection.server;
        let (health, finding) = (self.surveyor.health.lock(), session.finding.lock().clone());
        let (admission, deposed) = match finding {
            _ if session.opened < health.monitor.connected_since() => {
                (Err(replaced(server).error), Some(replaced(server)))
            }
            Finding::Replica(failure) => (Err(failure.error.clone()), Some(failure)),
            Finding::Unmarked(failure) => {
                (Err(health.refusal(server).unwrap_or(failure.error)), None)
            }
            _ => (health.admission(server, now), None),
        };
        let (quorum, vouched) = (health.quorum(now), health.backing.is_vouched_for(now));
        Evidence { server, asked_under: None, admission, deposed, quorum, vouched, confirmed: 0 }
    }

    /// One round trip: the scripts, and then the extras.
    async fn round(
        &self,
        session: &Session,
        members: &mut [Member<'_>],
        with_source: bool,
        Extras { marker, wait: (replicas, wait) }: Extras,
        outcomes: &mut [Outcome],
    ) -> Result<Learnt, Failure> {
        let Surveyor { connection, context, .. } = &self.surveyor;
        let sharded = context.sharded.load(Ordering::Relaxed);
        let packer = Packer { layout: &context.layout, listener: self.wakeups.listener(), sharded };
        let invocations: Vec<&[Member<'_>]> = packer.divide(members).collect();
        let asking = |members: &[Member<'_>]| members[0].1.delivery == Delivery::Asking;
        let mut commands = Pipeline::with_capacity(invocations.len() + 3);
        let mut renews = false;
        for &members in &invocations {
            if asking(members) {
                commands.cmd("ASKING");
            }
            // A short lease has no time for a round trip that only finds the script missing.
            let introduces =
                members[0].1.action.is_renewal() && !std::mem::replace(&mut renews, true);
            let with_source = with_source || introduces;
            commands.add_command(packer.pack(members, with_source));
        }
        if marker {
            self.surveyor.ask_for_marker(&mut commands);
        }
        if replicas > 0 {
            commands.cmd("TIME").cmd("WAIT").arg(replicas).arg((wait.as_millis() as u64).max(1));
            commands.cmd("TIME");
        }
        if commands.is_empty() {
            return Ok(Learnt::default());
        }

        let sent = uptime();
        let mut replies = connection.send(session, &commands).await?.into_iter();
        let mut next = || replies.next().unwrap_or(Value::Nil);
        for members in invocations {
            if asking(members) {
                next();
            }
            unpack(&connection.server, members, next(), outcomes);
        }
        let news = marker && !self.surveyor.shows_no_news(session, [next(), next()], sent);
        // The scripts ran, whatever kind of error WAIT gave.
        let unconfirmed =
            |failure: Failure| Failure::new(Remedy::FindPrimary, failure.error.with_effect());
        if replicas == 0 {
            return Ok(Learnt { news, confirmed: 0 });
        }
        let micros = |time| {
            connection.read(time).map_or(0, |(whole, part): (u64, u64)| whole * 1_000_000 + part)
        };
        let (before, confirmed, after) = (micros(next()), next(), micros(next()));
        self.surveyor.health.lock().learn_of_wait(&confirmed);
        let confirmed = connection.read(confirmed).map_err(unconfirmed)?;
        // A replica that missed this WAIT is not waited for again.
        // One that ended early, with another client's, says little about the next.
        let usual = self.blocked.load(Ordering::Relaxed) * 3 / 4;
        let blocked =
            if confirmed >= replicas { after.saturating_sub(before).max(usual) } else { 0 };
        self.blocked.store(blocked.min(wait.as_micros() as u64), Ordering::Relaxed);
        Ok(Learnt { news, confirmed })
    }
}
