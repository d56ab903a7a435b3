//! The three calls on an uncontended key. Each says no to whatever is not that simple.

use std::time::Duration;

use lock_core::backend::Claim;
use tokio_postgres::types::Type;
use tokio_postgres::{Error, Row};

use super::batch::{Argument, Batched, column, listed, micros, random_id};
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
    const SQL: &'static str = "SELECT ARRAY(SELECT f.n[i] FROM unnest(a.done) AS i) AS done, a.token, {marker}
        FROM (
            SELECT array_agg(n) AS n, array_agg(key) AS keys, array_agg(owner) AS owners,
                array_agg(lease) AS leases, array_agg(body) AS bodies
            FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS c (key, owner, lease, body, n)
            WHERE (SELECT true FROM {table} AS h WHERE h.key = c.key) IS NULL
        ) AS f, {_acquire}(coalesce(f.keys, ARRAY[]::bytea[]), f.owners, f.leases, f.bodies, $5) AS a";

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
        let token = rows.first().map(|row| row.try_get("token")).transpose()?;
        let token = token.map(i64::cast_unsigned);
        Ok(listed(rows, "done", count)?.into_iter().map(|done| token.filter(|_| done)).collect())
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
