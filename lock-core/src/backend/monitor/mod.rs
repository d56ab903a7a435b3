//! Decides when a server that can lose leases may grant them. No I/O.
//!
//! The store keeps a *marker* that names its server and says when the present *incarnation* began.
//! A marker that is missing or names another server shows a flush, a restart or a failover, to
//! every process alike. Whoever sees that first writes a new one. For the *grace* that follows
//! nothing is granted, and holders must confirm their leases or stop.
//!
//! A backend reads the marker and the store's time after each grant, in the same round trip, and
//! asks [`Monitor::is_unchanged`]. If it is not, and about once a second anyway, the backend
//! describes the server to [`Monitor::observe`], and takes each step that it is given.

mod backing;
mod clock;
mod field;
mod forced;
mod marker;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::backing::Backing;
pub use self::clock::{LocalClocks, StoreTime};
use self::clock::{Reference, Shift, Stamp};
use self::field::field;
use self::forced::Forced;
use self::marker::{Cause, Marker};
use super::error::BackendError;
use super::notices::Doubt;
use super::owner::OwnerToken;
use super::store_info::{Finding, Guarantee};
use crate::time::rules::PATROL;

/// How long before a grace ends a holder must have confirmed its lease or begun to stop.
const TIME_TO_STOP: Duration = Duration::from_millis(400);

/// The least time for that, when a holder hears of a grace just before its end.
const LEAST_TIME_TO_CONFIRM: Duration = Duration::from_millis(300);

/// The lengths of time that a [`Monitor`] works with.
#[derive(Clone, Copy, Debug)]
pub struct Periods {
    /// The grace after a first use, a restart, a flush or a step of the clock.
    pub restart_grace: Duration,
    /// The grace after a failover.
    pub failover_grace: Duration,
    /// How long a replica that has gone still counts as one that could be promoted.
    pub replica_memory: Duration,
}

impl Periods {
    /// Whether these graces keep a second holder out. A failover's must be at least `provisional`,
    /// which is how long a lease that a replica lacks may be believed.
    pub fn findings(&self, provisional: Duration) -> [Finding; 2] {
        let guarantee = Guarantee::ExcludesThroughFailover;
        let through_failover = judge(guarantee, "failover_grace", self.failover_grace, provisional);
        [judge_restart_grace(self.restart_grace), through_failover]
    }
}

/// Whether `grace` gives holders the time to hear of a loss at their next patrol, and to stop.
pub fn judge_restart_grace(grace: Duration) -> Finding {
    let to_stop = PATROL + LEAST_TIME_TO_CONFIRM + TIME_TO_STOP;
    judge(Guarantee::ExcludesThroughRestart, "restart_grace", grace, to_stop)
}

fn judge(guarantee: Guarantee, name: &str, grace: Duration, least: Duration) -> Finding {
    match grace >= least {
        true => guarantee.holds(format!("nothing is granted for {grace:?}, while holders stop")),
        false => guarantee.fails(format!("{name} is {grace:?}, and holders need {least:?}")),
    }
}

/// What a server says about itself.
#[derive(Clone, Debug, Default)]
pub struct Server {
    /// Differs between servers, and after each restart. Empty if the server does not say.
    pub id: String,
    /// Names its latest promotion, if it has had one.
    pub term: Option<String>,
    /// Something other than its id shows that it has restarted.
    pub restarted: bool,
    /// How many replicas could be promoted in its place.
    pub replicas: usize,
    /// How many of those are keeping up with it.
    pub responsive: usize,
}

/// One look at the marker.
#[derive(Clone, Copy, Debug)]
pub struct Reading<'a> {
    /// `None` if the store has no marker.
    pub marker: Option<&'a [u8]>,
    /// The store's time, from the same request.
    pub time: StoreTime,
    /// The [`uptime`](super::uptime) before its connection was opened.
    pub connected: Duration,
}

/// What a backend does after a reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing more.
    Done,
    /// Store this marker if the one that was read is still there, and then read again.
    Write(String),
    /// The reading crossed with a newer one.
    ReadAgain,
    /// A newer connection has found another server, so this one must not be used.
    Reconnect,
}

