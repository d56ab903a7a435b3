//! Finds out which server a socket leads to, and keeps that server's marker up to date.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::monitor::{LocalClocks, Reading, Step, StoreTime};
use lock_core::backend::{Doubt, uptime};
use parking_lot::Mutex;
use redis::{Cmd, Pipeline, Value};

use super::connection::Connection;
use super::context::Context;
use super::health::Health;
use super::info::Info;
use super::membership::Membership;
use super::session::{Finding, Session};
use crate::failure::{Failure, Remedy};
use crate::format::layout::Slot;
use crate::safety::Arbiter;
use crate::script::source::MARK;

/// More than any one survey needs, unless other processes keep changing the marker.
const MOST_STEPS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Writes nothing.
    Look,
    /// Prepares to grant or to hold. The slot, if any, is one that the server is thought to own.
    Lock(Option<Slot>),
}

/// A server's connection, and what is known of that server.
pub(super) struct Surveyor {
    pub(super) connection: Connection,
    pub(super) context: Arc<Context>,
    pub(super) health: Arc<Mutex<Health>>,
}

/// The replies to [`Surveyor::ask_for_marker`].
struct Sighting {
    marker: Option<Vec<u8>>,
    time: StoreTime,
}

impl Sighting {
    fn reading(&self, session: &Session) -> Reading<'_> {
        Reading { marker: self.marker.as_deref(), time: self.time, connected: session.opened }
    }
}

impl Surveyor {
    /// Adds two commands, whose replies go to [`shows_no_news`](Self::shows_no_news).
    pub(super) fn ask_for_marker(&self, commands: &mut Pipeline) {
        let slot = self.health.lock().marker_slot.unwrap_or(0);
        commands.cmd("GET").arg(self.context.layout.marker(slot)).cmd("TIME");
    }

    pub(super) fn shows_no_news(
        &self,
        session: &Session,
        replies: [Value; 2],
        sent: Duration,
    ) -> bool {
        self.sighting(replies, sent)
            .is_ok_and(|seen| self.health.lock().monitor.is_unchanged(&seen.reading(session)))
    }

    /// A command that replaces the marker, if it is still `old`.
    pub(super) fn mark(&self, slot: Slot, change: Option<(&[u8], &[u8])>) -> Cmd {
        let mut command = Cmd::new();
        MARK.invoke(&mut command, change.is_some(), 1);
        command.arg(self.context.layout.marker(slot)).arg(change);
        command
    }

    /// Records on the session what it finds. It fails only if the socket must not be used again.
    pub(super) async fn survey(&self, session: &Session, purpose: Purpose) -> Result<(), Failure> {
        let finding = self.find_out(session, purpose).await?;
        *session.finding.lock() = finding;
        Ok(())
    }

    /// Has every process check its leases on `key`, which is in `slot`, at its next patrol.
    pub(super) async fn announce_forced(
        &self,
        session: &Session,
        key: &str,
        slot: Slot,
    ) -> Result<(), Failure> {
        for _ in 0..MOST_STEPS {
            self.survey(session, Purpose::Lock(Some(slot))).await?;
            let mut commands = Pipeline::new();
            {
                let Health { monitor, marker_slot, .. } = &*self.health.lock();
                let Some((new, slot)) = monitor.announcement(key).zip(*marker_slot) else { break };
                commands.add_command(self.mark(slot, Some((monitor.marker(), new.as_bytes()))));
            }
            if self.connection.send(session, &commands).await? != [Value::Int(0)] {
                break;
            }
        }
        Ok(())
    }

