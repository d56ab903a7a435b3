//! Setting up and checking replication.

use std::io;

use redis::InfoDict;

use super::node::RedisNode;
use crate::servers::wait::require;

pub(super) const PROBE_KEY: &str = "lock-testkit:probe";
const ACKNOWLEDGE_MILLIS: u32 = 200;

/// Makes `node` a replica of `primary`, or a primary, also after a restart.
pub(super) async fn assign(node: &RedisNode, primary: Option<&RedisNode>) -> io::Result<()> {
    let target = primary.map_or("NO ONE".into(), |primary| {
        format!("{} {}", primary.address().ip(), primary.address().port())
    });
    node.run::<()>(&format!("REPLICAOF {target}")).await?;
    node.run("CONFIG REWRITE").await
}

pub(super) async fn check_is_primary(node: &RedisNode) -> io::Result<()> {
    let info: InfoDict = node.run("INFO replication").await?;
    require(info.get("role") == Some("master".to_owned()), format!("{node:?} is not a primary"))
}

/// Succeeds if all `replicas` follow `primary` and acknowledge a write to `key`.
pub(super) async fn check(
    primary: &RedisNode,
    replicas: &[&RedisNode],
    key: &str,
) -> io::Result<()> {
    check_is_primary(primary).await?;
    if replicas.is_empty() {
        return Ok(());
    }
    for replica in replicas {
        let info: InfoDict = replica.run("INFO replication").await?;
        let follows = info.get("master_port") == Some(primary.address().port())
            && info.get("master_link_status") == Some("up".to_owned());
        require(follows, format!("{replica:?} does not follow {primary:?}"))?;
    }
    // A replica shows as online up to a second before it is sent any write.
    let mut probe = redis::pipe();
    probe.set(key, "").ignore().del(key).ignore();
    probe.cmd("WAIT").arg(replicas.len()).arg(ACKNOWLEDGE_MILLIS);
    let (acknowledged,): (usize,) = primary.ask_all(&probe).await?;
    require(acknowledged >= replicas.len(), format!("a replica of {primary:?} lags"))
}
