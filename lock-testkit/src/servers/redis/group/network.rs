//! Partitions without a firewall.
//!
//! Each node has a 127.0.0.x address of its own and makes its outgoing connections from it. It
//! announces a proxy on 127.0.0.1, which can therefore tell each peer from the others and from
//! clients, who come from 127.0.0.1.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

use crate::proxy::{Proxy, Source};

const CLIENTS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Who can talk to a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Everyone,
    /// Clients, and the nodes on the same side of a split.
    Side(u64),
    ClientsOnly,
    Nobody,
}

impl Reach {
    fn meets(self, other: Self) -> bool {
        self == other && matches!(self, Self::Everyone | Self::Side(_))
    }
}

struct Member {
    ip: IpAddr,
    reach: Reach,
    proxies: Vec<Arc<Proxy>>,
}

type Members = Arc<Mutex<Vec<Member>>>;

/// The network of one group. A direct one has no proxies and no partitions.
pub(super) struct Network {
    members: Option<Members>,
}

impl Network {
    pub(super) fn new(direct: bool) -> Self {
        Self { members: (!direct).then(Members::default) }
    }

    pub(super) fn join(&self) -> io::Result<Interface> {
        let Some(shared) = &self.members else {
            return Ok(Interface { ip: CLIENTS, membership: None });
        };
        let mut members = lock(shared);
        let index = members.len();
        let host = u8::try_from(index + 2).map_err(|_| io::Error::other("too many nodes"))?;
        let ip = IpAddr::from([127, 0, 0, host]);
        members.push(Member { ip, reach: Reach::Everyone, proxies: Vec::new() });
        Ok(Interface { ip, membership: Some((Arc::clone(shared), index)) })
    }
}

/// One node's place in the network.
pub(super) struct Interface {
    pub(super) ip: IpAddr,
    membership: Option<(Members, usize)>,
}

/// A port of a node, as the node binds it and as others reach it.
pub(super) struct Endpoint {
    pub(super) direct: SocketAddr,
    pub(super) proxy: Option<Arc<Proxy>>,
}

impl Endpoint {
    pub(super) fn announced(&self) -> SocketAddr {
        self.proxy.as_ref().map_or(self.direct, |proxy| proxy.address())
    }
}

impl Interface {
    pub(super) fn publish(&self, direct: SocketAddr) -> io::Result<Endpoint> {
        let Some((members, index)) = &self.membership else {
            return Ok(Endpoint { direct, proxy: None });
        };
        let proxy = Arc::new(Proxy::start(direct)?);
        lock(members)[*index].proxies.push(Arc::clone(&proxy));
        Ok(Endpoint { direct, proxy: Some(proxy) })
    }

    pub(super) fn reach(&self) -> Reach {
        let membership = self.membership.as_ref();
        membership.map_or(Reach::Everyone, |(members, index)| lock(members)[*index].reach)
    }

    pub(super) fn set_reach(&self, reach: Reach) -> io::Result<()> {
        if reach == self.reach() {
            return Ok(());
        }
        let (members, index) = self.require_membership()?;
        let mut members = lock(members);
        members[*index].reach = reach;
        enforce(&members);
        Ok(())
    }

    fn require_membership(&self) -> io::Result<&(Members, usize)> {
        self.membership.as_ref().ok_or_else(|| {
            let message = "a group started with `direct()` has no proxies to cut a node off with";
            io::Error::new(io::ErrorKind::Unsupported, message)
        })
    }
}

/// Moves `side`, all of one network, to a new side in one step.
pub(super) fn split(side: &[&Interface]) -> io::Result<()> {
    static SIDES: AtomicU64 = AtomicU64::new(0);
    let Some(first) = side.first() else { return Ok(()) };
    let mut members = lock(&first.require_membership()?.0);
    let reach = Reach::Side(SIDES.fetch_add(1, Ordering::Relaxed));
    for interface in side {
        members[interface.require_membership()?.1].reach = reach;
    }
    enforce(&members);
    Ok(())
}

fn enforce(members: &[Member]) {
    for target in members {
        let peers = members.iter().filter(|peer| !peer.reach.meets(target.reach));
        let clients = (target.reach == Reach::Nobody).then_some(CLIENTS);
        let silenced: Vec<IpAddr> = peers.map(|peer| peer.ip).chain(clients).collect();
        for proxy in &target.proxies {
            proxy.silence_sources(silenced.iter().copied().map(Source::Address).collect());
        }
    }
}

fn lock(members: &Members) -> MutexGuard<'_, Vec<Member>> {
    members.lock()
}
