//! Starts a cluster.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use futures_util::future::try_join_all;

use super::cluster::EtcdCluster;
use super::member::{EtcdMember, Sockets};
#[cfg(feature = "tls")]
use crate::servers::certificates::Certificates;
use crate::servers::cleanup::Scratch;
use crate::servers::environment::setting;
use crate::servers::port;
use crate::servers::process::Process;

const READY_LINE: &str = "ready to serve client requests";

/// Options for an [`EtcdCluster`].
#[derive(Clone, Debug)]
#[must_use]
pub struct EtcdClusterBuilder {
    members: usize,
    flags: Vec<OsString>,
    #[cfg(feature = "tls")]
    tls: bool,
}

impl EtcdCluster {
    /// Starts one member, from the folder in `LOCK_TEST_ETCD_BIN` or else from the `PATH`.
    ///
    /// # Errors
    ///
    /// As for [`EtcdClusterBuilder::start`].
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started cluster is removed.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Options for a cluster.
    pub fn builder() -> EtcdClusterBuilder {
        EtcdClusterBuilder {
            members: 1,
            flags: Vec::new(),
            #[cfg(feature = "tls")]
            tls: false,
        }
    }
}

impl EtcdClusterBuilder {
    /// How many members it has. One unless set.
    pub fn members(self, members: usize) -> Self {
        Self { members, ..self }
    }

    /// Gives each member a flag: `setting("auth-token-ttl", 1)`.
    pub fn setting(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.flags.push(format!("--{name}={value}").into());
        self
    }

    /// Takes only TLS clients with a certificate: see [`EtcdCluster::certificates`].
    #[cfg(feature = "tls")]
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Starts the members and waits until they have a leader.
    ///
    /// # Errors
    ///
    /// If there is nothing to run, or a member exits; the error then holds its log.
    ///
    /// # Cancel safety
    ///
    /// Safe: a half-started cluster is removed.
    pub async fn start(self) -> io::Result<EtcdCluster> {
        port::retry_if_taken(|| self.start_once()).await
    }

    async fn start_once(&self) -> io::Result<EtcdCluster> {
        let (etcd, scratch) = (find("etcd")?, Scratch::new()?);
        #[cfg(feature = "tls")]
        let certificates = self.tls.then(Certificates::generate).transpose()?;
        #[cfg(feature = "tls")]
        let [tls_flags, etcdctl_flags] = tls_flags(certificates.as_ref(), scratch.path())?;
        #[cfg(not(feature = "tls"))]
        let [tls_flags, etcdctl_flags]: [Vec<OsString>; 2] = Default::default();

        let sockets: Vec<_> =
            (0..self.members).map(|_| Sockets::reserve()).collect::<Result<_, _>>()?;
        let peers: Vec<_> =
            sockets.iter().map(|it| format!("{}={}", name(it), it.peer_url())).collect();
        let members = sockets.into_iter().map(async |sockets| {
            let scheme = if tls_flags.is_empty() { "http" } else { "https" };
            let mut command = command(&etcd, &sockets, scheme);
            command
                .arg("--initial-cluster")
                .arg(peers.join(","))
                .args(&tls_flags)
                .args(&self.flags);
            let scratch = Scratch::new()?;
            let process = Process::new(command, scratch.path(), READY_LINE);
            let member = EtcdMember { process, sockets, scratch };
            member.restart().await.map(|()| member)
        });
        Ok(EtcdCluster {
            members: try_join_all(members).await?,
            etcdctl: find("etcdctl")?,
            etcdctl_flags,
            #[cfg(feature = "tls")]
            certificates,
            _scratch: scratch,
        })
    }
}

fn name(sockets: &Sockets) -> String {
    format!("member{}", sockets.clients.number())
}

fn command(etcd: &Path, sockets: &Sockets, scheme: &str) -> Command {
    let clients = format!("{scheme}://{}", sockets.clients.address());
    let mut command = Command::new(etcd);
    // Version 3.4 asks for this on any processor but two.
    command.env("ETCD_UNSUPPORTED_ARCH", std::env::consts::ARCH.replace("aarch64", "arm64"));
    command.args(["--name", &name(sockets), "--data-dir", "data"]);
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    command.args(["--listen-peer-urls", &format!("http://{}", sockets.peers.address())]);
    command.args(["--initial-advertise-peer-urls", &sockets.peer_url()]);
    command
}

fn find(program: &str) -> io::Result<PathBuf> {
    let folder = setting("LOCK_TEST_ETCD_BIN").map(PathBuf::from).unwrap_or_default();
    let cure = "install etcd-server and etcd-client, or set LOCK_TEST_ETCD_BIN to their folder";
    let missing = |_| io::Error::new(ErrorKind::NotFound, format!("found no {program}: {cure}"));
    which::which(folder.join(program)).map_err(missing)
}

/// Writes the files, and gives the flags of the server and of etcdctl.
#[cfg(feature = "tls")]
fn tls_flags(certificates: Option<&Certificates>, folder: &Path) -> io::Result<[Vec<OsString>; 2]> {
    let Some(it) = certificates else { return Ok(Default::default()) };
    let flags = |files: [(&str, &String); 3]| {
        let flags = files.into_iter().map(|(flag, text)| {
            std::fs::write(folder.join(flag), text)?;
            Ok(format!("--{flag}={}", folder.join(flag).display()).into())
        });
        flags.collect::<io::Result<Vec<_>>>()
    };
    let mut server = flags([
        ("trusted-ca-file", &it.ca),
        ("cert-file", &it.server_certificate),
        ("key-file", &it.server_key),
    ])?;
    server.push("--client-cert-auth".into());
    Ok([
        server,
        flags([("cacert", &it.ca), ("cert", &it.client_certificate), ("key", &it.client_key)])?,
    ])
}
