//! Resharding, whole or step by step.

use std::io;

use super::cluster::RedisCluster;
use super::node::RedisNode;
use crate::servers::wait;

const KEYS_AT_ONCE: usize = 1000;
const MIGRATE_MILLIS: u32 = 5000;

/// A slot that is MIGRATING on one primary and IMPORTING on another, until [`finish`](Self::finish).
#[derive(Debug)]
#[must_use = "the slot stays in transit until `finish`"]
pub struct SlotMove<'a> {
    cluster: &'a RedisCluster,
    slot: u16,
    from: &'a RedisNode,
    to: &'a RedisNode,
    to_id: String,
}

impl RedisCluster {
    /// Moves a slot and its keys to the primary `to`, unless it is there already.
    ///
    /// # Errors
    ///
    /// If `to` is a replica, or either node does not answer.
    ///
    /// # Cancel safety
    ///
    /// The slot may stay in transit; call this again.
    pub async fn move_slot(&self, slot: u16, to: &RedisNode) -> io::Result<()> {
        if self.primary_of_slot(slot).await? == to {
            return Ok(());
        }
        self.begin_move(slot, to).await?.finish().await
    }

    /// Puts a slot in transit to the primary `to`, and moves no key yet.
    ///
    /// # Errors
    ///
    /// If `to` is a replica or owns the slot, or either node does not answer.
    ///
    /// # Cancel safety
    ///
    /// The slot may be marked on one side only; call this again.
    pub async fn begin_move<'a>(
        &'a self,
        slot: u16,
        to: &'a RedisNode,
    ) -> io::Result<SlotMove<'a>> {
        let from = self.primary_of_slot(slot).await?;
        let from_id: String = from.run("CLUSTER MYID").await?;
        let to_id: String = to.run("CLUSTER MYID").await?;
        to.ask::<()>("CLUSTER SETSLOT", (slot, "IMPORTING", from_id)).await?;
        from.ask::<()>("CLUSTER SETSLOT", (slot, "MIGRATING", &to_id)).await?;
        Ok(SlotMove { cluster: self, slot, from, to, to_id })
    }
}

impl SlotMove<'_> {
    /// Moves one Redis key of the slot, if it is still on the old primary.
    ///
    /// # Errors
    ///
    /// If either node does not answer.
    ///
    /// # Cancel safety
    ///
    /// The key may or may not have moved.
    pub async fn move_key(&self, key: &str) -> io::Result<()> {
        self.migrate(&[key.into()]).await
    }

    /// Moves up to `limit` keys, and returns how many it found.
    ///
    /// # Errors
    ///
    /// If either node does not answer.
    ///
    /// # Cancel safety
    ///
    /// The keys may or may not have moved.
    pub async fn move_keys(&self, limit: usize) -> io::Result<usize> {
        let limit = i32::try_from(limit).unwrap_or(i32::MAX);
        let keys: Vec<Vec<u8>> = self.from.ask("CLUSTER GETKEYSINSLOT", (self.slot, limit)).await?;
        if !keys.is_empty() {
            self.migrate(&keys).await?;
        }
        Ok(keys.len())
    }

    /// Moves every key and leaves the slot in transit.
    ///
    /// # Errors
    ///
    /// If either node does not answer.
    ///
    /// # Cancel safety
    ///
    /// Some keys may have moved.
    pub async fn move_all_keys(&self) -> io::Result<()> {
        while self.move_keys(KEYS_AT_ONCE).await? > 0 {}
        Ok(())
    }

    /// Moves the remaining keys, hands the slot over, and waits until all available nodes know.
    ///
    /// # Errors
    ///
    /// If either node does not answer.
    ///
    /// # Cancel safety
    ///
    /// The slot may stay in transit.
    pub async fn finish(self) -> io::Result<()> {
        self.move_all_keys().await?;
        let hand_over = (self.slot, "NODE", &self.to_id);
        // The new owner goes first, or the two would redirect clients to each other.
        self.to.ask::<()>("CLUSTER SETSLOT", hand_over).await?;
        self.from.ask::<()>("CLUSTER SETSLOT", hand_over).await?;
        wait::until("the slot's new owner to be known", || async {
            let owner = self.cluster.agreed_owner(self.slot).await?;
            wait::require(owner != self.from, "the old primary still owns it")
        })
        .await
    }

    async fn migrate(&self, keys: &[Vec<u8>]) -> io::Result<()> {
        let target = self.to.clients.direct;
        let host = target.ip().to_string();
        let arguments = (host, target.port(), "", 0, MIGRATE_MILLIS, "REPLACE", "KEYS", keys);
        self.from.ask("MIGRATE", arguments).await
    }
}
