//! Where a single server runs: in a local process or in a container.

use std::io;
use std::path::PathBuf;

#[cfg(feature = "docker")]
use super::container::Container;
use super::process::Process;

/// What the user asked for.
#[derive(Debug, Clone, Copy, Default)]
pub(super) enum Placement {
    #[default]
    Either,
    Local,
    #[cfg(feature = "docker")]
    Docker,
}

/// What will run.
pub(super) enum Plan {
    Local(PathBuf),
    #[cfg(feature = "docker")]
    Docker,
}

impl Placement {
    /// A binary that the environment `named` and that is missing is a mistake, not a cue for Docker.
    #[cfg_attr(not(feature = "docker"), expect(unused_variables))]
    pub(super) fn plan(self, found: io::Result<PathBuf>, named: bool) -> io::Result<Plan> {
        match self {
            #[cfg(feature = "docker")]
            Self::Docker => Ok(Plan::Docker),
            #[cfg(feature = "docker")]
            Self::Either if found.is_err() && !named => Ok(Plan::Docker),
            Self::Either | Self::Local => found.map(Plan::Local),
        }
    }
}

impl Plan {
    pub(super) fn bind_address(&self) -> &'static str {
        match self {
            Self::Local(_) => "127.0.0.1",
            // Inside the container's own network. The published port is on loopback.
            #[cfg(feature = "docker")]
            Self::Docker => "0.0.0.0",
        }
    }
}

pub(super) enum Host {
    Local(Box<Process>),
    #[cfg(feature = "docker")]
    Container(Container),
}

impl Host {
    pub(super) async fn local(process: Process) -> io::Result<Self> {
        process.start().await?;
        Ok(Self::Local(Box::new(process)))
    }

    pub(super) async fn start(&self) -> io::Result<()> {
        match self {
            Self::Local(process) => process.start().await,
            #[cfg(feature = "docker")]
            Self::Container(container) => container.start().await,
        }
    }

    pub(super) fn pid(&self) -> Option<u32> {
        match self {
            Self::Local(process) => process.pid(),
            #[cfg(feature = "docker")]
            Self::Container(_) => None,
        }
    }

    pub(super) fn log(&self) -> String {
        match self {
            Self::Local(process) => process.log(),
            #[cfg(feature = "docker")]
            Self::Container(container) => container.log(),
        }
    }

    pub(super) fn kill(&self) -> io::Result<()> {
        match self {
            Self::Local(process) => process.kill(),
            #[cfg(feature = "docker")]
            Self::Container(container) => container.kill()?,
        }
        Ok(())
    }

    pub(super) fn freeze(&self) -> io::Result<()> {
        match self {
            Self::Local(process) => process.freeze(),
            #[cfg(feature = "docker")]
            Self::Container(container) => container.set_paused(true),
        }
    }

    #[cfg(feature = "redis-local")]
    pub(super) fn thaw(&self) -> io::Result<()> {
        match self {
            Self::Local(process) => process.thaw(),
            #[cfg(feature = "docker")]
            Self::Container(container) => container.set_paused(false),
        }
    }
}
