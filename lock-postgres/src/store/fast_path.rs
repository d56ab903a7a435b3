//! The three calls on an uncontended key. Each says no to whatever is not that simple.

use std::collections::HashMap;
use std::time::Duration;

use lock_core::backend::Claim;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use super::batch::{Argument, Batched, column, listed};
use super::numbers::{micros, random_id};
use super::record::{lone_body, owner_bytes};

/// Takes a key that has no row, and gives the fencing token.
pub(crate) struct Acquire(pub(crate) Claim);

/// Extends the lease of a lone holder.
pub(crate) struct Renew(pub(crate) Claim);

/// Deletes the row of a lone holder.
pub(crate) struct Release(pub(crate) Claim);

impl Batched for Acquire {
    type Answer = Option<u64>;

    const SQL: &'static str = include_str!("../sql/acquire.sql");

    fn may_send(&self) -> bool {
        self.0.may_send()
    }

    fn key(&self) -> &str {
        self.0.key()
    }

    fn patience(&self) -> Duration {
        self.0.patience()
    }

    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>> {
        Claim::draw_owners(calls.iter().map(|Self(claim)| claim));
        vec![
            column(calls, Type::BYTEA_ARRAY, |Self(claim)| owner_bytes(claim.owner())),
            column(calls, Type::INT8_ARRAY, |Self(claim)| micros(claim.lease())),
            column(calls, Type::BYTEA_ARRAY, |Self(claim)| {
                lone_body(claim.mode(), &claim.caller())
            }),
            (Box::new(random_id()), Type::INT8),
        ]
    }

    fn answers(rows: &[Row], calls: &[&Self]) -> Result<Vec<Option<u64>>, Error> {
        let Some(row) = rows.first() else { return Ok(Vec::new()) };
        let token = row.try_get::<_, i64>("token")?.cast_unsigned();
        // `done` counts among the keys that were tried.
        let mut done = listed(rows, "done", calls.len())?.into_iter();
        let granted = |tried: bool| (tried && done.next() == Some(true)).then_some(token);
        Ok(listed(rows, "tried", calls.len())?.into_iter().map(granted).collect())
    }
}

impl Batched for Renew {
    type Answer = bool;

    const SQL: &'static str = "SELECT {_renew}($1, $2, $3) AS done, {marker}";

    fn key(&self) -> &str {
        self.0.key()
    }

    fn patience(&self) -> Duration {
        self.0.patience()
    }

    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>> {
        vec![
            column(calls, Type::BYTEA_ARRAY, |Self(claim)| owner_bytes(claim.owner())),
            column(calls, Type::INT8_ARRAY, |Self(claim)| micros(claim.ttl())),
        ]
    }

    fn answers(rows: &[Row], calls: &[&Self]) -> Result<Vec<bool>, Error> {
        listed(rows, "done", calls.len())
    }
}

impl Batched for Release {
    type Answer = bool;

    const SQL: &'static str = include_str!("../sql/release.sql");

    fn key(&self) -> &str {
        self.0.key()
    }

    fn patience(&self) -> Duration {
        self.0.patience()
    }

    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>> {
        vec![column(calls, Type::BYTEA_ARRAY, |Self(claim)| owner_bytes(claim.owner()))]
    }

    fn answers(rows: &[Row], calls: &[&Self]) -> Result<Vec<bool>, Error> {
        let deleted = rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
        let mut owners: HashMap<&[u8], &[u8]> = deleted.collect::<Result<_, Error>>()?;
        // Of two like calls, only the first has released anything.
        let is_done = |Self(claim): &&Self| {
            let key = claim.key().as_bytes();
            owners.get(key).is_some_and(|owner| *owner == owner_bytes(claim.owner()))
                && owners.remove(key).is_some()
        };
        Ok(calls.iter().map(is_done).collect())
    }
}
