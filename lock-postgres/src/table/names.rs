//! The names of the table and its helpers, and the SQL that is made from them.

use lock_core::BackendError;
use postgres_protocol::escape::{escape_identifier, escape_literal};

pub(crate) const DEFAULT_SCHEMA: &str = "public";
pub(crate) const DEFAULT_NAME: &str = "lock_leases";

pub(super) const FORMAT: &str = "lock-postgres format 1";

/// The SQLSTATE of a refused check. The server itself does not use its class.
pub(super) const STALE_LEASE: &str = "LK001";

/// The server cuts longer names short, which could make two of them one.
const LONGEST_IDENTIFIER: usize = 63;
const LONGEST_NAME: usize = LONGEST_IDENTIFIER - "_catch_up".len();

/// A function keeps its plans for the session. They are made when the table is nearly empty, and
/// must still use the index when it is not. The timeout ends statements whose client has gone.
const SETTINGS: &str = "
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off SET lock_timeout = '5s'";

/// The columns by which a statement shows which server and process ran it, when, and with how many
/// standbys.
const MARKER: &str = include_str!("../sql/marker.sql");

/// Where locks are kept: `public.lock_leases` by default.
///
/// A sequence, an empty table and some functions sit beside it, under names that begin with its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseTable {
    pub(super) schema: String,
    pub(super) name: String,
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
}

impl Default for LeaseTable {
    fn default() -> Self {
        Self { schema: DEFAULT_SCHEMA.into(), name: DEFAULT_NAME.into() }
    }
}
