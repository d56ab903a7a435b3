//! An SQL primary and an asynchronous standby, which swap roles again and again.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::Result;
use lock_testkit::Proxy;

use super::sql_server::SqlServer;

pub(crate) struct SqlPair {
    primary: RefCell<Rc<SqlServer>>,
    /// After a promotion, the old primary.
    standby: RefCell<Rc<SqlServer>>,
    /// The link that carries replication.
    pub(crate) replication: Proxy,
}

impl SqlPair {
    pub(super) async fn start(primary: SqlServer) -> Result<Self> {
        let replication = Proxy::start(primary.address())?;
        let standby = primary.start_standby(replication.address()).await?;
        Ok(Self { primary: Rc::new(primary).into(), standby: Rc::new(standby).into(), replication })
    }

    pub(crate) fn primary(&self) -> Rc<SqlServer> {
        self.primary.borrow().clone()
    }

    pub(crate) fn standby(&self) -> Rc<SqlServer> {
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
