//! The text that a store keeps about its own server. Its form is part of each stored format.
//!
//! `dl1 <lineage> <incarnation> <cause> <since> <server> <term> <replicas> <short since> <boot>
//! <boot offset> <wall offset> <forced releases> <their keys>`. A later version may add fields at the end.

use std::fmt;

use super::clock::Stamp;
use super::forced::Forced;

/// Why an incarnation began, which decides the length of its grace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// A first use, a restart, a flush or a step of the clock.
    Restart,
    /// Another primary may still be at work.
    Failover,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Marker {
    /// Random. It lasts as long as the data, through restarts and failovers.
    pub(super) lineage: u64,
    /// Random. It changes whenever leases may have been lost.
    pub(super) incarnation: u64,
    pub(super) cause: Cause,
    /// When the incarnation began, in microseconds on the store's clock.
    pub(super) since: u64,
    pub(super) server: String,
    pub(super) term: String,
    /// The most replicas that the server has had lately.
    pub(super) replicas: usize,
    /// Since when fewer than that have answered.
    pub(super) short_since: Option<u64>,
    pub(super) stamp: Stamp,
    pub(super) forced: Forced,
}

impl Marker {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = str::from_utf8(bytes).ok()?.strip_prefix("dl1 ")?.split(' ');
        let mut next = || fields.next();
        Some(Self {
            lineage: u64::from_str_radix(next()?, 16).ok()?,
            incarnation: u64::from_str_radix(next()?, 16).ok()?,
            cause: if next()? == "restart" { Cause::Restart } else { Cause::Failover },
            since: next()?.parse().ok()?,
            server: next()?.to_owned(),
            term: next()?.to_owned(),
            replicas: next()?.parse().ok()?,
            short_since: Some(next()?.parse().ok()?).filter(|&since| since > 0),
            stamp: Stamp {
                boot: next()?.to_owned(),
                boot_offset: next()?.parse().ok()?,
                wall_offset: next()?.parse().ok()?,
            },
            forced: Forced {
                count: next().map_or(Ok(0), str::parse).ok()?,
                hashes: u64::from_str_radix(next().unwrap_or("0"), 16).ok()?,
            },
        })
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { lineage, incarnation, since, server, term, replicas, .. } = self;
        let Stamp { boot, boot_offset, wall_offset } = &self.stamp;
        let cause = match self.cause {
            Cause::Restart => "restart",
            Cause::Failover => "failover",
        };
        let (short_since, Forced { count, hashes }) = (self.short_since.unwrap_or(0), self.forced);
        write!(
            f,
            "dl1 {lineage:016x} {incarnation:016x} {cause} {since} {server} {term} {replicas} \
             {short_since} {boot} {boot_offset} {wall_offset} {count} {hashes:x}"
        )
    }
}
