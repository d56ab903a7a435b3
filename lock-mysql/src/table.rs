//! The table's name and shape.

use std::fmt;

use lock_core::BackendError;

pub(crate) const DEFAULT_NAME: &str = "lock_leases";
pub(crate) const FORMAT: &str = "lock-mysql format 1";
const LONGEST_NAME: usize = 64;

/// The rows that are not locks. No UTF-8 key has these first bytes.
pub(crate) const MARKER: &[u8] = b"\xffserver";
pub(crate) const SWEEP: &[u8] = b"\xffsweep";
pub(crate) const CHECK_PREFIX: u8 = 0xfe;

/// The table that keeps the locks, in the database that the URL names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseTable {
    name: String,
}

impl LeaseTable {
    /// The name is literal, and needs no quotes.
    ///
    /// # Errors
    /// It is empty, has over 64 characters, or has a control character.
    pub fn new(name: impl Into<String>) -> Result<Self, BackendError> {
        let name = name.into();
        if !(1..=LONGEST_NAME).contains(&name.chars().count()) || name.contains(char::is_control) {
            let rule = format!("a table's name takes 1 to {LONGEST_NAME} printable characters");
            return Err(BackendError::refused(rule));
        }
        Ok(Self { name })
    }

    /// The one statement that makes the table, for a migration.
    pub fn create_sql(&self) -> String {
        format!(
            "CREATE TABLE IF NOT EXISTS {self} (
    name    VARBINARY(2049) NOT NULL PRIMARY KEY,
    journal LONGBLOB NOT NULL,
    cut     BINARY(16),
    touched DATETIME(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = '{FORMAT}'"
        )
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

/// `lock_leases`.
impl Default for LeaseTable {
    fn default() -> Self {
        Self { name: DEFAULT_NAME.to_owned() }
    }
}

/// The name, quoted for SQL.
impl fmt::Display for LeaseTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.name.replace('`', "``"))
    }
}
