//! Sends a session's statements in the way that suits what stands between it and the server.
//!
//! On a direct connection they are pipelined, and those that repeat are prepared. A pooler may run
//! each on another connection, where the same name could even stand for another program's statement.
//! And PgBouncer 1.18 passes a connection to its next client when one statement ends, even if half of
//! the next has been forwarded, which mixes up the two clients. So there they go one at a time.

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::MutexGuard;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Error, Row, Statement};

use crate::connection::process_id::process_id;

pub(crate) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// For plans that are made while the table is nearly empty, and must still use the index when it
/// is not.
const CONFIGURE: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off;
    SET enable_bitmapscan = off; SET jit = off";

#[derive(Default)]
pub(super) struct Statements {
    known: Mutex<Known>,
    /// Whether the last turn ended early, so that its statement may still be under way.
    turns: tokio::sync::Mutex<bool>,
}

#[derive(Default)]
struct Known {
    is_direct: Option<bool>,
    /// Each statement that has been run directly.
    by_sql: FxHashMap<String, Option<Statement>>,
}

enum Plan {
    Prepared(Statement),
    InTurn,
    Unnamed,
    /// The preparing rides behind the query, and so costs no round trip.
    AndPrepare {
        configure: bool,
    },
}

impl Known {
    fn plan(&mut self, sql: &str) -> Plan {
        match self.by_sql.get(sql) {
            Some(Some(statement)) => Plan::Prepared(statement.clone()),
            Some(None) => Plan::AndPrepare { configure: self.by_sql.values().all(Option::is_none) },
            None if self.is_direct == Some(true) => {
                self.by_sql.insert(sql.to_owned(), None);
                Plan::Unnamed
            }
            None => Plan::InTurn,
        }
    }
}

/// The sole use of a connection on which nothing is under way.
pub(super) struct Turn<'a>(MutexGuard<'a, bool>);

impl Turn<'_> {
    /// Everything that was sent has been answered to its end.
    pub(super) fn finish(mut self) {
        *self.0 = false;
    }
}

impl Statements {
    pub(super) fn is_direct(&self) -> bool {
        self.known.lock().is_direct == Some(true)
    }

    pub(super) async fn turn(&self, client: &Client) -> Result<Turn<'_>, Error> {
        let mut unfinished = self.turns.lock().await;
        if std::mem::replace(&mut *unfinished, true) {
            // This is a single message, so no half of it can be forwarded.
            client.check_connection().await?;
        }
        Ok(Turn(unfinished))
    }

    /// Runs `sql`, with the comment `tag` before it.
    pub(super) async fn query(
        &self,
        client: &Client,
        tag: &str,
        sql: &str,
        parameters: &[Parameter<'_>],
    ) -> Result<Vec<Row>, Error> {
        let plan = self.known.lock().plan(sql);
        if let Plan::Prepared(statement) = plan {
            let values: Vec<_> = parameters.iter().map(|(value, _)| *value).collect();
            return client.query(&statement, &values).await;
        }
        let tagged = [tag, sql].concat();
        let query = client.query_typed(&tagged, parameters);
        Box::pin(async {
            match plan {
                Plan::InTurn => {
                    let turn = self.turn(client).await?;
                    let rows = query.await?;
                    turn.finish();
                    self.examine(client, &rows).await;
                    Ok(rows)
                }
                Plan::AndPrepare { configure } => {
                    let types: Vec<_> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
                    let settings = configure.then(|| client.batch_execute(CONFIGURE));
                    let prepared = client.prepare_typed(&tagged, &types);
                    let (rows, _, statement) =
                        tokio::join!(biased; query, OptionFuture::from(settings), prepared);
                    if let Ok(statement) = statement {
                        self.known.lock().by_sql.insert(sql.to_owned(), Some(statement));
                    }
                    rows
                }
                Plan::Unnamed | Plan::Prepared(_) => query.await,
            }
        })
        .await
    }

    /// A pooler makes up the process id that it gives at login. `{marker}` shows the real one.
    async fn examine(&self, client: &Client, rows: &[Row]) {
        if self.known.lock().is_direct.is_none()
            && let Some(real) = rows.first().and_then(|row| row.try_get("process").ok())
        {
            let is_direct = process_id(client).await == Some(real);
            self.known.lock().is_direct = Some(is_direct);
        }
    }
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
            let sql = "SELECT $1, pg_backend_pid() AS process";
            let rows = statements.query(&client, "/**/", sql, &[(&n, Type::INT8)]).await;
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