/// Names one incarnation. A grant counts only if it was asked for and answered within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incarnation(u64);

/// Why a server may not grant now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    /// Its marker has yet to be read or written.
    Unknown,
    /// This much of its grace is left.
    Grace(Duration),
}

impl Closed {
    /// The error for a call that was not sent to `server`.
    pub fn into_error(self, server: &str) -> BackendError {
        match self {
            Self::Unknown => BackendError::unavailable(format!(
                "{server} changed during the call, and has yet to be checked"
            )),
            Self::Grace(left) => BackendError::unavailable(format!(
                "{server} is new, has lost data or has stepped its clock, and grants nothing for \
                 {left:.1?} so that earlier holders can stop"
            ))
            .with_retry_after(left),
        }
    }
}

/// What one process knows of the server at one address.
#[derive(Debug)]
pub struct Monitor {
    /// They may change when more is known of the server.
    pub periods: Periods,
    known: Option<Known>,
    /// A new incarnation is due, and holders have been told, but it is not yet in the store.
    unsettled: bool,
    /// Older connections may lead to a server that has been replaced.
    connected_since: Duration,
    grace_until: Duration,
    /// The marker's clock offsets look wrong from here, and are replaced after the grace.
    restamp: bool,
    /// How many forced releases there had been when holders were last told of them.
    forced_told: u64,
}

#[derive(Debug)]
struct Known {
    marker: Marker,
    text: Vec<u8>,
    /// The reading that last changed `text`.
    changed: Duration,
    reference: Reference,
    store_time: u64,
    responsive: usize,
}

impl Monitor {
    /// A monitor that has seen nothing, and so admits nothing.
    pub fn new(periods: Periods) -> Self {
        Self {
            periods,
            known: None,
            unsettled: false,
            connected_since: Duration::ZERO,
            grace_until: Duration::ZERO,
            restamp: false,
            forced_told: 0,
        }
    }

    /// The incarnation under which the server may grant now.
    ///
    /// # Errors
    /// It may not.
    pub fn admission(&self, now: Duration) -> Result<Incarnation, Closed> {
        match &self.known {
            Some(known) if !self.unsettled => match self.grace_until.saturating_sub(now) {
                Duration::ZERO => Ok(Incarnation(known.marker.incarnation)),
                left => Err(Closed::Grace(left)),
            },
            _ => Err(Closed::Unknown),
        }
    }

    /// Whether it must observe the server before it can say when that may grant.
    pub fn is_unknown(&self) -> bool {
        self.known.is_none() || self.unsettled
    }

    /// The marker as it was last read.
    pub fn marker(&self) -> &[u8] {
        self.known.as_ref().map_or(&[], |known| &known.text)
    }

    /// What to store in place of that [`marker`](Self::marker), so that every process hears at its
    /// next patrol that the release of `key` was forced.
    pub fn announcement(&self, key: &str) -> Option<String> {
        let marker = &self.known.as_ref()?.marker;
        Some(Marker { forced: marker.forced.and(key), ..marker.clone() }.to_string())
    }

    /// Which keys' holders must check their leases, if a release has been announced since this was
    /// last asked.
    pub fn take_announced(&mut self) -> Option<impl Fn(&str) -> bool + Send + Sync + use<>> {
        let forced = self.known.as_ref()?.marker.forced;
        let told = std::mem::replace(&mut self.forced_told, forced.count);
        (told != forced.count).then_some(move |key: &str| forced.may_include(key, told))
    }

    /// Answers count only from connections that were opened at this [`uptime`](super::uptime) or later.
    pub fn connected_since(&self) -> Duration {
        self.connected_since
    }

    /// The most replicas that any process has seen this server have lately.
    pub fn replicas(&self) -> usize {
        self.known.as_ref().map_or(0, |known| known.marker.replicas)
    }

    /// For how long fewer than that have kept up.
    pub fn short_for(&self) -> Duration {
        let Some(known) = &self.known else { return Duration::ZERO };
        known.marker.short_since.map_or(Duration::ZERO, |since| between(since, known.store_time))
    }

    /// Whether the store's clock can have shown `time` without a step.
    pub fn is_plausible(&self, time: StoreTime) -> bool {
        self.known.as_ref().is_some_and(|known| known.reference.shows_step(time) == Some(false))
    }

