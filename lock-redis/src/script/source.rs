//! The scripts, and the hashes by which Redis caches them.

use std::sync::LazyLock;

use redis::Cmd;

pub(crate) static LOCK: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/lock.lua")));
pub(crate) static RENEW: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/renew.lua")));
pub(crate) static INSPECT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/inspect.lua")));
pub(crate) static MARK: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/mark.lua")));

pub(crate) static PRESENT: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lua/present.lua")));

pub(crate) struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    /// Begins an invocation. Its keys and arguments come next.
    pub(crate) fn invoke(&self, command: &mut Cmd, with_source: bool, keys: usize) {
        match with_source {
            true => command.arg("EVAL").arg(self.source),
            false => command.arg("EVALSHA").arg(&self.hash),
        };
        command.arg(keys);
    }
}
