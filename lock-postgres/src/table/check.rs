//! Ties a user's own transaction to a lease.

use tokio_postgres::types::Type;
use tokio_postgres::{Error, Transaction};

use super::names::{LeaseTable, STALE_LEASE};

impl LeaseTable {
    /// Makes `transaction` commit only if the grant of `key` with the token `fence` is still held.
    ///
    /// Call it once, anywhere in the transaction. The server checks now, and again as part of the
    /// commit, during which the key cannot pass to anyone else.
    ///
    /// # Errors
    /// The lease has ended already, which [`is_stale_lease`] tells from other failures. Any error
    /// aborts the transaction.
    ///
    /// # Cancel safety
    /// If the future is dropped, the check may or may not be in force: roll back.
    pub async fn check_lease(
        &self,
        transaction: &Transaction<'_>,
        key: &str,
        fence: u64,
    ) -> Result<(), Error> {
        let sql = self.render("SELECT {_check}($1, $2)");
        let (key, fence) = (key.as_bytes(), fence.cast_signed());
        transaction.query_typed(&sql, &[(&key, Type::BYTEA), (&fence, Type::INT8)]).await.map(drop)
    }
}

/// Whether [`LeaseTable::check_lease`], or the commit after it, failed because the lease had ended.
pub fn is_stale_lease(error: &Error) -> bool {
    error.code().is_some_and(|state| state.code() == STALE_LEASE)
}
