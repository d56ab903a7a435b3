//! Faults of etcd's members.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use lock_testkit::{EtcdCluster, EtcdMember};

use crate::kind::Kind;
use crate::retry::insist;
use crate::schedule::Step;

fn victim(step: Step, leader: usize) -> usize {
    match step.kind {
        Kind::KillLeader | Kind::FreezeLeader | Kind::IsolateLeader => leader,
        _ => (leader + 1 + step.dice as usize % 2) % 3,
    }
}

pub(super) async fn strike(step: Step, cluster: &EtcdCluster, leader: usize) -> Result<()> {
    let (members, at) = (cluster.members(), victim(step, leader));
    match step.kind {
        Kind::KillLeader | Kind::KillFollower => members[at].kill(),
        Kind::FreezeLeader => members[at].freeze()?,
        Kind::IsolateLeader | Kind::IsolateFollower => cluster.cut_off(at),
        Kind::MoveLeader => {
            let (list, address) = (cluster.run(&["member", "list"]).await?, members[at].address());
            let line = list.lines().find(|line| line.contains(&format!("{address},")));
            let id = line.and_then(|line| line.split(',').next()).context("it is not listed")?;
            insist(async || cluster.run(&["move-leader", id]).await).await?;
        }
        _ => {
            members.iter().for_each(EtcdMember::kill);
            try_join_all(members.iter().map(EtcdMember::restart)).await?;
        }
    }
    Ok(())
}

pub(super) async fn repair(step: Step, cluster: &EtcdCluster, leader: usize) -> Result<()> {
    let member = &cluster.members()[victim(step, leader)];
    match step.kind {
        Kind::KillLeader | Kind::KillFollower => member.restart().await?,
        Kind::FreezeLeader => member.thaw()?,
        _ => cluster.rejoin(),
    }
    Ok(())
}
