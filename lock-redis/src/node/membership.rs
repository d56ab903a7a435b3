//! What CLUSTER NODES says about the node that answers it.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::format::layout::Slot;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Slots(Arc<[RangeInclusive<Slot>]>);

impl Slots {
    pub(super) fn contains(&self, slot: Slot) -> bool {
        self.0.iter().any(|range| range.contains(&slot))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Membership {
    pub(super) slots: Slots,
    leaving: Vec<Slot>,
    /// Its replicas that the cluster has not agreed are down. A node that is cut off can only
    /// suspect them (`fail?`), so they still count.
    pub(super) replicas: usize,
}

impl Membership {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let nodes = || {
            let nodes = text.lines().map(|line| line.split(' ').collect::<Vec<_>>());
            nodes.filter(|node| node.len() >= 8)
        };
        let flagged = |node: &[&str], flag: &str| node[2].split(',').any(|set| set == flag);
        let myself = nodes().find(|node| flagged(node, "myself"))?;
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let leaving = |text: &&str| text.strip_prefix('[')?.split_once("->-")?.0.parse().ok();
        Some(Self {
            slots: Slots(myself[8..].iter().filter_map(range).collect()),
            leaving: myself[8..].iter().filter_map(leaving).collect(),
            replicas: nodes().filter(|node| node[3] == myself[0] && !flagged(node, "fail")).count(),
        })
    }

    pub(super) fn keeps(&self, slot: Slot) -> bool {
        self.slots.contains(slot) && !self.leaving.contains(&slot)
    }

    /// The highest slot that stays, because resharding takes the lowest first.
    pub(super) fn marker_slot(&self) -> Option<Slot> {
        let last_kept =
            |range: &RangeInclusive<Slot>| range.clone().rfind(|&slot| self.keeps(slot));
        self.slots.0.iter().filter_map(last_kept).max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_knows_its_slots_and_who_could_replace_it() {
        let text = "a 1:1@2 myself,master - 0 0 1 connected 0-9 20 [20->-b] [30-<-b]\n\
                    b 1:2@3 master - 0 0 2 connected 10-19\n\
                    c 1:3@4 slave,fail? a 0 0 1 connected\n\
                    d 1:4@5 slave,fail a 0 0 1 disconnected\n\
                    e 1:5@6 slave b 0 0 2 connected\n";
        let node = Membership::parse(text).unwrap();
        assert_eq!((node.replicas, node.marker_slot()), (1, Some(9)));
        assert_eq!(
            [9, 10, 20, 30].map(|slot| node.slots.contains(slot)),
            [true, false, true, false]
        );
        assert_eq!(Membership::parse("not a cluster"), None);
    }
}
