//! One socket, which leads to one server for as long as it lasts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lock_core::backend::uptime;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisResult, Value};

use crate::address::{Driver, Endpoint};
use crate::failure::Failure;

pub(super) struct Session {
    connection: MultiplexedConnection,
    _driver: Driver,
    /// The uptime before it began to connect.
    pub(super) opened: Duration,
    /// When its last reply came.
    heard: Mutex<Duration>,
    retired: AtomicBool,
    /// What the last survey on this socket found.
    pub(super) finding: Mutex<Finding>,
}

#[derive(Clone)]
pub(super) enum Finding {
    NotYet,
    Primary,
    /// A primary whose marker could not be read or written.
    Unmarked(Failure),
    Replica(Failure),
}

impl Session {
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self, Failure> {
        let opened = uptime();
        let (connection, _driver) = endpoint.connect().await?;
        Ok(Self {
            connection,
            _driver,
            opened,
            heard: Mutex::new(uptime()),
            retired: AtomicBool::new(false),
            finding: Mutex::new(Finding::NotYet),
        })
    }

    /// Error replies come back as values, each in its place.
    pub(super) async fn send(&self, commands: &Pipeline) -> RedisResult<Vec<Value>> {
        let replies =
            self.connection.clone().send_packed_commands(commands, 0, commands.len()).await?;
        *self.heard.lock() = uptime();
        Ok(replies)
    }

    pub(super) fn silent_for(&self) -> Duration {
        uptime().saturating_sub(*self.heard.lock())
    }

    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }
}
