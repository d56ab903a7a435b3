//! One open connection, and how a pool makes and keeps them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use lock_core::BackendError;
use lock_core::backend::uptime;

use super::database::Database;
use super::driver::{Driver, NoConnection};

pub(super) struct Session<D: Driver> {
    pub(super) connection: D::Connection,
    /// The uptime before it began to connect.
    pub(super) opened: Duration,
}

impl<D: Driver> Session<D> {
    pub(super) async fn open(database: &Database<D>) -> Result<Self, NoConnection> {
        let opened = uptime();
        let connection = database.driver.connect().await?;
        database.last_opened.send_modify(|last| *last = opened.max(*last));
        Ok(Self { connection, opened })
    }

    pub(super) fn is_usable(&self, database: &Database<D>) -> bool {
        !database.is_replaced_since(self.opened) && !database.driver.is_closed(&self.connection)
    }

    /// Makes sure that the server has the table.
    pub(super) async fn prepare(&self, database: &Database<D>) -> Result<(), BackendError> {
        if !database.prepared.load(Ordering::Relaxed) {
            database.driver.prepare(&self.connection, database.settings.create_table).await?;
            database.prepared.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Makes a pool's sessions.
pub(super) struct Opener<D>(pub(super) Arc<Database<D>>);

impl<D: Driver> Manager for Opener<D> {
    type Type = Session<D>;
    type Error = BackendError;

    async fn create(&self) -> Result<Session<D>, BackendError> {
        Session::open(&self.0).await.map_err(|failure| failure.error)
    }

    async fn recycle(&self, session: &mut Session<D>, _: &Metrics) -> RecycleResult<BackendError> {
        if !session.is_usable(&self.0) {
            return Err(RecycleError::message("closed, or leads to a server that was replaced"));
        }
        Ok(())
    }
}
