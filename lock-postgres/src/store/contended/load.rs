//! Reads a key's row, without locking it.

use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::Notices;
use lock_core::backend::admission::KeyState;
use lock_sql::{Lookout, USUAL_PATIENCE};
use tokio_postgres::{Error, Row};

use crate::server::pool::{Connections, Database};
use crate::store::batch::{Argument, Batched, Batches};
use crate::store::record::{self, Columns};

pub(super) struct Loader {
    loads: Batches<Load>,
    database: Arc<Database>,
}

struct Load(Arc<str>);

#[derive(Clone)]
struct Snapshot {
    now: u64,
    columns: Columns,
}

impl Loader {
    pub(super) fn new(connections: &Connections) -> Self {
        Self { loads: Batches::spawn(connections), database: Arc::clone(&connections.database) }
    }
}

impl Lookout for Loader {
    async fn look(&self, key: &Arc<str>) -> Result<(KeyState, u64), BackendError> {
        let row = self.loads.call(Load(Arc::clone(key))).await?;
        Ok((record::read(&row.columns)?, row.now))
    }

    fn trusts_sightings(&self) -> bool {
        self.database.trusts_handoffs()
    }

    fn notices(&self) -> &Notices {
        &self.database.notices
    }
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

    fn answers(rows: &[Row], _: &[&Self]) -> Result<Vec<Snapshot>, Error> {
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
