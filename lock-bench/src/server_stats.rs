//! What Redis says that it has done.

use std::net::SocketAddr;

use redis::{Client, InfoDict};

/// Sums over the servers of a deployment.
pub(crate) struct ServerStats(Vec<Client>);

impl ServerStats {
    pub(crate) fn of(servers: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self(
            servers
                .into_iter()
                .map(|address| Client::open(format!("redis://{address}")).unwrap())
                .collect(),
        )
    }

    pub(crate) fn cpu_seconds(&self) -> f64 {
        let seconds = |info: InfoDict| {
            ["used_cpu_sys", "used_cpu_user"].map(|field| info.get(field).unwrap_or(0.0))
        };
        self.info("cpu").flat_map(seconds).sum()
    }

    pub(crate) fn calls(&self, command: &str) -> u64 {
        let calls = |info: InfoDict| {
            let stats: String = info.get(&format!("cmdstat_{command}"))?;
            stats.strip_prefix("calls=")?.split(',').next()?.parse::<u64>().ok()
        };
        self.info("commandstats").filter_map(calls).sum()
    }

    fn info(&self, section: &str) -> impl Iterator<Item = InfoDict> {
        self.0
            .iter()
            .map(move |server| redis::cmd("INFO").arg(section).query(&mut server.clone()).unwrap())
    }
}
