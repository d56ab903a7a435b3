//! The three calls on an uncontended key. Each says no to whatever is not that simple.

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

    // An insert would wait for any transaction that is changing the key's row, so such keys are left out.
    // In FROM, each `unnest` would first fill a store of its own.
    const SQL: &'static str = "SELECT f.tried, (f.a).done, (f.a).token, {marker}
        FROM (
            SELECT array_agg(n) AS tried, {_acquire}(
                coalesce(array_agg(key), ARRAY[]::bytea[]), array_agg(owner), array_agg(lease), array_agg(body), $5
            ) AS a
            FROM (
                SELECT unnest($1), unnest($2), unnest($3), unnest($4), generate_series(1::bigint, cardinality($1))
            ) AS c (key, owner, lease, body, n)
            WHERE (SELECT true FROM {table} AS h WHERE h.key = c.key) IS NULL
        ) AS f";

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

    fn answers(rows: &[Row], count: usize) -> Result<Vec<Option<u64>>, Error> {
        let Some(row) = rows.first() else { return Ok(Vec::new()) };
        let token = row.try_get::<_, i64>("token")?.cast_unsigned();
        // `done` counts among the keys that were tried.
        let mut done = listed(rows, "done", count)?.into_iter();
        let granted = |tried: bool| (tried && done.next() == Some(true)).then_some(token);
        Ok(listed(rows, "tried", count)?.into_iter().map(granted).collect())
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

    fn answers(rows: &[Row], count: usize) -> Result<Vec<bool>, Error> {
        listed(rows, "done", count)
    }
}

impl Batched for Release {
    type Answer = bool;

    const SQL: &'static str = "SELECT {_release}($1, $2) AS done";

    fn key(&self) -> &str {
        self.0.key()
    }

    fn patience(&self) -> Duration {
        self.0.patience()
    }

    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>> {
        vec![column(calls, Type::BYTEA_ARRAY, |Self(claim)| owner_bytes(claim.owner()))]
    }

    fn answers(rows: &[Row], count: usize) -> Result<Vec<bool>, Error> {
        listed(rows, "done", count)
    }
}