    /// Whether a reading holds no news. If it may, the server must be [observed](Self::observe).
    pub fn is_unchanged(&self, reading: &Reading<'_>) -> bool {
        let same = self.known.as_ref().is_some_and(|known| reading.marker == Some(&known.text));
        let restamp_due = self.restamp && reading.time.received >= self.grace_until;
        same && !restamp_due
            && reading.connected >= self.connected_since
            && self.is_plausible(reading.time)
    }

    /// Forgets the marker, when it has moved to another key or server.
    pub fn forget(&mut self) {
        (self.known, self.unsettled) = (None, false);
    }

    /// Takes in a reading from a primary. Gives the next step, and what to tell its holders first.
    pub fn observe(
        &mut self,
        reading: &Reading<'_>,
        server: &Server,
        local: LocalClocks,
    ) -> (Step, Option<Doubt>) {
        if reading.connected < self.connected_since {
            return (Step::Reconnect, None);
        }
        if let Some(known) = &self.known
            && reading.marker != Some(&known.text)
            && reading.time.sent < known.changed
        {
            return (Step::ReadAgain, None);
        }
        let stored = reading.marker.and_then(Marker::parse);
        let cause = self.discontinuity(stored.as_ref(), server, reading.time);
        match (stored, cause) {
            (Some(marker), None) => self.adopt(marker, reading, server, local),
            (stored, cause) => {
                self.begin(stored, cause.unwrap_or(Cause::Restart), reading, server, local)
            }
        }
    }

    /// Why the stored marker cannot stand, if it cannot.
    fn discontinuity(
        &self,
        stored: Option<&Marker>,
        server: &Server,
        time: StoreTime,
    ) -> Option<Cause> {
        let term = server.term.as_deref().map(field);
        let Some(marker) = stored else {
            // The marker may not have reached this server before its promotion.
            return Some(if term.is_some() { Cause::Failover } else { Cause::Restart });
        };
        let replaced = server.restarted || marker.server != field(&server.id);
        if term.is_some_and(|term| term != marker.term) || (replaced && marker.replicas > 0) {
            return Some(Cause::Failover);
        }
        let known = self.known_as(marker);
        let stepped = known.is_some_and(|known| known.reference.shows_step(time) == Some(true));
        let in_grace = known.is_some() && time.received < self.grace_until;
        let cause = if in_grace || !self.grace_left(marker, time).is_zero() {
            marker.cause
        } else {
            Cause::Restart
        };
        (replaced || stepped || marker.since > time.micros).then_some(cause)
    }

    fn begin(
        &mut self,
        stored: Option<Marker>,
        cause: Cause,
        reading: &Reading<'_>,
        server: &Server,
        local: LocalClocks,
    ) -> (Step, Option<Doubt>) {
        let random = || u128::from(OwnerToken::random()) as u64;
        let id = field(&server.id);
        let earlier = stored.as_ref().or(self.known.as_ref().map(|known| &known.marker));
        let remembered = earlier.filter(|earlier| earlier.server == id);
        let marker = Marker {
            lineage: stored.as_ref().map_or_else(random, |stored| stored.lineage),
            incarnation: random(),
            cause,
            since: reading.time.micros,
            term: field(server.term.as_deref().unwrap_or_default()),
            replicas: remembered.map_or(0, |earlier| earlier.replicas),
            short_since: None,
            stamp: Stamp::new(reading.time, local),
            forced: Forced::default(),
            server: id,
        };
        let marker = self.with_replicas(marker, server, reading.time);
        let doubt = self.doubt(&marker, reading);
        (self.unsettled, self.connected_since) = (true, reading.connected);
        (Step::Write(marker.to_string()), doubt)
    }

