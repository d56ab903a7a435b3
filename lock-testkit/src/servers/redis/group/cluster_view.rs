//! The cluster as one node sees it, read from `CLUSTER NODES`.

use std::io;
use std::ops::RangeInclusive;

use super::node::RedisNode;

/// What the viewer knows about one member.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Member {
    pub(super) id: String,
    pub(super) port: u16,
    /// The id of the primary that it replicates.
    pub(super) primary: Option<String>,
    pub(super) slots: Vec<RangeInclusive<u16>>,
    pub(super) suspected: bool,
}

impl Member {
    pub(super) fn owns(&self, slot: u16) -> bool {
        self.slots.iter().any(|range| range.contains(&slot))
    }

    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split(' ').collect();
        let [id, address, flags, primary, _, _, _, _, slots @ ..] = fields.as_slice() else {
            return None;
        };
        // Slots in transit are listed in brackets, and do not parse.
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        Some(Self {
            id: (*id).to_owned(),
            port: address.split_once('@')?.0.rsplit_once(':')?.1.parse().ok()?,
            primary: (*primary != "-").then(|| (*primary).to_owned()),
            slots: slots.iter().filter_map(range).collect(),
            suspected: flags.split(',').any(|flag| matches!(flag, "fail" | "fail?" | "handshake")),
        })
    }
}

/// The members that `viewer` knows, ordered by port.
pub(super) async fn read(viewer: &RedisNode) -> io::Result<Vec<Member>> {
    let text: String = viewer.run("CLUSTER NODES").await?;
    let members: Option<Vec<Member>> = text.lines().map(Member::parse).collect();
    let mut members = members.ok_or_else(|| io::Error::other(format!("cannot read {text:?}")))?;
    members.sort_by_key(|member| member.port);
    Ok(members)
}
