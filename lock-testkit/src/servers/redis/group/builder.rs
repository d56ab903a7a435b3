//! The options that every kind of group shares, and how they become nodes.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs, io};

use super::network::{Interface, Network};
use super::node::RedisNode;
use crate::servers::cleanup::Scratch;
#[cfg(target_os = "linux")]
use crate::servers::clocks::ShiftedClocks;
use crate::servers::port::Port;
use crate::servers::process::Process;
use crate::servers::redis::launch::{self, Arguments, READY_LINE};

/// Sentinel and `CONFIG REWRITE` keep a node's role here, so that it outlives a restart.
pub(super) const CONFIG_FILE: &str = "redis.conf";
/// Redis 6 always puts the cluster bus this far above the client port.
const BUS_OFFSET: u16 = 10_000;
const BUS_ATTEMPTS: usize = 100;

/// Options for a [`RedisReplicaPair`](crate::RedisReplicaPair), a
/// [`RedisSentinel`](crate::RedisSentinel) or a [`RedisCluster`](crate::RedisCluster).
#[must_use]
pub struct RedisGroupBuilder<Group> {
    binary: Option<PathBuf>,
    extra: Arguments,
    direct: bool,
    #[cfg(target_os = "linux")]
    clocks: Option<ShiftedClocks>,
    pub(super) failure_timeout: Duration,
    pub(super) shards: usize,
    pub(super) replicas: usize,
    group: PhantomData<fn() -> Group>,
}

impl<Group> RedisGroupBuilder<Group> {
    pub(super) fn new(shards: usize, replicas: usize) -> Self {
        Self {
            binary: None,
            extra: Arguments::default(),
            direct: false,
            #[cfg(target_os = "linux")]
            clocks: None,
            failure_timeout: Duration::from_secs(1),
            shards,
            replicas,
            group: PhantomData,
        }
    }

    /// Runs this `redis-server` or `valkey-server`.
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.binary = Some(binary.into());
        self
    }

    /// Sets a configuration directive on every node that holds data: `config("repl-timeout", 2)`.
    pub fn config(mut self, name: &str, value: impl ToString) -> Self {
        self.extra.set(name, value);
        self
    }

    /// Runs every node that holds data on these clocks.
    #[cfg(target_os = "linux")]
    pub fn clocks(mut self, clocks: &ShiftedClocks) -> Self {
        self.clocks = Some(clocks.clone());
        self
    }

    /// Puts no proxy in front of the nodes, for benchmarks and for systems whose loopback has
    /// only 127.0.0.1. Nodes then cannot be cut off.
    pub fn direct(mut self) -> Self {
        self.direct = true;
        self
    }

    /// How long sentinels or cluster peers bear with a silent node. One second by default.
    pub fn failure_timeout(mut self, timeout: Duration) -> Self {
        self.failure_timeout = timeout;
        self
    }

    /// Prepares a node for each role, on one network. None is started yet.
    pub(super) fn nodes(&self, roles: impl Iterator<Item = Role>) -> io::Result<Vec<RedisNode>> {
        let binary = launch::find_binary(self.binary.as_deref())?;
        let version = Command::new(&binary).arg("--version").output()?.stdout;
        // Redis 6 lacks the directive, and connects from its first bind address anyway.
        let has_source_directive = !String::from_utf8_lossy(&version).contains(" v=6.");
        let network = Network::new(self.direct);
        roles
            .map(|role| {
                self.node(role, network.join()?, Command::new(&binary), has_source_directive)
            })
            .collect()
    }

    fn node(
        &self,
        role: Role,
        interface: Interface,
        mut command: Command,
        has_source_directive: bool,
    ) -> io::Result<RedisNode> {
        let scratch = Scratch::new()?;
        let config_file = scratch.path().join(CONFIG_FILE);
        fs::write(&config_file, "")?;
        let (port, bus_port) = reserve_ports(&interface, role)?;
        let clients = interface.publish(port.address())?;
        let bus = bus_port.as_ref().map(|port| interface.publish(port.address())).transpose()?;

        let announced = clients.announced();
        let mut arguments = Arguments::base(interface.ip, port.number());
        if has_source_directive {
            arguments.set("bind-source-addr", interface.ip);
        }
        if let Some(bus) = &bus {
            arguments
                .set("cluster-enabled", "yes")
                .set("cluster-node-timeout", self.failure_timeout.as_millis())
                .set("cluster-require-full-coverage", "no")
                .set("cluster-replica-validity-factor", 0)
                .set("cluster-allow-replica-migration", "no")
                .set("cluster-announce-ip", announced.ip())
                .set("cluster-announce-port", announced.port())
                .set("cluster-announce-bus-port", bus.announced().port());
        }
        let ready_line = if role == Role::Sentinel {
            arguments.0.push("--sentinel".into());
            "+monitor"
        } else {
            arguments
                .set("replica-announce-ip", announced.ip())
                .set("replica-announce-port", announced.port())
                .set("repl-ping-replica-period", 1)
                .for_data(&self.extra);
            #[cfg(target_os = "linux")]
            command.envs(self.clocks.iter().flat_map(ShiftedClocks::environment));
            READY_LINE
        };
        command.arg(config_file).args(arguments.0);
        Ok(RedisNode {
            process: Process::new(command, scratch.path(), ready_line),
            frozen: false.into(),
            interface,
            clients,
            bus,
            _ports: (port, bus_port),
            #[cfg(target_os = "linux")]
            _clocks: self.clocks.clone(),
            scratch,
        })
    }
}

impl<Group> fmt::Debug for RedisGroupBuilder<Group> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisGroupBuilder").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Data,
    Sentinel,
    ClusterMember,
}

/// The client port, and the bus port of a cluster member.
fn reserve_ports(interface: &Interface, role: Role) -> io::Result<(Port, Option<Port>)> {
    let reserve = |number| Port::reserve(SocketAddr::new(interface.ip, number));
    for _ in 0..BUS_ATTEMPTS {
        let port = reserve(0).map_err(|error| {
            let advice = format!("cannot bind {}, try `direct()`: {error}", interface.ip);
            io::Error::new(error.kind(), advice)
        })?;
        if role != Role::ClusterMember {
            return Ok((port, None));
        }
        if let Some(Ok(bus)) = port.number().checked_add(BUS_OFFSET).map(reserve) {
            return Ok((port, Some(bus)));
        }
    }
    Err(io::Error::new(io::ErrorKind::AddrInUse, "found no free port for the cluster bus"))
}
