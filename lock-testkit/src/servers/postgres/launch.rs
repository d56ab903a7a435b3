//! Starts a server.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::builder::PostgresServerBuilder;
use super::database::{PostgresDatabase, USER};
use super::server::PostgresServer;
#[cfg(feature = "tls")]
use crate::servers::certificates::Certificates;
use crate::servers::cleanup::Scratch;
#[cfg(target_os = "linux")]
use crate::servers::clocks::ShiftedClocks;
#[cfg(feature = "docker")]
use crate::servers::container::{self, Container};
use crate::servers::environment::setting;
use crate::servers::host::{Host, Plan};
use crate::servers::port::{self, Port};
use crate::servers::process::Process;

const START: &str = include_str!("start.sh");
/// A primary goes on with "connections", and a standby with "read-only connections".
const READY_LINE: &str = "database system is ready to accept";
/// A killed server leaves a System V segment, whose id is on line 7 of its pid file.
const FREE_SHARED_MEMORY: &str =
    r#"ipcrm -m "$(awk 'NR == 7 { print $2 }' "$1/data/postmaster.pid")""#;

impl PostgresServer {
    /// Starts a server from local binaries if there are any, else in Docker.
    ///
    /// # Errors
    ///
    /// As for [`PostgresServerBuilder::start`].
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Options for a server.
    pub fn builder() -> PostgresServerBuilder {
        PostgresServerBuilder::default()
    }
}

impl PostgresServerBuilder {
    /// Starts the server and waits until it accepts connections.
    ///
    /// # Errors
    ///
    /// If there is nothing to run, or the server exits; the error then holds its log.
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started server is removed.
    pub async fn start(self) -> io::Result<PostgresServer> {
        let password = format!("{:032x}", fastrand::u128(..));
        port::retry_if_taken(|| self.start_once(&password, None)).await
    }

    pub(super) async fn start_standby(
        &self,
        upstream: SocketAddr,
        password: &str,
    ) -> io::Result<PostgresServer> {
        let options = self.clone().local();
        let (host, port, user) = (upstream.ip(), upstream.port(), USER);
        let upstream = format!("host={host} port={port} user={user} password={password}");
        port::retry_if_taken(|| options.start_once(password, Some(&upstream))).await
    }

    async fn start_once(
        &self,
        password: &str,
        upstream: Option<&str>,
    ) -> io::Result<PostgresServer> {
        let named = self.binaries.clone().or(setting("LOCK_TEST_POSTGRES_BIN").map(PathBuf::from));
        let plan = self.placement.plan(find_binaries(named.as_deref()), named.is_some())?;
        let scratch = Scratch::with_last_step(FREE_SHARED_MEMORY)?;
        let port = Port::any()?;
        let arguments = self.shell_arguments(&plan, &port);
        let mut environment = vec![("PASSWORD", password.to_owned())];
        environment.extend(upstream.map(|upstream| ("UPSTREAM", upstream.to_owned())));
        #[cfg(feature = "tls")]
        let certificates = self.tls.then(Certificates::generate).transpose()?;
        #[cfg(feature = "tls")]
        let environment = with_keys(environment, certificates.as_ref());

        let host = match plan {
            Plan::Local(binaries) => {
                let mut command = Command::new("/bin/sh");
                // The user's own PG* variables and locale must not reach the server.
                command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C");
                command.args(arguments).envs(environment).env("BIN", binaries.join(""));
                #[cfg(target_os = "linux")]
                command.envs(self.clocks.iter().flat_map(ShiftedClocks::environment));
                crate::servers::user::drop_root(&mut command, scratch.path())?;
                Host::local(Process::new(command, scratch.path(), READY_LINE)).await?
            }
            #[cfg(feature = "docker")]
            Plan::Docker => {
                #[cfg(target_os = "linux")]
                crate::servers::wait::require(
                    self.clocks.is_none(),
                    "shifted clocks need a local server",
                )?;
                let request = self.container(arguments, environment);
                Host::Container(Container::run(request, vec![port.number()], READY_LINE).await?)
            }
        };
        Ok(PostgresServer {
            host,
            database: PostgresDatabase {
                address: port.address(),
                password: password.to_owned(),
                name: "postgres".into(),
            },
            databases_created: Arc::default(),
            options: self.clone(),
            #[cfg(feature = "tls")]
            certificates,
            _port: port,
            _scratch: scratch,
        })
    }

    fn shell_arguments(&self, plan: &Plan, port: &Port) -> Vec<String> {
        let mut arguments = ["-c", START, "start-postgres"].map(String::from).to_vec();
        arguments.extend([
            format!("--listen_addresses={}", plan.bind_address()),
            format!("--port={}", port.number()),
            "--unix_socket_directories=".into(),
            // Files in the data directory go with it; those in /dev/shm would outlive a kill.
            "--dynamic_shared_memory_type=mmap".into(),
            // A standby would take five seconds to notice that a cut has ended.
            "--wal_retrieve_retry_interval=100ms".into(),
        ]);
        arguments.extend_from_slice(&self.settings);
        arguments
    }

    #[cfg(feature = "docker")]
    fn container(&self, arguments: Vec<String>, environment: Environment) -> container::Request {
        use testcontainers::ImageExt;

        let image =
            container::image(self.image.as_deref(), "LOCK_TEST_POSTGRES_IMAGE", "postgres:17");
        let request = image.with_entrypoint("/bin/sh").with_cmd(arguments);
        let request = request.with_user(USER).with_working_dir("/tmp");
        environment.into_iter().fold(request, |all, (name, value)| all.with_env_var(name, value))
    }
}

#[cfg(any(feature = "docker", feature = "tls"))]
type Environment = Vec<(&'static str, String)>;

#[cfg(feature = "tls")]
fn with_keys(mut environment: Environment, certificates: Option<&Certificates>) -> Environment {
    if let Some(certificates) = certificates {
        environment.push(("TLS_CERTIFICATE", certificates.server_certificate.clone()));
        environment.push(("TLS_KEY", certificates.server_key.clone()));
    }
    environment
}

/// The `named` directory, else the one on the `PATH`, else Debian's newest.
fn find_binaries(named: Option<&Path>) -> io::Result<PathBuf> {
    let initdb = match named {
        Some(directory) => which::which(directory.join("initdb")).ok(),
        None => which::which("initdb").ok().or_else(newest_debian_initdb),
    };
    // A directory of links may lack some of the programs that lie beside the real one.
    initdb.and_then(|path| Some(path.canonicalize().ok()?.parent()?.to_owned())).ok_or_else(|| {
        let message = match named {
            Some(directory) => format!("found no initdb in {directory:?}"),
            None => "found no initdb: install PostgreSQL, or set LOCK_TEST_POSTGRES_BIN".into(),
        };
        io::Error::new(ErrorKind::NotFound, message)
    })
}

fn newest_debian_initdb() -> Option<PathBuf> {
    let installed = fs::read_dir("/usr/lib/postgresql").ok()?.flatten().filter_map(|entry| {
        let version: u32 = entry.file_name().to_str()?.parse().ok()?;
        Some((version, which::which(entry.path().join("bin/initdb")).ok()?))
    });
    installed.max().map(|(_, initdb)| initdb)
}
