//! Notices that the store has lost its data, as after a wipe or a restore from a snapshot.
//!
//! Whoever finds that out writes a new marker, and a key that stands for the grace while it lasts.
//! Every transaction tests the marker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use bytes::Bytes;
use lock_core::BackendError;
use lock_core::backend::{Doubt, Notices, OwnerToken, round_up};
use parking_lot::Mutex;

use crate::cluster::session::Session;
use crate::format::layout::Layout;
use crate::rpc::{Compare, Header, KeyValue, LeaseGrant, Put, Range, RangeResponse, Status, Txn};

const MARKER: &str = "marker";
const GRACE: &str = "grace";
const FORCED: &str = "forced";

/// With a patrol twice a second, holders have confirmed or stopped before the usual grace ends.
const CONFIRM_WITHIN: Duration = Duration::from_secs(1);

/// The two numbers of a [`lead`] are not read at quite the same moment.
const LEAD_SKEW: i64 = 16;

pub(crate) struct Marker {
    layout: Layout,
    grace: Duration,
    notices: Notices,
    known: Mutex<Option<Arc<Incarnation>>>,
}

/// The time since the store may last have lost locks.
pub(crate) struct Incarnation {
    /// The test that it goes on.
    pub(crate) lasts: Compare,
    cluster: u64,
    past_grace: AtomicBool,
    highest_revision: AtomicI64,
    /// The store has gone back in time, or is another cluster, though the marker is the same.
    broken: AtomicBool,
    forced_releases: AtomicI64,
}

impl Incarnation {
    pub(crate) fn grants(&self) -> bool {
        self.past_grace.load(Relaxed) && !self.broken.load(Relaxed)
    }

    /// No answer to a later request may be below this.
    pub(crate) fn floor(&self) -> i64 {
        self.highest_revision.load(Relaxed)
    }

    /// Whether an answer comes from this incarnation, given the `floor` before its request.
    pub(crate) fn explains(&self, header: &Header, floor: i64) -> bool {
        self.highest_revision.fetch_max(header.revision, Relaxed);
        self.broken.fetch_or(header.cluster_id != self.cluster || header.revision < floor, Relaxed);
        !self.broken.load(Relaxed)
    }

    fn has_marker(&self, marker: &KeyValue) -> bool {
        self.lasts.value.as_ref() == Some(&marker.value)
    }
}

impl Marker {
    pub(crate) fn new(layout: Layout, grace: Duration, notices: Notices) -> Self {
        Self { layout, grace, notices, known: Mutex::default() }
    }

    pub(crate) fn range(layout: &Layout) -> Range {
        Range::of_prefix(layout.own_key(""))
    }

    pub(crate) fn known(&self) -> Option<Arc<Incarnation>> {
        self.known.lock().clone()
    }

    pub(crate) fn grace(&self) -> Duration {
        self.grace
    }

    /// The write that tells the holders of `key` to check their leases at their next patrol.
    pub(crate) fn announcement(&self, key: &str) -> Txn {
        let put = Put { key: self.layout.own_key(FORCED), value: key.to_owned().into(), lease: 0 };
        Txn { success: vec![put.into()], ..Txn::default() }
    }

    /// Reads the store's own keys, tells holders any news, and writes a new marker if one is due.
    pub(crate) async fn survey(
        &self,
        session: &Session,
        patience: Duration,
    ) -> Result<Arc<Incarnation>, BackendError> {
        loop {
            let known = self.known();
            let floor = known.as_ref().map_or(0, |known| known.floor());
            let link = session.link().await?;
            let RangeResponse { header, kvs, .. } =
                session.call_on(&link, Self::range(&self.layout), patience.into()).await?;
            let [marker, grace, forced] = [MARKER, GRACE, FORCED]
                .map(|name| self.layout.own_key(name))
                .map(|key| kvs.iter().find(|kv| kv.key == key));
            let is_sound = |marker: &&KeyValue| match &known {
                Some(known) if known.has_marker(marker) => known.explains(&header, floor),
                _ => marker.value.starts_with(cluster_name(&header).as_bytes()),
            };
            let mut sound = marker.filter(is_sound);
            if let Some(marker) = sound.filter(|_| !link.is_vetted.load(Relaxed))
                && was_restored(&marker.value, lead(session, patience).await?)
            {
                sound = None;
            }
            let Some(marker) = sound else {
                self.doubt(known.is_some());
                self.replace(marker, &header, session, patience).await?;
                continue;
            };
            let incarnation = self.adopt(marker, &header, forced);
            incarnation.past_grace.fetch_or(grace.is_none(), Relaxed);
            self.hear_of(forced, &incarnation);
            link.is_vetted.store(true, Relaxed);
            return Ok(incarnation);
        }
    }

