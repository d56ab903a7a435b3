//! Reads a key's row, without locking it.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::{Error, Row};

use crate::server::pool::USUAL_PATIENCE;
use crate::store::batch::{Argument, Batched};
use crate::store::record::Columns;

pub(super) struct Load(pub(super) Arc<str>);

#[derive(Clone)]
pub(super) struct Snapshot {
    pub(super) now: u64,
    pub(super) columns: Columns,
}

impl Batched for Load {
    type Answer = Snapshot;

    const SQL: &'static str = "SELECT *, {marker} FROM {_load}($1) ORDER BY n";

    fn key(&self) -> &str {
        &self.0
    }

    fn patience(&self) -> Duration {
        USUAL_PATIENCE
    }

    fn arguments<'a>(_: &[&'a Self]) -> Vec<Argument<'a>> {
        Vec::new()
    }

    fn answers(rows: &[Row], _: usize) -> Result<Vec<Snapshot>, Error> {
        rows.iter().map(snapshot).collect()
    }
}

fn snapshot(row: &Row) -> Result<Snapshot, Error> {
    Ok(Snapshot {
        now: row.try_get::<_, i64>("moment")?.cast_unsigned(),
        columns: Columns {
            expires: row.try_get("expires")?,
            body: row.try_get("body")?,
            owner: row.try_get("owner")?,
            fence: row.try_get("fence")?,
            since: row.try_get("since")?,
        },
    })
}
