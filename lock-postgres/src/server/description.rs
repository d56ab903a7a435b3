//! Which guarantees hold on the server as it is set up now.

use std::time::Duration;

use lock_core::backend::Guarantee::{SurvivesFailover, SurvivesRestart, WakesWaiters};
use lock_core::{BackendError, StoreInfo};

use super::health::PROBE_EVERY;
use super::pool::{Connections, USUAL_PATIENCE};
use crate::error;

/// The longest that a provisional lease outlasts the last probe.
const PROVISIONAL_LASTS: Duration = PROBE_EVERY.saturating_add(Duration::from_secs(3));

const SETTINGS: &str = "SELECT current_setting('server_version') AS version,
    current_setting('fsync')::boolean AS fsync,
    current_setting('synchronous_standby_names') <> '' AS synchronous, {marker}";

pub(crate) async fn describe(connections: &Connections) -> Result<StoreInfo, BackendError> {
    let database = &connections.database;
    let session = connections.connection_within(USUAL_PATIENCE).await?;
    let sql = database.table.render(SETTINGS);
    let rows = connections.query_on(session.clone(), &sql, &[], USUAL_PATIENCE).await?;
    let row = rows.first().ok_or_else(|| BackendError::new("PostgreSQL gave no settings"))?;
    let read = || Ok((row.try_get("version")?, row.try_get("fsync")?, row.try_get("synchronous")?));
    let (version, fsync, synchronous): (&str, bool, bool) =
        read().map_err(|cause| error::of_statement(&cause))?;

    let monitor = &database.health.lock().monitor;
    let findings = [
        match fsync {
            true => SurvivesRestart.holds("each grant and renewal is flushed to disk"),
            false => SurvivesRestart.fails("fsync is off, so a crash of the machine may lose them"),
        },
        match (synchronous, monitor.replicas()) {
            (true, _) => SurvivesFailover.holds("each commit waits for a synchronous standby"),
            (false, 0) => SurvivesFailover.fails("it has no standby"),
            (false, _) => {
                SurvivesFailover.fails("replication is asynchronous, so the latest may be lost")
            }
        },
        match session.pipelines() {
            true => WakesWaiters.holds("the connection is direct, so LISTEN works"),
            false => WakesWaiters.fails("behind a pooler in transaction mode, they poll"),
        },
    ];
    let name = format!("PostgreSQL {version} at {}", database.connector.servers());
    Ok(StoreInfo::new(
        name,
        monitor.periods.findings(PROVISIONAL_LASTS).into_iter().chain(findings),
    ))
}
