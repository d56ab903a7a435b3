//! Starts a server.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use super::builder::MySqlServerBuilder;
use super::database::{MySqlDatabase, USER};
use super::server::MySqlServer;
#[cfg(feature = "tls")]
use crate::servers::certificates::Certificates;
use crate::servers::cleanup::Scratch;
use crate::servers::environment::setting;
use crate::servers::port::{self, Port};
use crate::servers::process::Process;
use crate::servers::user::drop_root;

const START: &str = include_str!("start.sh");
const READY_LINE: &str = "ready for connections";
const DATABASE: &str = "locks";

impl MySqlServer {
    /// Starts the server in `LOCK_TEST_MYSQL_SERVER`, or else the `mariadbd` or `mysqld` that is
    /// installed.
    ///
    /// # Errors
    ///
    /// As for [`MySqlServerBuilder::start`].
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Options for a server.
    pub fn builder() -> MySqlServerBuilder {
        MySqlServerBuilder::default()
    }
}

impl MySqlServerBuilder {
    /// Starts the server and waits until it accepts connections.
    ///
    /// # Errors
    ///
    /// If there is nothing to run, or the server exits; the error then holds its log.
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start(self) -> io::Result<MySqlServer> {
        // A replica's password may have no more than 32 characters.
        self.start_with(&format!("{:032x}", fastrand::u128(..))).await
    }

    pub(super) async fn start_with(&self, password: &str) -> io::Result<MySqlServer> {
        port::retry_if_taken(|| self.start_once(password)).await
    }

    async fn start_once(&self, password: &str) -> io::Result<MySqlServer> {
        let (scratch, port) = (Scratch::new()?, Port::any()?);
        let directory = scratch.path();
        // Each server makes these for itself, so they stay out of the binary log.
        let init = format!(
            "SET sql_log_bin = 0;
            CREATE USER IF NOT EXISTS {USER} IDENTIFIED BY '{password}';
            GRANT ALL ON *.* TO {USER} WITH GRANT OPTION;
            CREATE DATABASE IF NOT EXISTS {DATABASE};\n"
        );
        fs::write(directory.join("init.sql"), init)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", START, "mysql"]).arg(self.find()?);
        command.arg(format!("--port={}", port.number()));
        command.arg(format!("--server_id={}", fastrand::u32(1..))).args(&self.settings);
        #[cfg(target_os = "linux")]
        command.envs(self.clocks.iter().flat_map(|clocks| clocks.environment()));
        #[cfg(feature = "tls")]
        let certificates = self.tls.then(Certificates::generate).transpose()?;
        #[cfg(feature = "tls")]
        if let Some(Certificates { ca, server_certificate, server_key, .. }) = &certificates {
            for (name, text) in [("ca", ca), ("cert", server_certificate), ("key", server_key)] {
                fs::write(directory.join(name), text)?;
                command.arg(format!("--ssl-{name}={}", directory.join(name).display()));
            }
        }
        drop_root(&mut command, directory)?;
        let process = Process::new(command, directory, READY_LINE);
        process.start().await?;
        let (password, name) = (password.to_owned(), DATABASE.to_owned());
        Ok(MySqlServer {
            process,
            database: MySqlDatabase { address: port.address(), password, name },
            options: self.clone(),
            is_replica: false.into(),
            #[cfg(feature = "tls")]
            certificates,
            _port: port,
            _scratch: scratch,
        })
    }

    fn find(&self) -> io::Result<PathBuf> {
        let named = self.binary.clone().or(setting("LOCK_TEST_MYSQL_SERVER").map(PathBuf::from));
        let names = named.map_or(vec!["mariadbd".into(), "mysqld".into()], |named| vec![named]);
        // Debian keeps servers off a user's PATH.
        let path = format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default());
        let found = names.iter().find_map(|name| which::which_in(name, Some(&path), ".").ok());
        let missing = format!(
            "found none of {names:?}: install mariadb-server, or set LOCK_TEST_MYSQL_SERVER to a mysqld"
        );
        found.ok_or_else(|| io::Error::new(ErrorKind::NotFound, missing))?.canonicalize()
    }
}