    fn adopt(
        &self,
        marker: &KeyValue,
        header: &Header,
        forced: Option<&KeyValue>,
    ) -> Arc<Incarnation> {
        let mut known = self.known.lock();
        if let Some(same) = known.as_ref().filter(|known| known.has_marker(marker)) {
            return Arc::clone(same);
        }
        let [key, value] = [&marker.key, &marker.value].map(|it| Bytes::copy_from_slice(it));
        let new = Arc::new(Incarnation {
            lasts: Compare::has_value(key, value),
            cluster: header.cluster_id,
            past_grace: false.into(),
            highest_revision: header.revision.into(),
            broken: false.into(),
            forced_releases: forced.map_or(0, |forced| forced.version).into(),
        });
        let had_another = known.replace(Arc::clone(&new)).is_some();
        drop(known);
        self.doubt(had_another);
        new
    }

    fn doubt(&self, may_hold_locks: bool) {
        if may_hold_locks {
            tracing::warn!("etcd may have lost its data; holders must confirm their locks");
            self.notices.doubt(Doubt::ConfirmWithin(CONFIRM_WITHIN), |_| true);
        }
    }

    fn hear_of(&self, forced: Option<&KeyValue>, incarnation: &Incarnation) {
        let Some(forced) = forced else { return };
        let news = forced.version - incarnation.forced_releases.swap(forced.version, Relaxed);
        match (news, str::from_utf8(&forced.value)) {
            (0, _) => {}
            (1, Ok(key)) => self.notices.doubt_key(key),
            _ => self.notices.doubt_leases(),
        }
    }

    async fn replace(
        &self,
        old: Option<&KeyValue>,
        header: &Header,
        session: &Session,
        patience: Duration,
    ) -> Result<(), BackendError> {
        let key = self.layout.own_key(MARKER);
        let test = match old {
            Some(old) => Compare::has_value(key.clone(), old.value.clone()),
            None => Compare::is_empty(Range::of_key(key.clone())),
        };
        let lead = lead(session, patience).await?.map_or("-".to_owned(), |lead| lead.to_string());
        let value = format!("{}{lead} {}", cluster_name(header), OwnerToken::random()).into();
        let mut writes = vec![Put { key, value, lease: 0 }.into()];
        if !self.grace.is_zero() {
            let seconds = round_up(self.grace, Duration::from_secs(1)) as i64;
            let lease = session.call(LeaseGrant { seconds, id: 0 }, patience).await?.id;
            writes.push(Put { key: self.layout.own_key(GRACE), value: Bytes::new(), lease }.into());
        }
        session.call(Txn::when(test, writes), patience).await.map(drop)
    }
}

fn cluster_name(header: &Header) -> String {
    format!("{:x} ", header.cluster_id)
}

/// How far the revision is ahead of Raft's log. `None` if the server does not say.
async fn lead(session: &Session, patience: Duration) -> Result<Option<i64>, BackendError> {
    match session.call(Status {}, patience).await {
        Ok(status) if status.applied_index == 0 => Ok(None),
        Ok(status) => Ok(Some(status.header.revision - status.applied_index as i64)),
        Err(error) if error.is_transient() => Err(error),
        Err(_) => Ok(None),
    }
}

/// Each revision takes an entry of the log, so the lead grows only when a restore starts a new log.
fn was_restored(marker: &[u8], lead: Option<i64>) -> bool {
    let then = str::from_utf8(marker).ok().and_then(|it| it.split(' ').nth(1)?.parse::<i64>().ok());
    lead.zip(then).is_some_and(|(now, then)| now > then.saturating_add(LEAD_SKEW))
}
