//! The names of the table and its helpers, and the SQL that is made from them.

use lock_core::BackendError;
use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::check::STALE_LEASE;
use crate::error;

pub(crate) const DEFAULT_SCHEMA: &str = "public";
pub(crate) const DEFAULT_NAME: &str = "lock_leases";

const FORMAT: &str = "lock-postgres format 1";

/// The server cuts longer names short, which could make two of them one.
const LONGEST_IDENTIFIER: usize = 63;
const LONGEST_NAME: usize = LONGEST_IDENTIFIER - "_catch_up".len();

const CREATE: [&str; 7] = [
    include_str!("sql/begin.sql"),
    include_str!("sql/tables.sql"),
    include_str!("sql/plain.sql"),
    include_str!("sql/general.sql"),
    include_str!("sql/check.sql"),
    include_str!("sql/privileges.sql"),
    "END {outer_quote};\n",
];

/// A function keeps its plans for the session. They are made when the table is nearly empty, and
/// must still use the index when it is not. The timeout ends statements whose client has gone.
const SETTINGS: &str = "
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET lock_timeout = '5s'";

/// The columns by which a statement shows which server ran it, when, and with how many standbys.
const MARKER: &str = "(SELECT m.body FROM {table} AS m WHERE m.key = {marker_key}) AS marker,
{now} AS clock, (date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint AS started,
(SELECT count(*) FROM pg_stat_get_wal_senders()) AS senders";

/// Where locks are kept: `public.lock_leases` by default.
///
/// A sequence, an empty table and some functions sit beside it, under names that begin with its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseTable {
    schema: String,
    name: String,
}

impl LeaseTable {
    /// The table `name` in `schema`. Both are taken literally, case included.
    ///
    /// # Errors
    /// A name is empty, contains NUL, or is too long: 63 bytes for the schema, 54 for the table.
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Result<Self, BackendError> {
        let table = Self { schema: schema.into(), name: name.into() };
        for (what, text, longest) in
            [("schema", &table.schema, LONGEST_IDENTIFIER), ("table", &table.name, LONGEST_NAME)]
        {
            if text.is_empty() || text.len() > longest || text.contains('\0') {
                return Err(BackendError::refused(format!(
                    "the {what} name must have 1 to {longest} bytes and no NUL"
                )));
            }
        }
        Ok(table)
    }

    /// One statement that creates the table and its helpers, unless the table exists. For migrations.
    ///
    /// Only the role that runs it has rights to the new objects, whatever the default privileges.
    pub fn create_sql(&self) -> String {
        self.render(&CREATE.join("\n"))
    }

    /// Fills in each `{placeholder}` in one pass, so that braces in a name stay text.
    pub(crate) fn render(&self, template: &str) -> String {
        let mut pieces = template.split(['{', '}']);
        let mut sql = String::from(pieces.next().unwrap_or_default());
        while let (Some(placeholder), Some(text)) = (pieces.next(), pieces.next()) {
            sql += &self.expand(placeholder);
            sql += text;
        }
        sql
    }

    fn expand(&self, placeholder: &str) -> String {
        match placeholder {
            "table" => self.qualified(""),
            "schema" => escape_identifier(&self.schema),
            "schema_name" => escape_literal(&self.schema),
            "table_name" => escape_literal(&self.name),
            "sequence" => format!("{}::regclass", escape_literal(&self.qualified("_tokens"))),
            "format" => escape_literal(FORMAT),
            "stale" => escape_literal(STALE_LEASE),
            "settings" => SETTINGS.into(),
            "now" => "(date_part('epoch', clock_timestamp()) * 1000000)::bigint".into(),
            // No UTF-8 text contains the byte 0xff, so no lock has this key.
            "marker_key" => "(decode('ff', 'hex') || 'server')".into(),
            "marker" => self.render(MARKER),
            "quote" => self.dollar_quote("body"),
            "outer_quote" => self.dollar_quote("create"),
            suffix => self.qualified(suffix),
        }
    }

    fn qualified(&self, suffix: &str) -> String {
        let name = escape_identifier(&format!("{}{suffix}", self.name));
        format!("{}.{name}", escape_identifier(&self.schema))
    }

    /// A quote that neither name can close.
    fn dollar_quote(&self, tag: &str) -> String {
        let mut quote = format!("${tag}");
        while self.schema.contains(&quote) || self.name.contains(&quote) {
            quote.push('x');
        }
        quote + "$"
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
            (_, Some(comment)) => Err(self.refusal(&format!(
                "is not in this crate's format: its comment is {comment:?}, not {FORMAT:?}"
            ))),
        }
    }

    fn refusal(&self, problem: &str) -> BackendError {
        BackendError::refused(format!("the table {:?}.{:?} {problem}", self.schema, self.name))
    }
}

impl Default for LeaseTable {
    fn default() -> Self {
        Self { schema: DEFAULT_SCHEMA.into(), name: DEFAULT_NAME.into() }
    }
}
