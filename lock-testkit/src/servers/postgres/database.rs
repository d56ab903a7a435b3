//! How to reach one database.

use std::net::SocketAddr;
use std::{fmt, io};

use tokio_postgres::{Client, NoTls};

pub(super) const USER: &str = "postgres";

/// A database on a [`PostgresServer`](crate::PostgresServer). It lasts as long as the server.
#[derive(Clone)]
pub struct PostgresDatabase {
    pub(super) address: SocketAddr,
    pub(super) password: String,
    pub(super) name: String,
}

impl PostgresDatabase {
    /// The database's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `postgres://postgres:PASSWORD@127.0.0.1:PORT/NAME`.
    pub fn url(&self) -> String {
        self.url_via(self.address)
    }

    /// The URL through a [`Proxy`](crate::Proxy) or [`PgBouncer`](crate::PgBouncer) at `address`.
    pub fn url_via(&self, address: SocketAddr) -> String {
        format!("postgres://{USER}:{}@{address}/{}", self.password, self.name)
    }

    /// A new plain connection as the superuser, driven by a task on the current runtime.
    ///
    /// # Errors
    ///
    /// If the server is down.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn connection(&self) -> io::Result<Client> {
        let (client, connection) =
            tokio_postgres::connect(&self.url(), NoTls).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl fmt::Debug for PostgresDatabase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresDatabase")
            .field("address", &self.address)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
