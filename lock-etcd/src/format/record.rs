//! The value of an entry that this library wrote.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use lock_core::backend::{Claim, OwnerToken};
use lock_core::{Caller, Mode};
use prost::Message;

const MAGIC: &[u8] = b"dl1";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Record {
    pub(crate) owner: OwnerToken,
    pub(crate) mode: Mode,
    pub(crate) stage: Stage,
    /// Orders the entries that one transaction made.
    pub(crate) rank: u64,
    /// Rises with each write, so that a late one which expects an older value has no effect.
    pub(crate) serial: u64,
    /// A holder's token. In the write that grants, it is `None`, and that write's revision counts.
    pub(crate) token: Option<u64>,
    /// When it joined or was granted, by the writer's wall clock. Only for inspection.
    pub(crate) since: Duration,
    pub(crate) offer: Option<Offer>,
    pub(crate) caller: Caller,
}

/// In the order of their stored numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Waiting,
    Active,
    Revoked,
    Lingering,
}

/// A waiter's leave for whoever lets it in to grant it the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Offer {
    /// A lease of its own that is as long as it wants.
    pub(crate) lease: i64,
    pub(crate) good_for: Duration,
}

#[derive(Message)]
struct Stored {
    #[prost(bytes = "vec", tag = "1")]
    owner: Vec<u8>,
    #[prost(string, tag = "2")]
    mode: String,
    #[prost(uint32, tag = "3")]
    stage: u32,
    #[prost(uint64, tag = "4")]
    rank: u64,
    #[prost(uint64, tag = "5")]
    serial: u64,
    #[prost(uint64, optional, tag = "6")]
    token: Option<u64>,
    #[prost(uint64, tag = "7")]
    since_millis: u64,
    #[prost(int64, optional, tag = "8")]
    offered_lease: Option<i64>,
    #[prost(uint64, tag = "9")]
    offer_millis: u64,
    #[prost(string, tag = "10")]
    host: String,
    #[prost(uint32, tag = "11")]
    process: u32,
    #[prost(string, tag = "12")]
    function: String,
    #[prost(string, optional, tag = "13")]
    label: Option<String>,
}

pub(crate) fn wall_clock() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Record {
    pub(crate) fn new(claim: &Claim, stage: Stage, rank: u64) -> Self {
        Self {
            owner: claim.owner(),
            mode: claim.mode(),
            stage,
            rank,
            serial: 0,
            token: None,
            since: wall_clock(),
            offer: None,
            caller: claim.caller(),
        }
    }

    pub(super) fn encode(&self) -> Bytes {
        let stored = Stored {
            owner: u128::from(self.owner).to_be_bytes().into(),
            mode: self.mode.to_string(),
            stage: self.stage as u32,
            rank: self.rank,
            serial: self.serial,
            token: self.token,
            since_millis: self.since.as_millis() as u64,
            offered_lease: self.offer.map(|offer| offer.lease),
            offer_millis: self.offer.map_or(0, |offer| offer.good_for.as_millis() as u64),
            host: self.caller.host.to_string(),
            process: self.caller.process,
            function: self.caller.function.to_string(),
            label: self.caller.label.as_deref().map(str::to_owned),
        };
        [MAGIC, &stored.encode_to_vec()].concat().into()
    }

    /// `None` for the value of another client, or of a later format.
    pub(super) fn decode(value: &[u8]) -> Option<Self> {
        let stored = Stored::decode(value.strip_prefix(MAGIC)?).ok()?;
        let stages = [Stage::Waiting, Stage::Active, Stage::Revoked, Stage::Lingering];
        let good_for = Duration::from_millis(stored.offer_millis);
        Some(Self {
            owner: u128::from_be_bytes(stored.owner.try_into().ok()?).into(),
            mode: stored.mode.parse().ok()?,
            stage: *stages.get(stored.stage as usize)?,
            rank: stored.rank,
            serial: stored.serial,
            token: stored.token,
            since: Duration::from_millis(stored.since_millis),
            offer: stored.offered_lease.map(|lease| Offer { lease, good_for }),
            caller: Caller {
                host: stored.host.into(),
                process: stored.process,
                function: stored.function.into(),
                label: stored.label.map(Into::into),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_form_and_no_damage_to_it_panics() {
        let value =
            b"dl1\x0a\x10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xab\x12\x0apermits(3)\x18\x02\x20\x04\
            \x28\x05\x30\x06\x38\x07\x40\x08\x48\x09\x52\x01h\x58\x0b\x62\x01f\x6a\x01l";
        let record = Record {
            owner: 0xab.into(),
            mode: Mode::Permits(3),
            stage: Stage::Revoked,
            rank: 4,
            serial: 5,
            token: Some(6),
            since: Duration::from_millis(7),
            offer: Some(Offer { lease: 8, good_for: Duration::from_millis(9) }),
            caller: Caller {
                host: "h".into(),
                process: 11,
                function: "f".into(),
                label: Some("l".into()),
            },
        };
        assert_eq!(record.encode(), value[..]);
        assert_eq!(Record::decode(value), Some(record));

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut damaged = value[..random.usize(1..=value.len())].to_vec();
            let at = random.usize(..damaged.len());
            damaged[at] = random.u8(..);
            if let Some(read) = Record::decode(&damaged) {
                assert_eq!(Record::decode(&read.encode()).map(|it| it.owner), Some(read.owner));
            }
        }
    }
}