    async fn find_out(&self, session: &Session, purpose: Purpose) -> Result<Finding, Failure> {
        let server = &self.connection.server;
        let mut change: Option<(Vec<u8>, String)> = None;
        let mut read_membership = false;
        for _ in 0..MOST_STEPS {
            let (slot, anonymous) = {
                let health = self.health.lock();
                (health.marker_slot, health.is_anonymous())
            };
            let mut commands = Pipeline::new();
            let marks = change.is_some() || anonymous;
            if marks {
                let change = change.as_ref().map(|(old, new)| (&old[..], new.as_bytes()));
                commands.add_command(self.mark(slot.unwrap_or(0), change));
            }
            commands.cmd("INFO");
            commands.cmd("GET").arg(self.context.layout.marker(slot.unwrap_or(0))).cmd("TIME");
            let sent = uptime();
            let mut replies = self.connection.send(session, &commands).await?.into_iter();
            let mut next = || replies.next().unwrap_or(Value::Nil);
            let marked = if marks { self.connection.read::<Value>(next()).err() } else { None };
            let info = self.read_info(next())?;
            let sighting = self.sighting([next(), next()], sent);

            if info.clustered {
                self.context.sharded.store(true, Ordering::Relaxed);
            }
            if info.is_replica {
                let why =
                    format!("Redis at {server} is a replica (READONLY): locks need the primary");
                let failure = Failure::new(Remedy::FindPrimary, BackendError::unavailable(why));
                return Ok(Finding::Replica(failure));
            }
            let (clustered, now_anonymous) = (info.clustered, info.run_id.is_none());
            let membership_due = {
                let mut health = self.health.lock();
                if session.opened < health.monitor.connected_since() {
                    return Err(replaced(server));
                }
                health.learn(info, sent);
                let no_news = |seen: &Sighting| health.monitor.is_unchanged(&seen.reading(session));
                health.membership_is_due() || !sighting.as_ref().is_ok_and(no_news)
            };
            if clustered && membership_due && !std::mem::replace(&mut read_membership, true) {
                self.read_membership(session).await?;
            }
            let moved = matches!(&sighting, Err(failure) if failure.is_redirect());
            if let (true, Purpose::Lock(Some(own))) = (moved, purpose) {
                let mut health = self.health.lock();
                if health.slots().is_none() {
                    health.move_marker(Some(own));
                }
            }
            let (slot_now, wrote) = (self.health.lock().marker_slot, change.take().is_some());
            if slot_now.is_none() {
                let why = format!("Redis at {server} owns no settled slot of these locks");
                return Ok(Finding::Unmarked(BackendError::unavailable(why).into()));
            }
            if slot_now != slot || (now_anonymous && !marks) {
                continue;
            }
            let (sighting, restarted) = match (sighting, marked) {
                (Ok(sighting), None) => (sighting, false),
                (Ok(sighting), Some(uncached))
                    if !wrote && uncached.remedy == Remedy::SendSource =>
                {
                    (sighting, now_anonymous)
                }
                (Err(failure), _) | (_, Some(failure)) => return Ok(Finding::Unmarked(failure)),
            };
            match self.observe(session, &sighting, restarted) {
                Step::Done => return Ok(Finding::Primary),
                Step::Write(_) if purpose == Purpose::Look => break,
                Step::Write(new) => change = Some((sighting.marker.unwrap_or_default(), new)),
                Step::ReadAgain => {}
                Step::Reconnect => return Err(replaced(server)),
            }
        }
        let why = format!("the marker of Redis at {server} is changing");
        Ok(Finding::Unmarked(BackendError::unavailable(why).into()))
    }

    fn observe(&self, session: &Session, sighting: &Sighting, restarted: bool) -> Step {
        let database = self.connection.endpoint.database();
        let mut health = self.health.lock();
        health.limit_forgetting(uptime());
        let server = health.describe(database, restarted);
        let (step, doubt) =
            health.monitor.observe(&sighting.reading(session), &server, LocalClocks::read());
        if step == Step::Done && health.arbiter == Arbiter::Address {
            health.backing.vouch(session.opened);
        }
        let (slots, clustered) = (health.slots(), health.arbiter == Arbiter::Cluster);
        let announced = health.monitor.take_announced();
        drop(health);
        announced.into_iter().for_each(|keys| self.context.notices.doubt(Doubt::Check, keys));
        match doubt {
            // The other shards have lost nothing, and their keys cannot be told from this one's.
            Some(Doubt::Lost) if clustered && slots.is_none() => {
                let grace = self.context.safety.restart_grace;
                self.context.tell_holders(Doubt::ConfirmWithin((grace / 2).max(LEAST_TIME)), None);
            }
            Some(doubt) => self.context.tell_holders(doubt, slots),
            None => {}
        }
        step
    }

    async fn read_membership(&self, session: &Session) -> Result<(), Failure> {
        let mut commands = Pipeline::new();
        commands.cmd("CLUSTER").arg("NODES");
        let reply = self.connection.send(session, &commands).await?.pop().unwrap_or(Value::Nil);
        let text = self.connection.read::<String>(reply).unwrap_or_default();
        if let Some(membership) = Membership::parse(&text) {
            self.health.lock().learn_membership(membership, self.context.layout.fixed_slot());
        }
        Ok(())
    }

    fn read_info(&self, reply: Value) -> Result<Info, Failure> {
        match &reply {
            Value::ServerError(error) if matches!(error.code(), "NOPERM" | "ERR") => {
                Ok(Info::default())
            }
            _ => Ok(Info::parse(&self.connection.read::<String>(reply)?)),
        }
    }

    fn sighting(&self, [marker, time]: [Value; 2], sent: Duration) -> Result<Sighting, Failure> {
        let marker = self.connection.read(marker)?;
        let (seconds, micros): (u64, u64) = self.connection.read(time)?;
        let micros = seconds.saturating_mul(1_000_000).saturating_add(micros);
        Ok(Sighting { marker, time: StoreTime { micros, sent, received: uptime() } })
    }
}

/// The least time in which holders are asked to confirm.
const LEAST_TIME: Duration = Duration::from_secs(1);

pub(super) fn replaced(server: &str) -> Failure {
    let why = format!("{server} now leads to another Redis server");
    Failure::new(Remedy::FindPrimary, BackendError::unavailable(why))
}
