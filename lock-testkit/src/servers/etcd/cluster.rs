//! A running cluster.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{fmt, io};

use futures_util::future::join_all;

use super::member::EtcdMember;
use crate::proxy::Source;
#[cfg(feature = "tls")]
use crate::servers::certificates::Certificates;
use crate::servers::cleanup::Scratch;
use crate::servers::wait;

/// A throw-away etcd cluster on loopback, with etcd's own default settings.
///
/// It belongs to no runtime, and is removed when dropped or when the test process dies.
pub struct EtcdCluster {
    pub(super) members: Vec<EtcdMember>,
    pub(super) etcdctl: PathBuf,
    /// With TLS, the flags that give etcdctl its certificates.
    pub(super) etcdctl_flags: Vec<OsString>,
    #[cfg(feature = "tls")]
    pub(super) certificates: Option<Certificates>,
    pub(super) _scratch: Scratch,
}

impl EtcdCluster {
    /// Its members, in a fixed order.
    pub fn members(&self) -> &[EtcdMember] {
        &self.members
    }

    /// A URL that names every member.
    pub fn url(&self) -> String {
        self.url_via(self.members.iter().map(EtcdMember::address))
    }

    /// A URL that names these addresses, such as those of proxies.
    pub fn url_via(&self, addresses: impl IntoIterator<Item = SocketAddr>) -> String {
        format!("etcd{}://{}", self.secure(), list("", addresses))
    }

    /// What a TLS client needs, if the builder asked for TLS.
    #[cfg(feature = "tls")]
    pub fn certificates(&self) -> Option<&Certificates> {
        self.certificates.as_ref()
    }

    /// Parts the member at `index` from the others, both ways. Clients still reach it.
    pub fn cut_off(&self, index: usize) {
        let name = |member: &EtcdMember| Source::Name(member.sockets.peer_url());
        for (at, member) in self.members.iter().enumerate() {
            let silenced =
                if at == index { &self.members[..] } else { &self.members[index..=index] };
            member.sockets.relay.silence_sources(silenced.iter().map(name).collect());
        }
    }

    /// Ends [`cut_off`](Self::cut_off).
    pub fn rejoin(&self) {
        self.members.iter().for_each(|member| member.sockets.relay.silence_sources(Vec::new()));
    }

    /// `etcdctl`, set up for this cluster.
    pub fn etcdctl(&self) -> Command {
        self.etcdctl_for(&self.members)
    }

    /// Runs `etcdctl`, and gives what it printed.
    ///
    /// # Errors
    ///
    /// If it fails.
    ///
    /// # Cancel safety
    ///
    /// The command runs on.
    pub async fn run(&self, arguments: &[&str]) -> io::Result<String> {
        output(self.etcdctl(), arguments).await
    }

    /// Waits until a majority follows one member, and gives its index.
    ///
    /// # Errors
    ///
    /// If that does not come about.
    ///
    /// # Cancel safety
    ///
    /// Safe.
    pub async fn leader(&self) -> io::Result<usize> {
        wait::until("a leader", async || {
            let views = join_all(self.members.iter().map(|it| self.id_and_leader(it))).await;
            let followers = |id: &str| views.iter().flatten().filter(|[_, it]| it == id).count();
            let leads = |view: &Option<[String; 2]>| {
                view.as_ref().is_some_and(|[id, _]| followers(id) * 2 > views.len())
            };
            views.iter().position(leads).ok_or_else(|| io::Error::other(format!("{views:?}")))
        })
        .await
    }

    async fn id_and_leader(&self, member: &EtcdMember) -> Option<[String; 2]> {
        let arguments = ["endpoint", "status", "-w", "fields", "--command-timeout=500ms"];
        let status =
            output(self.etcdctl_for(std::slice::from_ref(member)), &arguments).await.ok()?;
        let field = |name| Some(status.lines().find_map(|it| it.strip_prefix(name))?.to_owned());
        Some([field("\"MemberID\" : ")?, field("\"Leader\" : ")?])
    }

    fn etcdctl_for(&self, members: &[EtcdMember]) -> Command {
        let scheme = format!("http{}://", self.secure());
        let mut command = Command::new(&self.etcdctl);
        command.arg("--endpoints").arg(list(&scheme, members.iter().map(EtcdMember::address)));
        command.args(&self.etcdctl_flags).stdin(Stdio::null());
        command
    }

    fn secure(&self) -> &'static str {
        if self.etcdctl_flags.is_empty() { "" } else { "s" }
    }
}

fn list(scheme: &str, addresses: impl IntoIterator<Item = SocketAddr>) -> String {
    let urls: Vec<_> = addresses.into_iter().map(|address| format!("{scheme}{address}")).collect();
    urls.join(",")
}

async fn output(mut command: Command, arguments: &[&str]) -> io::Result<String> {
    command.args(arguments);
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    wait::require(output.status.success(), String::from_utf8_lossy(&output.stderr))?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

impl fmt::Debug for EtcdCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdCluster").field("members", &self.members).finish_non_exhaustive()
    }
}
