//! Which guarantees hold on the server as it is set up now.

use lock_core::backend::Guarantee::{SurvivesFailover, SurvivesRestart, WakesWaiters};
use lock_core::{BackendError, StoreInfo};
use lock_sql::USUAL_PATIENCE;

use super::pool::{Connections, query_on};
use crate::error;

const SETTINGS: &str = "SELECT current_setting('server_version') AS version,
    current_setting('fsync')::boolean AS fsync,
    current_setting('synchronous_standby_names') <> '' AS synchronous, {marker}";

pub(crate) async fn describe(connections: &Connections) -> Result<StoreInfo, BackendError> {
    let database = &connections.database;
    let session = connections.connection_within(USUAL_PATIENCE).await?;
    let sql = database.driver.table.render(SETTINGS);
    let rows = query_on(connections, &session, &sql, &[], USUAL_PATIENCE).await?;
    let row = rows.first().ok_or_else(|| BackendError::new("PostgreSQL gave no settings"))?;
    let read = || Ok((row.try_get("version")?, row.try_get("fsync")?, row.try_get("synchronous")?));
    let (version, fsync, synchronous): (&str, bool, bool) =
        read().map_err(|cause| error::of_statement(&cause))?;

    let findings = [
        match fsync {
            true => SurvivesRestart.holds("each grant and renewal is flushed to disk"),
            false => SurvivesRestart.fails("fsync is off, so a crash of the machine may lose them"),
        },
        match (synchronous, database.standbys()) {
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
    let name = format!("PostgreSQL {version} at {}", database.driver.connector.servers());
    Ok(StoreInfo::new(name, database.findings().into_iter().chain(findings)))
}
