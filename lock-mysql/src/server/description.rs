//! Which guarantees hold on the server as it is set up now.

use lock_core::backend::Guarantee::{SurvivesFailover, SurvivesRestart, WakesWaiters};
use lock_core::{BackendError, StoreInfo};
use lock_sql::USUAL_PATIENCE;

use super::pool::Connections;

pub(crate) async fn describe(connections: &Connections) -> Result<StoreInfo, BackendError> {
    let (database, session) =
        (&connections.database, connections.connection_within(USUAL_PATIENCE).await?);
    let status = async { Ok((database.driver.status(&session, "SELECT 1").await?.1, None)) };
    let status = connections.run(&session, USUAL_PATIENCE, status).await?;
    let findings = [
        match status.unflushed_by() {
            None => SurvivesRestart.holds("each commit is flushed to disk"),
            Some(setting) => SurvivesRestart
                .fails(format!("{setting} is not 1, so a crash of the machine may lose them")),
        },
        SurvivesFailover.fails(match status.is_on("log_bin") {
            true => "a replica may lack the latest",
            false => "it has no binary log, and so no replica",
        }),
        WakesWaiters.fails("MySQL sends no notifications, so those in other processes poll"),
    ];
    let (version, address) = (status.get("version"), database.driver.connector.address());
    let name = match version.split_once("-MariaDB") {
        Some((version, _)) => format!("MariaDB {version} at {address}"),
        None => format!("MySQL {version} at {address}"),
    };
    Ok(StoreInfo::new(name, database.findings().into_iter().chain(findings)))
}
