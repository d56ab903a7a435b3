//! A PostgreSQL primary and an asynchronous standby, which swap roles again and again.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use lock_testkit::{PostgresServer, PostgresServerBuilder, Proxy};

pub(crate) struct PostgresPair {
    primary: RefCell<Rc<PostgresServer>>,
    /// After a promotion, the old primary.
    standby: RefCell<Rc<PostgresServer>>,
    /// The link that carries replication.
    pub(crate) replication: Proxy,
}

impl PostgresPair {
    pub(super) async fn start(builder: PostgresServerBuilder) -> Result<Self> {
        // So that a standby that was down finds what it missed.
        let primary = builder.setting("wal_keep_size", "128MB").start().await?;
        let replication = Proxy::start(primary.address())?;
        let standby = primary.start_standby(replication.address()).await?;
        Ok(Self { primary: Rc::new(primary).into(), standby: Rc::new(standby).into(), replication })
    }

    pub(crate) fn primary(&self) -> Rc<PostgresServer> {
        self.primary.borrow().clone()
    }

    pub(crate) fn standby(&self) -> Rc<PostgresServer> {
        self.standby.borrow().clone()
    }

    pub(crate) async fn promote(&self) -> Result<()> {
        self.standby().promote().await?;
        self.primary.swap(&self.standby);
        Ok(())
    }

    /// Replaces the old primary, whose history has diverged, with a new copy of its successor.
    pub(crate) async fn rebuild(&self) -> Result<()> {
        self.standby().kill()?;
        self.replication.set_upstream(self.primary().address());
        self.replication.heal();
        let standby = self.primary().start_standby(self.replication.address()).await?;
        self.standby.replace(Rc::new(standby));
        Ok(())
    }
}
