//! `lockctl run`: take the lock, see the command's process group to its end, release.
//!
//! Two assistants are this same executable under other names. The [`launcher`] becomes the
//! command, and the [`keeper`] kills the command's group if `lockctl` cannot.

mod acquire;
mod assistant;
mod group;
mod keeper;
mod launcher;
mod signals;
mod supervise;
mod terminal;

use std::time::Duration;

use lock_core::LockError;

use self::signals::Signals;
use self::supervise::End;
use crate::args::{RunArgs, StoreArgs};
use crate::failure::{Failure, Status};

const SECOND_RELEASE: Duration = Duration::from_secs(5);

pub(crate) async fn run(store: &StoreArgs, args: &RunArgs) -> Result<u8, Failure> {
    launcher::check(&args.command[0])?;
    let mut signals = Signals::intercept().map_err(Failure::system("cannot catch signals"))?;
    let (locks, guard) = acquire::acquire(store, args, &mut signals).await?;
    let end = supervise::supervise(args, &guard.lease(), &mut signals).await;
    let released = guard.release().await;
    // A release that met a dead connection is tried again in the background.
    let _ = tokio::time::timeout(SECOND_RELEASE, locks.shutdown()).await;
    match (end?, released) {
        (End::Finished(status), Ok(())) => Ok(status),
        (End::Finished(_), Err(lost)) => Err(lost.into()),
        (End::Overstayed, _) => {
            let message =
                format!("lock {:?} was held for --max-hold, and the command was stopped", args.key);
            Err(Failure::new(Status::Lost, message))
        }
        (End::Stopped, released) => {
            let reason = match released {
                Err(LockError::Lost { reason, source: Some(error), .. }) => {
                    format!("{reason}; the last renewal failed: {error}")
                }
                Err(LockError::Lost { reason, .. }) => reason.to_string(),
                _ => "its lease was about to run out with no renewal confirmed".to_owned(),
            };
            let key = &args.key;
            let message = format!("lock {key:?} was lost and the command was stopped: {reason}");
            Err(Failure::new(Status::Lost, message))
        }
    }
}

/// Does an assistant's work, if this process was started as one.
pub(crate) fn as_assistant() -> Option<Result<u8, Failure>> {
    let mut arguments = std::env::args_os().skip(1);
    match arguments.next()?.to_str()?.strip_prefix("--as-")? {
        keeper::ROLE => Some(Ok(keeper::serve())),
        launcher::ROLE => Some(Err(launcher::serve(arguments))),
        _ => None,
    }
}