    fn adopt(
        &mut self,
        marker: Marker,
        reading: &Reading<'_>,
        server: &Server,
        local: LocalClocks,
    ) -> (Step, Option<Doubt>) {
        let time = reading.time;
        let same = self.known_as(&marker);
        let own = same.map(|known| known.reference).filter(|own| own.shows_step(time).is_some());
        let mut doubt = None;
        if same.is_none() {
            (doubt, self.forced_told) = (self.doubt(&marker, reading), marker.forced.count);
            self.close_for(self.grace_left(&marker, time), time);
            if self.known.is_some() {
                self.connected_since = reading.connected;
            }
        }
        if own.is_none() {
            let shift = marker.stamp.shift(time, local);
            self.restamp = shift != Shift::None;
            // It may be this machine's clock that is wrong, so only this process waits.
            if shift == Shift::Forward {
                self.close_for(self.periods.restart_grace, time);
            }
        }

        let mut wanted = self.with_replicas(marker.clone(), server, time);
        if self.restamp && time.received >= self.grace_until {
            (wanted.stamp, self.restamp) = (Stamp::new(time, local), false);
        }
        let step = if wanted == marker { Step::Done } else { Step::Write(wanted.to_string()) };
        let text = reading.marker.unwrap_or_default().to_vec();
        let unchanged = self.known.as_ref().filter(|known| known.text == text);
        self.known = Some(Known {
            marker,
            text,
            changed: unchanged.map_or(time.received, |known| known.changed),
            reference: own.map_or_else(|| Reference::new(time), |own| own.refined(time)),
            store_time: time.micros,
            responsive: server.responsive,
        });
        self.unsettled = false;
        (step, doubt)
    }

    /// What the holders must do on first hearing of the incarnation that `marker` names.
    fn doubt(&self, marker: &Marker, reading: &Reading<'_>) -> Option<Doubt> {
        let StoreTime { sent, received, .. } = reading.time;
        // A server that has been a replica since it was last seen has the leases that its predecessor
        // gave. It may well lack this marker: a predecessor in a cluster may keep its own elsewhere.
        let has_inherited = |known: &Marker| ![&known.term, &field("")].contains(&&marker.term);
        let known = self.known.as_ref().map(|known| &known.marker);
        if known.is_some_and(|known| known.lineage != marker.lineage && !has_inherited(known)) {
            return Some(Doubt::Lost);
        }
        if self.unsettled && reading.connected == self.connected_since {
            return None;
        }
        Some(match self.grace_left(marker, reading.time) {
            // Too late to be ahead of a rival, and a lease that survived should not be given up.
            Duration::ZERO => Doubt::Check,
            left => {
                let left = left.saturating_sub(received.saturating_sub(sent) + TIME_TO_STOP);
                Doubt::ConfirmWithin(left.max(LEAST_TIME_TO_CONFIRM))
            }
        })
    }

    /// Brings the marker's count of replicas up to date.
    fn with_replicas(&self, mut marker: Marker, server: &Server, time: StoreTime) -> Marker {
        let has_fallen = self.known.as_ref().is_some_and(|it| server.responsive < it.responsive);
        marker.short_since.take_if(|_| has_fallen);
        let short_for = marker.short_since.map(|since| between(since, time.micros));
        let is_over = short_for.is_some_and(|short_for| short_for >= self.periods.replica_memory);
        if is_over && marker.replicas > server.replicas {
            // One at a time, since another may have gone lately while nobody looked.
            (marker.replicas, marker.short_since) = (marker.replicas - 1, None);
        }
        marker.replicas = marker.replicas.max(server.replicas);
        marker.short_since = (server.responsive < marker.replicas)
            .then(|| marker.short_since.unwrap_or(time.micros).min(time.micros));
        marker
    }

    fn known_as(&self, marker: &Marker) -> Option<&Known> {
        self.known.as_ref().filter(|known| known.marker.incarnation == marker.incarnation)
    }

    fn grace_left(&self, marker: &Marker, time: StoreTime) -> Duration {
        let grace = match marker.cause {
            Cause::Restart => self.periods.restart_grace,
            Cause::Failover => self.periods.failover_grace,
        };
        grace.saturating_sub(between(marker.since, time.micros))
    }

    fn close_for(&mut self, grace: Duration, time: StoreTime) {
        if !grace.is_zero() {
            self.grace_until = self.grace_until.max(time.received.saturating_add(grace));
        }
    }
}

fn between(earlier: u64, later: u64) -> Duration {
    Duration::from_micros(later.saturating_sub(earlier))
}
