//! Fences a user's own transaction.

use lock_core::{BackendError, HolderState, LockBackend};
use lock_sql::check_key;
use mysql_async::prelude::Queryable;

use crate::backend::MySqlBackend;
use crate::literal::Hex;
use crate::table::CHECK_PREFIX;

/// Why a transaction must not commit. `E` is the error of the transaction's own driver.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError<E = mysql_async::Error> {
    /// The lease has expired, or was released or revoked.
    #[error("the lease is no longer held")]
    Stale,
    /// The statement failed in the transaction.
    #[error(transparent)]
    Transaction(E),
    /// The lease could not be read.
    #[error(transparent)]
    Store(BackendError),
}

impl MySqlBackend {
    /// Lets `transaction` go on only if the token `fence` still holds `key`. From then until it ends,
    /// any other transaction that checks this key waits, so no later holder's work comes before it.
    ///
    /// Call it before the transaction's first read. The transaction must be in the table's database.
    ///
    /// # Errors
    /// The lease is stale, or cannot be checked. Roll the transaction back.
    ///
    /// # Cancel safety
    /// As for any statement of the transaction.
    pub async fn check_lease(
        &self,
        transaction: &mut impl Queryable,
        key: &str,
        fence: u64,
    ) -> Result<(), CheckError> {
        self.check_lease_with(key, fence, |sql| transaction.query_drop(sql)).await
    }

    /// Like [`check_lease`](Self::check_lease), for another driver. `execute` must run the one
    /// statement that it is given inside the transaction.
    ///
    /// # Errors
    /// As for [`check_lease`](Self::check_lease).
    ///
    /// # Cancel safety
    /// As for `execute`.
    pub async fn check_lease_with<T, E, Executing: Future<Output = Result<T, E>>>(
        &self,
        key: &str,
        fence: u64,
        execute: impl FnOnce(String) -> Executing,
    ) -> Result<(), CheckError<E>> {
        check_key(key).map_err(CheckError::Store)?;
        // A row of its own, so that an open transaction delays no lock call.
        let name = [&[CHECK_PREFIX], key.as_bytes()].concat();
        let sql = format!(
            "INSERT INTO {} (name, journal, touched) VALUES ({}, '', UTC_TIMESTAMP(6))
            ON DUPLICATE KEY UPDATE touched = UTC_TIMESTAMP(6)",
            self.table(),
            Hex(&name)
        );
        execute(sql).await.map_err(CheckError::Transaction)?;
        let holders = self.inspect(key).await.map_err(CheckError::Store)?.holders;
        let is_held =
            holders.iter().any(|it| it.fence == Some(fence) && it.state == HolderState::Active);
        if is_held { Ok(()) } else { Err(CheckError::Stale) }
    }
}
