//! How any Redis process is found, configured and emptied.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::servers::environment::setting;

/// Switches off the lock backend's wait after a server start: a new test server forgot nothing.
pub(super) const URL_OPTIONS: &str = "restart_grace=0s";

pub(super) const READY_LINE: &str = "Ready to accept connections";

/// The binary that the user chose, else the environment's, else the first on the `PATH`.
pub(super) fn find_binary(chosen: Option<&Path>) -> io::Result<PathBuf> {
    match chosen.map(Path::to_owned).or_else(binary_from_environment) {
        Some(binary) => which::which(&binary).map_err(|error| {
            io::Error::new(ErrorKind::NotFound, format!("cannot run {binary:?}: {error}"))
        }),
        None => which::which("redis-server").or_else(|_| which::which("valkey-server")).map_err(|_| {
            let advice = "found no redis-server or valkey-server: install one, or set LOCK_TEST_REDIS_SERVER";
            io::Error::new(ErrorKind::NotFound, advice)
        }),
    }
}

pub(super) fn binary_from_environment() -> Option<PathBuf> {
    setting("LOCK_TEST_REDIS_SERVER").map(PathBuf::from)
}

/// Command-line arguments that set configuration directives.
#[derive(Clone, Default)]
pub(super) struct Arguments(pub(super) Vec<String>);

impl Arguments {
    /// What every test server starts from.
    pub(super) fn base(bind: impl ToString, port: u16) -> Self {
        let mut arguments = Self::default();
        arguments.set("bind", bind).set("port", port).set("protected-mode", "no");
        arguments
    }

    pub(super) fn set(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.0.extend([format!("--{name}"), value.to_string()]);
        self
    }

    /// Adds what a server that holds data needs, then the user's own arguments, which win.
    pub(super) fn for_data(&mut self, extra: &Self) -> &mut Self {
        self.set("save", "").set("repl-diskless-sync-delay", 0);
        self.0.extend_from_slice(&extra.0);
        // The ready line is logged at this level.
        self.set("loglevel", "notice")
    }
}

/// Removes snapshots and append-only files, which replication or the user's settings may leave.
pub(super) fn erase_data(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            fs::remove_dir_all(path)?;
        } else if path.extension().is_some_and(|kind| kind == "rdb" || kind == "aof") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}
