//! The steps of a compare-and-swap on a key's row.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use crate::store::batch::{Argument, Batched, bigint, column, listed, micros, random_id};
use crate::store::record::Columns;

/// The key that a step is for, and how long its callers wait.
#[derive(Clone)]
pub(crate) struct KeyRequest {
    pub(crate) key: Arc<str>,
    pub(crate) patience: Duration,
}

pub(crate) struct Load(pub(crate) KeyRequest);

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) now: u64,
    /// No token or ticket of this key is higher.
    pub(crate) last_number: u64,
    /// `None` if the key has no row.
    pub(crate) revision: Option<i64>,
    /// How much longer the client that set the revision has the row to itself.
    pub(crate) turn_left: Duration,
    pub(crate) columns: Columns,
}

/// Asks for the next turn to write. A later load shows `revision` if it was given.
pub(crate) struct Reserve {
    pub(crate) request: KeyRequest,
    pub(crate) revision: i64,
    pub(crate) length: Duration,
}

/// What to write.
pub(crate) struct Change {
    pub(crate) columns: Columns,
    pub(crate) leases: BTreeMap<u64, u64>,
    /// The numbers used are the `drawn` that follow `last_number`.
    pub(crate) last_number: u64,
    pub(crate) drawn: u64,
    /// An active holder goes, or the row does.
    pub(crate) evicts: bool,
    /// Hand-offs to other processes, which the server sends when it commits.
    pub(crate) notices: Vec<String>,
}

pub(crate) struct Save {
    pub(crate) request: KeyRequest,
    pub(crate) expected: i64,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Swap {
    Saved,
    /// Another client wrote first.
    Outrun,
    /// A holder would go, and a transaction that checked a lease on this key is committing.
    Pinned,
}

impl Batched for Load {
    type Answer = Snapshot;

    const SQL: &'static str = "SELECT *, {marker} FROM {_load}($1) ORDER BY n";

    fn key(&self) -> &str {
        &self.0.key
    }

    fn patience(&self) -> Duration {
        self.0.patience
    }

    fn arguments<'a>(_: &[&'a Self]) -> Vec<Argument<'a>> {
        Vec::new()
    }

    fn answers(rows: &[Row], _: usize) -> Result<Vec<Snapshot>, Error> {
        rows.iter().map(snapshot).collect()
    }
}

fn snapshot(row: &Row) -> Result<Snapshot, Error> {
    let number = |name| row.try_get(name).map(|n: Option<i64>| n.unwrap_or(0).cast_unsigned());
    let now = number("moment")?;
    Ok(Snapshot {
        now,
        last_number: number("last_number")?,
        revision: row.try_get("revision")?,
        turn_left: Duration::from_micros(number("turn_until")?.saturating_sub(now)),
        columns: Columns {
            expires: row.try_get("expires")?,
            body: row.try_get("body")?,
            owner: row.try_get("owner")?,
            fence: row.try_get("fence")?,
            since: row.try_get("since")?,
        },
    })
}

impl Batched for Reserve {
    type Answer = ();

    const SQL: &'static str = "SELECT {_reserve}($1, $2, $3)";

    fn key(&self) -> &str {
        &self.request.key
    }

    fn patience(&self) -> Duration {
        self.request.patience
    }

    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>> {
        vec![
            column(calls, Type::INT8_ARRAY, |call| call.revision),
            column(calls, Type::INT8_ARRAY, |call| micros(call.length)),
        ]
    }

    fn answers(_: &[Row], count: usize) -> Result<Vec<()>, Error> {
        Ok(vec![(); count])
    }
}

impl Batched for Save {
    type Answer = Swap;

    const SQL: &'static str = "SELECT *, {marker} FROM {_save}($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";

    fn key(&self) -> &str {
        &self.request.key
    }

    fn patience(&self) -> Duration {
        self.request.patience
    }

    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>> {
        vec![
            column(calls, Type::INT8_ARRAY, |call| call.expected),
            column(calls, Type::INT8_ARRAY, |_| random_id()),
            column(calls, Type::INT8_ARRAY, |call| bigint(call.change.last_number)),
            column(calls, Type::INT8_ARRAY, |call| bigint(call.change.drawn)),
            column(calls, Type::BOOL_ARRAY, |call| call.change.evicts),
            column(calls, Type::INT8_ARRAY, |call| call.change.columns.expires),
            column(calls, Type::BYTEA_ARRAY, |call| &call.change.columns.body),
            column(calls, Type::BYTEA_ARRAY, |call| &call.change.columns.owner),
            column(calls, Type::INT8_ARRAY, |call| call.change.columns.fence),
            column(calls, Type::INT8_ARRAY, |call| call.change.columns.since),
            column(calls, Type::TEXT_ARRAY, |call| array_text(&call.change, |fence, _| fence)),
            column(calls, Type::TEXT_ARRAY, |call| array_text(&call.change, |_, end| end)),
            column(calls, Type::TEXT_ARRAY, |call| call.change.notices.join(" ")),
        ]
    }

    fn answers(rows: &[Row], count: usize) -> Result<Vec<Swap>, Error> {
        let flags = listed(rows, "saved", count)?.into_iter().zip(listed(rows, "pinned", count)?);
        let swap = |flags| match flags {
            (true, _) => Swap::Saved,
            (_, true) => Swap::Pinned,
            _ => Swap::Outrun,
        };
        Ok(flags.map(swap).collect())
    }
}

/// One array of the general form, as text, because an array of arrays cannot be ragged.
fn array_text(change: &Change, pick: fn(u64, u64) -> u64) -> Option<String> {
    change.columns.owner.is_none().then(|| {
        let numbers =
            change.leases.iter().map(|(&fence, &end)| bigint(pick(fence, end)).to_string());
        format!("{{{}}}", numbers.collect::<Vec<_>>().join(","))
    })
}
