//! Which two faults may come at once, and what they may cost together.

use crate::kind::Kind;
use crate::shape::Shape;

pub(super) fn may_meet(a: Kind, b: Kind, shape: Shape) -> bool {
    a != b
        && [(a, b), (b, a)].iter().all(|&(a, b)| !is_unpromised(a, b, shape) && !clash(a, b, shape))
}

/// Nothing can tell a holder that is out of reach that the store has dropped its lock.
fn is_unpromised(a: Kind, b: Kind, shape: Shape) -> bool {
    a.loses_data(shape) && b.cuts_off_holders()
}

/// Whether one would undo the other, or leave it nothing to act on.
fn clash(a: Kind, b: Kind, shape: Shape) -> bool {
    (a.replaces_primary() && b.replaces_primary())
        // All of a group's clients share one link to the primary.
        || (shape.is_group() && a.hits_link() && b.hits_link())
        || (a.hits_replica() && b.hits_replica())
        // Keys migrate over that link too.
        || (a == Kind::Reshard && b.breaks_link())
}

/// Whether the store may drop a confirmed lock when `kinds` come at once.
pub(crate) fn may_lose_data(kinds: &[Kind], shape: Shape) -> bool {
    let any = |test: fn(Kind) -> bool| kinds.iter().copied().any(test);
    // The replica that confirmed a lock may come back empty, or be passed over.
    kinds.iter().any(|kind| kind.loses_data(shape))
        || (any(Kind::hits_replica) && any(Kind::takes_primary_away))
}

#[cfg(test)]
mod tests {
    use super::Kind::*;
    use super::Shape::*;
    use super::*;

    #[test]
    fn lost_data_never_meets_a_holder_that_is_out_of_reach() {
        for (shape, a, b, fair) in [
            (Standalone, FlushAll, FreezeWorker, false),
            (Standalone, RestartEmpty, CutLink, false),
            (Standalone, RestartStale, SilenceLink, false),
            (Postgres, StepClock, DropReplies, false),
            (Postgres, StepClock, KillDatabase, false),
            (Cluster, FlushAll, CrashPrimary, false),
            (Sentinel, SplitGroup, FreezeWorker, false),
            (Pair, SplitAndPromote, CutLink, false),
            (Pair, CrashAndPromote, FlushAll, false),
            (Pair, CrashAndPromote, FreezeWorker, true),
            (PostgresPair, CrashAndPromote, FreezeWorker, false),
            (Cluster, RequestFailover, FreezeWorker, true),
            (Sentinel, RequestFailover, FreezeWorker, false),
            (Standalone, FlushAll, KillWorker, true),
            (Standalone, RestartEmpty, FlushScripts, true),
            (Standalone, RestartStale, DelayLink, true),
            (Standalone, RestartStale, StepClock, true),
            (Pair, SplitAndPromote, FlushAll, true),
            (Standalone, FreezeWorker, SilenceLink, true),
            (Sentinel, CrashPrimary, StopSentinels, true),
            (Cluster, CrashPrimary, KillReplica, true),
        ] {
            assert_eq!(
                [may_meet(a, b, shape), may_meet(b, a, shape)],
                [fair; 2],
                "{shape} {a} {b}"
            );
        }
    }

    #[test]
    fn two_faults_do_not_fight_over_one_part() {
        for (shape, a, b, fair) in [
            (Standalone, KillWorker, KillWorker, false),
            (Standalone, RestartEmpty, RestartStale, false),
            (Cluster, CrashPrimary, Reshard, false),
            (Cluster, Reshard, CutLink, false),
            (Cluster, Reshard, DelayLink, true),
            (Pair, KillReplica, FreezeReplica, false),
            (Sentinel, CutLink, DelayLink, false),
            (Standalone, CutLink, DelayLink, true),
        ] {
            assert_eq!(
                [may_meet(a, b, shape), may_meet(b, a, shape)],
                [fair; 2],
                "{shape} {a} {b}"
            );
        }
    }

    #[test]
    fn only_some_faults_may_cost_a_confirmed_lock() {
        for (shape, kinds, loses) in [
            (Standalone, &[FlushAll][..], true),
            (Standalone, &[FlushScripts, SilenceLink], false),
            (Postgres, &[KillWorker, StepClock], true),
            (Postgres, &[KillDatabase], false),
            (Pair, &[KillReplica], false),
            (Pair, &[CrashAndPromote], false),
            (Pair, &[KillReplica, CrashAndPromote], true),
            (PostgresPair, &[CrashAndPromote], true),
            (Sentinel, &[StopSentinels, CrashPrimary], false),
            (Sentinel, &[FreezeReplica, IsolatePrimary], true),
            (Cluster, &[FreezeReplica, RequestFailover], false),
            (LargeCluster, &[SplitGroup], true),
        ] {
            assert_eq!(may_lose_data(kinds, shape), loses, "{shape} {kinds:?}");
        }
    }
}
