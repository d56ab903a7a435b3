//! What differs from one kind of server to another.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::async_trait;
use lock_core::backend::monitor::Server;

/// Opens connections to one address, and runs a few statements on them. None needs a timeout.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    /// Leads to one server or one proxy for as long as it lasts.
    type Connection: Send + Sync + 'static;

    /// How messages name the server.
    fn name(&self) -> String;

    /// For one connection, login included.
    fn connect_timeout(&self) -> Duration;

    /// Opens a connection.
    async fn connect(&self) -> Result<Self::Connection, NoConnection>;

    /// Says goodbye, which spares the server's log a line about a broken connection.
    async fn close(&self, connection: Self::Connection);

    /// Whether it can no longer be used.
    fn is_closed(&self, connection: &Self::Connection) -> bool;

    /// Whether a statement can follow another without waiting for its answer.
    fn pipelines(&self, connection: &Self::Connection) -> bool;

    /// Makes sure that the server has the table, which it may `create`.
    async fn prepare(
        &self,
        connection: &Self::Connection,
        create: bool,
    ) -> Result<(), BackendError>;

    /// Reads the marker, as cheaply as it can.
    async fn glance(&self, connection: &Self::Connection) -> Result<Sighting, Failure>;

    /// Reads the marker, and finds out all about the server.
    async fn examine(&self, connection: &Self::Connection) -> Result<(Sighting, Server), Failure>;

    /// Stores the marker `new` if `old` is still there, and says whether it did.
    async fn replace_marker(
        &self,
        connection: &Self::Connection,
        old: Option<&[u8]>,
        new: &str,
    ) -> Result<bool, Failure>;

    /// The text by which a connection's statements are found on the server.
    fn tag(&self, connection: &Self::Connection) -> String;

    /// Waits until a connection whose statement was given up is of use again, or never can be.
    async fn answers_again(&self, connection: &Self::Connection) -> bool;

    /// Has the server end the statements with these tags. Gives those that may still be running.
    async fn end_statements(
        &self,
        connection: &Self::Connection,
        tags: &[String],
    ) -> Result<Vec<String>, Failure>;
}

/// Why there is no connection.
#[derive(Debug)]
pub struct NoConnection {
    /// For the caller.
    pub error: BackendError,
    /// A server that is up refused it, as when it is full.
    pub turned_away: bool,
}

/// Why a statement gave no answer.
#[derive(Debug)]
pub enum Failure {
    /// The server undid it, and the connection is still of use.
    Undone(BackendError),
    /// The connection is of no more use.
    Broken(BackendError),
    /// The table is gone, and every lease with it.
    NoTable(BackendError),
    /// The server must not be used for locks as it is now, as when it is read-only.
    Unfit(BackendError),
}

impl From<Failure> for BackendError {
    fn from(failure: Failure) -> Self {
        use Failure::{Broken, NoTable, Undone, Unfit};
        let (Undone(error) | Broken(error) | NoTable(error) | Unfit(error)) = failure;
        error
    }
}

/// What a statement saw of the server that ran it.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// `None` if the table has none.
    pub marker: Option<Vec<u8>>,
    /// Microseconds since 1970 on the server's clock.
    pub time: u64,
    pub(super) fingerprint: u64,
}

impl Sighting {
    /// A change in `signs` has the server examined afresh.
    pub fn new(marker: Option<Vec<u8>>, time: u64, signs: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        signs.hash(&mut hasher);
        Self { marker, time, fingerprint: hasher.finish() }
    }
}
