//! Creates the table, or checks the one that is there.

use lock_core::BackendError;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::names::{FORMAT, LeaseTable};
use crate::error;

const CREATE: [&str; 7] = [
    include_str!("../sql/begin.sql"),
    include_str!("../sql/tables.sql"),
    include_str!("../sql/plain.sql"),
    include_str!("../sql/general.sql"),
    include_str!("../sql/check.sql"),
    include_str!("../sql/privileges.sql"),
    "END {outer_quote};\n",
];

impl LeaseTable {
    /// One statement that creates the table and its helpers, unless the table exists. For migrations.
    ///
    /// Only the role that runs it has rights to the new objects, whatever the default privileges.
    pub fn create_sql(&self) -> String {
        self.render(&CREATE.join("\n"))
    }

    /// Makes sure that the server takes writes and has this table, in this crate's format.
    pub(crate) async fn prepare(&self, client: &Client, create: bool) -> Result<(), BackendError> {
        if self.exists(client).await? {
            return Ok(());
        }
        if !create {
            return Err(self.refusal(
                "does not exist: nothing has taken a lock in this database yet, its name is wrong, \
                 or the migration from `LeaseTable::create_sql` has not run",
            ));
        }
        // Under a stricter isolation level, a process that lost the race would not see the table.
        let sql = format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n{}", self.create_sql());
        client.batch_execute(&sql).await.map_err(|error| match error::of_statement(&error) {
            passing if passing.is_transient() => passing,
            refusal => self.refusal(&format!(
                "cannot be created, so grant CREATE or run its migration as another role. {refusal}"
            )),
        })?;
        self.exists(client).await.map(drop)
    }

    async fn exists(&self, client: &Client) -> Result<bool, BackendError> {
        // Not `to_regclass`, which can see a new table before the snapshot shows its comment.
        const SQL: &str = "SELECT current_setting('transaction_read_only')::boolean, (
            SELECT coalesce(obj_description(c.oid, 'pg_class'), '')
            FROM pg_class AS c JOIN pg_namespace AS s ON s.oid = c.relnamespace
            WHERE s.nspname = $1 AND c.relname = $2
        )";
        let look = async {
            let names = [(&self.schema as _, Type::NAME), (&self.name as _, Type::NAME)];
            let row = client.query_typed_one(SQL, &names).await?;
            Ok((row.try_get(0)?, row.try_get::<_, Option<String>>(1)?))
        };
        match look.await.map_err(|error| error::of_statement(&error))? {
            (true, _) => Err(error::read_only()),
            (_, None) => Ok(false),
            (_, Some(comment)) if comment == FORMAT => Ok(true),
            (_, Some(comment)) if comment.is_empty() => Err(self.refusal(&format!(
                "has no comment to name its format. If it is this crate's, restored without \
                 comments, run: {}",
                self.render("COMMENT ON TABLE {table} IS {format}")
            ))),
            (_, Some(comment)) => Err(self.refusal(&format!(
                "is not in this crate's format: its comment is {comment:?}, not {FORMAT:?}"
            ))),
        }
    }

    fn refusal(&self, problem: &str) -> BackendError {
        BackendError::refused(format!("the table {:?}.{:?} {problem}", self.schema, self.name))
    }
}
