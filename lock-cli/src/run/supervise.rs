//! Keeps the command inside its lease.

use std::time::Duration;

use lock_core::backend::uptime;
use lock_core::{Lease, LossReason};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::group::Group;
use super::keeper::Keeper;
use super::signals::Signals;
use crate::args::RunArgs;
use crate::failure::{Failure, Status};

/// The most time that a command gets between `SIGTERM` and `SIGKILL`.
const LONGEST_GRACE: Duration = Duration::from_secs(5);

/// The time it gets when the store may have dropped the lock, so that another may soon hold it.
const GRACE_WHEN_GONE: Duration = Duration::from_millis(200);

const POLL: Duration = Duration::from_millis(10);

pub(super) enum End {
    Finished(u8),
    Stopped,
    /// It was stopped at `--max-hold`.
    Overstayed,
}

/// Returns only when no process of the command's group is left.
pub(super) async fn supervise(
    args: &RunArgs,
    lease: &Lease,
    signals: &mut Signals,
) -> Result<End, Failure> {
    // A healthy lease never has less than half of its ttl left.
    let grace = (args.ttl / 4).min(LONGEST_GRACE);
    let cannot_start = Failure::system("cannot start the command");
    let mut children = signal(SignalKind::child()).map_err(&cannot_start)?;
    let mut keeper = Keeper::spawn().map_err(&cannot_start)?;
    let mut group = Group::prepare(&args.command, lease.fence()).map_err(&cannot_start)?;

    let ready = full_lease(lease, grace).await.and_then(|deadline| {
        keeper.watch(group.id(), deadline).map(|()| deadline).map_err(&cannot_start)
    });
    let mut deadline = ready.inspect_err(|_| group.signal(Signal::SIGKILL))?;
    group.start();

    // Not the lease's own `max_hold`, which would end it before the command has had its grace.
    let limit = uptime().saturating_add(args.max_hold.unwrap_or(Duration::MAX));
    let (mut stopping, mut overstayed) = (false, false);
    let end = loop {
        let status = group.poll();
        let (time, remaining) = (uptime(), lease.remaining());
        // A doubt shortens a lease until a renewal settles it, which is no reason to stop. If none
        // does, the lease is lost, with time to spare for a quick end.
        let left = if remaining.is_zero() {
            remaining
        } else {
            remaining.max(deadline.saturating_sub(time))
        };
        // Past the deadline, it may be the keeper that ended the command.
        let overdue = time >= deadline;
        match status {
            Some(_) if overstayed => break End::Overstayed,
            Some(_) if stopping || overdue => break End::Stopped,
            Some(status) => break End::Finished(status),
            None if overdue => {
                stopping = true;
                group.signal(Signal::SIGKILL);
            }
            None if stopping => {}
            None if left <= grace || time >= limit => {
                (stopping, overstayed) = (true, left > grace);
                deadline = deadline.min(time + grace);
                group.signal(Signal::SIGTERM);
            }
            None => deadline = time + left,
        }
        if matches!(lease.loss(), Some(LossReason::Gone | LossReason::Expired)) {
            deadline = deadline.min(time + GRACE_WHEN_GONE);
        }
        // If someone has killed the keeper, this loop still keeps the deadline.
        let _ = keeper.watch(group.id(), deadline);

        let nap = if stopping || group.needs_polling() { POLL } else { grace / 2 };
        let nap = if stopping {
            nap
        } else {
            nap.min(left.saturating_sub(grace)).min(limit.saturating_sub(time))
        };
        tokio::select! {
            signal = signals.next() => group.signal(signal),
            _ = children.recv() => {}
            _ = lease.lost(), if !stopping => {}
            () = sleep(nap) => {}
        }
    };
    keeper.dismiss();
    Ok(end)
}

/// Gives the lease's deadline. A grant that was slow to arrive starts short, and is renewed moments later.
async fn full_lease(lease: &Lease, grace: Duration) -> Result<Duration, Failure> {
    loop {
        let (time, left) = (uptime(), lease.remaining());
        if left > grace * 2 {
            return Ok(time + left);
        }
        if let Some(reason) = lease.loss() {
            let message = format!("the lock was lost before the command started: {reason}");
            return Err(Failure::new(Status::Store, message));
        }
        sleep(Duration::from_millis(1)).await;
    }
}
