//! Turns the reply of `inspect.lua` into a [`LockInfo`].

use std::collections::HashMap;
use std::time::Duration;

use lock_core::{BackendError, HolderInfo, HolderState, LockInfo, Mode, WaiterInfo};
use redis::Value;

use crate::format::record::{self, Record};

type Reply = ((u64, u64), Option<Vec<u8>>, i64, Vec<String>, HashMap<String, f64>, Vec<String>);

pub(crate) fn read(key: &str, reply: Value) -> Result<LockInfo, BackendError> {
    let ((seconds, micros), value, time_to_live, waiters, expiries, members): Reply =
        redis::from_redis_value(reply)
            .map_err(|_| BackendError::new("Redis gave an unreadable snapshot"))?;
    let now = Duration::from_secs(seconds) + Duration::from_micros(micros);
    // Tokens and tickets are drawn from the server's clock.
    let age = |token: u64| now.saturating_sub(Duration::from_micros(token));
    let until = |millis: u64| Duration::from_millis(millis).checked_sub(now);
    let holder = |record: Record<'_>, time_left| HolderInfo {
        caller: Some(record.caller),
        mode: record.mode,
        state: record.state,
        fence: record.token,
        age: record.token.map(age),
        time_left,
    };

    let time_left = u64::try_from(time_to_live).ok().map(Duration::from_millis);
    let holders = match value.as_deref().map(String::from_utf8_lossy) {
        None => Vec::new(),
        Some(value) if value.starts_with("dl1:g|") && !members.is_empty() => {
            let live = members.iter().filter_map(|member| {
                let record = record::parse(member)?;
                let time_left = until(*expiries.get(record.owner)? as u64)?;
                Some(holder(record, Some(time_left)))
            });
            live.collect()
        }
        Some(value) => vec![
            record::parse(&value)
                .map_or_else(|| foreign(time_left), |sole| holder(sole, time_left)),
        ],
    };

    let mut queue: Vec<(u64, WaiterInfo)> = waiters
        .iter()
        .filter_map(|entry| {
            let mut fields = entry.splitn(4, ' ');
            let ticket = fields.next()?.parse().ok()?;
            until(fields.next()?.parse().ok()?)?;
            let Record { caller, mode, .. } = record::parse(fields.nth(1)?)?;
            Some((ticket, WaiterInfo { caller, mode, age: age(ticket) }))
        })
        .collect();
    queue.sort_by_key(|(ticket, _)| *ticket);
    Ok(LockInfo::new(key, holders, queue.into_iter().map(|(_, waiter)| waiter).collect()))
}

fn foreign(time_left: Option<Duration>) -> HolderInfo {
    HolderInfo {
        caller: None,
        mode: Mode::Exclusive,
        state: HolderState::Active,
        fence: None,
        age: None,
        time_left,
    }
}
