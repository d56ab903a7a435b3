//! One database of a server, and the way in.

use std::net::SocketAddr;
use std::{fmt, io};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};

pub(super) const USER: &str = "admin";

/// A database of a [`MySqlServer`](crate::MySqlServer), as an account with every right sees it.
#[derive(Clone)]
pub struct MySqlDatabase {
    pub(super) address: SocketAddr,
    pub(super) password: String,
    pub(super) name: String,
}

impl MySqlDatabase {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its URL.
    pub fn url(&self) -> String {
        self.url_via(self.address)
    }

    /// Its URL through another address, such as a [`Proxy`](crate::Proxy)'s.
    pub fn url_via(&self, address: SocketAddr) -> String {
        format!("mysql://{USER}:{}@{address}/{}", self.password, self.name)
    }

    /// A plain connection, in clear.
    ///
    /// # Errors
    ///
    /// If the server is down.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn connection(&self) -> io::Result<Conn> {
        let opts = mysql_async::Opts::from_url(&self.url()).map_err(io::Error::other)?;
        Conn::new(OptsBuilder::from_opts(opts).prefer_socket(false)).await.map_err(io::Error::other)
    }

    /// Runs statements on a connection of their own.
    ///
    /// # Errors
    ///
    /// If one fails.
    ///
    /// # Cancel safety
    ///
    /// They may still run.
    pub async fn execute(&self, sql: &str) -> io::Result<()> {
        let mut connection = self.connection().await?;
        connection.query_drop(sql).await.map_err(io::Error::other)?;
        connection.disconnect().await.map_err(io::Error::other)
    }
}

impl fmt::Debug for MySqlDatabase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MySqlDatabase").field("name", &self.name).finish_non_exhaustive()
    }
}
