//! The serialised form of a snapshot, which `lockctl --json` documents.

use std::time::Duration;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::claim::Caller;
use super::inspection::{HolderInfo, LockInfo, WaiterInfo};

macro_rules! fields {
    ($serializer:ident, $type:literal { $($name:literal: $value:expr),+ $(,)? }) => {{
        let mut out = $serializer.serialize_struct($type, [$($name),+].len())?;
        $(out.serialize_field($name, &$value)?;)+
        out.end()
    }};
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Only its snapshot knows whether it is gathering.
struct Holder<'a>(&'a LockInfo, &'a HolderInfo);

impl Serialize for LockInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let holders: Vec<_> = self.holders.iter().map(|holder| Holder(self, holder)).collect();
        fields!(serializer, "LockInfo" { "key": self.key, "holders": holders, "waiters": self.waiters })
    }
}

impl Serialize for Holder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(lock, holder) = *self;
        fields!(serializer, "HolderInfo" {
            "caller": holder.caller,
            "mode": holder.mode.to_string(),
            "state": holder.state.to_string(),
            "gathering": lock.is_gathering(holder),
            "fence": holder.fence,
            "age_ms": holder.age.map(millis),
            "time_left_ms": holder.time_left.map(millis),
        })
    }
}

impl Serialize for WaiterInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fields!(serializer, "WaiterInfo" {
            "caller": self.caller,
            "mode": self.mode.to_string(),
            "age_ms": millis(self.age),
        })
    }
}

impl Serialize for Caller {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fields!(serializer, "Caller" {
            "host": self.host,
            "process": self.process,
            "function": self.function,
            "label": self.label.as_deref(),
        })
    }
}
