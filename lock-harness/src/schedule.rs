//! Which fault comes next: a pure function of the seed.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use serde::Serialize;

use crate::deployment::Shape;
use crate::keys::TAGS;
use crate::worker::SHORT_TTL;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
pub(crate) enum Kind {
    KillWorker,
    FreezeWorker,
    CutLink,
    SilenceLink,
    DelayLink,
    DropReplies,
    FlushScripts,
    RestartEmpty,
    CrashPrimary,
    IsolatePrimary,
    RequestFailover,
    Reshard,
    KillPostgres,
}

impl Kind {
    pub(crate) fn suits(self, shape: Shape) -> bool {
        match self {
            Self::FlushScripts | Self::RestartEmpty => shape != Shape::Postgres,
            Self::CrashPrimary | Self::IsolatePrimary | Self::RequestFailover => {
                matches!(shape, Shape::Sentinel | Shape::Cluster)
            }
            Self::Reshard => shape == Shape::Cluster,
            Self::KillPostgres => shape == Shape::Postgres,
            _ => true,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Step {
    pub(crate) kind: Kind,
    /// The calm before it.
    pub(crate) after: Duration,
    /// How long it lasts, if it is of a kind that passes.
    pub(crate) length: Duration,
    pub(crate) seat: u64,
    /// Picks the shard.
    pub(crate) tag: &'static str,
    /// For any further choice.
    pub(crate) dice: u64,
}

/// Deals every kind once, in a new order each time, for ever.
pub(crate) fn steps(seed: u64, mut kinds: Vec<Kind>, seats: u64) -> impl Iterator<Item = Step> {
    let mut random = Rng::with_seed(seed);
    let deal = move || {
        random.shuffle(&mut kinds);
        let step = |&kind| Step {
            kind,
            after: Duration::from_millis(random.u64(200..800)),
            length: SHORT_TTL.mul_f64(0.1 + 2.4 * random.f64()),
            seat: random.u64(..seats),
            tag: TAGS[random.usize(..TAGS.len())],
            dice: random.u64(..),
        };
        kinds.iter().map(step).collect::<Vec<_>>()
    };
    std::iter::repeat_with(deal).flatten()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_fixes_the_schedule_and_each_round_has_every_kind() {
        let kinds = Kind::value_variants();
        let deal = |seed| steps(seed, kinds.to_vec(), 3).take(5 * kinds.len()).collect::<Vec<_>>();
        assert_eq!(deal(1), deal(1));
        assert_ne!(deal(1), deal(2));
        for round in deal(1).chunks(kinds.len()) {
            let dealt: BTreeSet<Kind> = round.iter().map(|step| step.kind).collect();
            assert_eq!(dealt.len(), kinds.len());
        }
    }
}
