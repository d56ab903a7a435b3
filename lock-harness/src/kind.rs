//! The kinds of fault, and what each does to the store and to holders.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

use crate::shape::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
pub(crate) enum Kind {
    KillWorker,
    FreezeWorker,
    CutLink,
    SilenceLink,
    DelayLink,
    DropReplies,
    FlushScripts,
    FlushAll,
    RestartEmpty,
    RestartStale,
    StepClock,
    KillReplica,
    FreezeReplica,
    StopSentinels,
    CrashPrimary,
    IsolatePrimary,
    SplitGroup,
    RequestFailover,
    CrashAndPromote,
    SplitAndPromote,
    Reshard,
    KillDatabase,
    DeleteFile,
    KillLeader,
    FreezeLeader,
    IsolateLeader,
    MoveLeader,
    KillFollower,
    IsolateFollower,
}

impl Kind {
    pub(crate) fn suits(self, shape: Shape) -> bool {
        match self {
            Self::KillWorker | Self::FreezeWorker => true,
            Self::CutLink | Self::SilenceLink | Self::DelayLink | Self::DropReplies => {
                shape != Shape::Sqlite
            }
            Self::FlushScripts | Self::FlushAll | Self::RestartEmpty | Self::RestartStale => {
                shape.is_redis()
            }
            // etcd counts on a clock that never steps.
            Self::StepClock => {
                cfg!(target_os = "linux") && !matches!(shape, Shape::Sqlite | Shape::Etcd)
            }
            Self::DeleteFile => shape == Shape::Sqlite,
            Self::KillReplica => shape.is_pair() || shape.is_group(),
            Self::FreezeReplica => shape == Shape::Pair || shape.is_group(),
            Self::StopSentinels => shape == Shape::Sentinel,
            Self::CrashPrimary | Self::IsolatePrimary | Self::RequestFailover => shape.is_group(),
            // It takes a replica for each side.
            Self::SplitGroup => matches!(shape, Shape::Sentinel | Shape::LargeCluster),
            Self::CrashAndPromote | Self::SplitAndPromote => shape.is_pair(),
            Self::Reshard => shape.is_cluster(),
            Self::KillDatabase => shape.is_sql_server() || shape == Shape::Etcd,
            Self::KillLeader
            | Self::FreezeLeader
            | Self::IsolateLeader
            | Self::MoveLeader
            | Self::KillFollower
            | Self::IsolateFollower => shape == Shape::Etcd,
        }
    }

    /// Whether, on its own, it can make the store drop a lock that was confirmed.
    pub(crate) fn loses_data(self, shape: Shape) -> bool {
        match self {
            Self::FlushAll | Self::RestartEmpty | Self::RestartStale | Self::StepClock => true,
            Self::DeleteFile => true,
            // The old primary goes on confirming what its successor never sees.
            Self::SplitGroup | Self::SplitAndPromote => true,
            // Unlike a cluster, Sentinel does not stop the old primary first.
            Self::RequestFailover => shape == Shape::Sentinel,
            // A grant waits for a Redis replica, but not for an asynchronous standby.
            Self::CrashAndPromote => shape.is_sql_server(),
            _ => false,
        }
    }

    /// Whether it keeps a living holder from hearing what the store has.
    pub(crate) fn cuts_off_holders(self) -> bool {
        self.breaks_link()
            || self.takes_primary_away()
            || matches!(self, Self::FreezeWorker | Self::KillDatabase)
    }

    /// Whether a replica has to take over from a primary that cannot hand it anything more.
    pub(crate) fn takes_primary_away(self) -> bool {
        matches!(self, Self::CrashPrimary | Self::IsolatePrimary | Self::CrashAndPromote)
    }

    /// Whether it restarts the primary, gives its keys to another node, or leaves etcd none to spare.
    pub(crate) fn replaces_primary(self) -> bool {
        self.takes_primary_away()
            || matches!(self, Self::RestartEmpty | Self::RestartStale | Self::KillDatabase)
            || matches!(self, Self::SplitGroup | Self::SplitAndPromote)
            || matches!(self, Self::RequestFailover | Self::Reshard)
            || self.hits_member()
    }

    pub(crate) fn hits_member(self) -> bool {
        self.suits(Shape::Etcd) && !self.suits(Shape::Mysql)
    }

    pub(crate) fn hits_worker(self) -> bool {
        matches!(self, Self::KillWorker | Self::FreezeWorker)
    }

    pub(crate) fn hits_link(self) -> bool {
        self.breaks_link() || self == Self::DelayLink
    }

    pub(crate) fn breaks_link(self) -> bool {
        matches!(self, Self::CutLink | Self::SilenceLink | Self::DropReplies)
    }

    pub(crate) fn hits_replica(self) -> bool {
        matches!(self, Self::KillReplica | Self::FreezeReplica)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
