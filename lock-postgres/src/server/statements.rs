//! Prepares the statements that a session repeats, if no pooler stands between it and the server.
//!
//! A pooler may run each statement on another connection, where the same name could even stand for
//! another program's statement. All of this rides behind a query, and so costs no round trip.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row, Statement};

use crate::connection::process_id::process_id;

pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// A pooler makes up the process id that it gives at login. The settings are for plans that are
/// made while the table is nearly empty, and must still use the index when it is not.
const CONFIGURE_IF_DIRECT: &str =
    "SELECT set_config('plan_cache_mode', 'force_generic_plan', false),
    set_config('enable_seqscan', 'off', false), set_config('enable_bitmapscan', 'off', false),
    set_config('jit', 'off', false)
    WHERE pg_backend_pid() = $1";

#[derive(Default)]
pub(super) struct Statements(Mutex<Known>);

#[derive(Default)]
struct Known {
    is_direct: Option<bool>,
    /// Each statement that has been run.
    by_sql: FxHashMap<String, Option<Statement>>,
}

enum Plan {
    Prepared(Statement),
    Unnamed,
    AndExamine,
    AndPrepare,
}

impl Known {
    fn plan(&mut self, sql: &str) -> Plan {
        match (self.by_sql.get(sql), self.is_direct) {
            (Some(Some(statement)), _) => Plan::Prepared(statement.clone()),
            (Some(None), None) => Plan::AndExamine,
            (Some(None), Some(true)) => Plan::AndPrepare,
            (Some(None), Some(false)) => Plan::Unnamed,
            (None, _) => {
                self.by_sql.insert(sql.to_owned(), None);
                Plan::Unnamed
            }
        }
    }
}

impl Statements {
    /// Runs `sql`, with the comment `tag` before it.
    pub(super) async fn query(
        &self,
        client: &Client,
        tag: &str,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Error> {
        let plan = self.0.lock().plan(sql);
        if let Plan::Prepared(statement) = plan {
            let values: Vec<_> = parameters.iter().map(|(value, _)| *value).collect();
            return client.query(&statement, &values).await;
        }
        let tagged = [tag, sql].concat();
        let learn = async {
            match plan {
                Plan::AndExamine => {
                    let is_direct = is_direct(client).await;
                    self.0.lock().is_direct = Some(is_direct);
                }
                Plan::AndPrepare => {
                    let types: Vec<_> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
                    let statement = client.prepare_typed(&tagged, &types).await.ok();
                    self.0.lock().by_sql.insert(sql.to_owned(), statement);
                }
                Plan::Unnamed | Plan::Prepared(_) => {}
            }
        };
        Box::pin(async { tokio::join!(biased; client.query_typed(&tagged, parameters), learn).0 })
            .await
    }
}

async fn is_direct(client: &Client) -> bool {
    let Some(process) = process_id(client).await else { return false };
    let rows = client.query_typed(CONFIGURE_IF_DIRECT, &[(&process, Type::INT4)]).await;
    rows.is_ok_and(|rows| !rows.is_empty())
}

#[cfg(test)]
mod tests {
    use lock_testkit::{PgBouncer, PostgresServer};

    use super::*;
    use crate::connection::connector::Connector;
    use crate::connection::url;

    /// Repeats a statement, and counts those that the server has prepared.
    async fn prepared_through(url: &str) -> i64 {
        let connector = Connector::new(&url::parse(url).unwrap(), None).unwrap();
        let (client, driver) = connector.connect(|_| {}).await.unwrap();
        tokio::spawn(driver);
        let statements = Statements::default();
        for n in 0..6_i64 {
            let rows = statements.query(&client, "/**/", "SELECT $1", &[(&n, Type::INT8)]).await;
            assert_eq!(rows.unwrap()[0].get::<_, i64>(0), n);
        }
        let count = "SELECT count(*) FROM pg_prepared_statements";
        client.query_typed_one(count, &[]).await.unwrap().get(0)
    }

    #[tokio::test]
    async fn a_statement_is_prepared_on_a_direct_connection_and_never_through_a_pooler() {
        let server = PostgresServer::builder().local().start().await.unwrap();
        let pooler = PgBouncer::start(&server).await.unwrap();
        assert_eq!(prepared_through(&server.url()).await, 1);
        assert_eq!(prepared_through(&pooler.url()).await, 0);
    }

    #[cfg(feature = "tls")]
    #[tokio::test]
    async fn an_encrypted_connection_is_known_to_be_direct() {
        let server = PostgresServer::builder().local().tls().start().await.unwrap();
        assert_eq!(prepared_through(&server.url()).await, 1);
    }
}
