//! `list`, `inspect` and `release`.

use crate::args::{Admin, StoreArgs};
use crate::failure::Failure;
use crate::report;
use crate::store::{self, Purpose};

/// Gives the text for standard output.
pub(crate) async fn perform(store: &StoreArgs, action: Admin) -> Result<String, Failure> {
    let locks = store::connect(store, Purpose::Administration).await?;
    Ok(match action {
        Admin::List { start, json } => {
            let found = locks.list(start.as_deref().unwrap_or_default()).await?;
            if json {
                report::json(&found.iter().map(report::to_json).collect())
            } else {
                report::overview(&found)
            }
        }
        Admin::Inspect { key, json } => {
            let lock = locks.inspect(&key).await?;
            if json { report::json(&report::to_json(&lock)) } else { report::details(&lock) }
        }
        Admin::Release { key, now, force: _ } => {
            let holders = if now {
                locks.force_release_now(&key).await?
            } else {
                locks.force_release(&key).await?
            };
            let who =
                if holders == 1 { "1 holder".to_owned() } else { format!("{holders} holders") };
            match holders {
                0 => format!("{key:?} was not held\n"),
                _ if now => format!("removed {who} from {key:?}\n"),
                _ => format!(
                    "told {who} of {key:?} to stop; any still at work keep the key until they \
                     let go or their leases run out (--now frees it at once)\n"
                ),
            }
        }
    })
}
