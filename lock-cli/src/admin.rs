//! `list`, `inspect` and `release`.

use crate::args::{Admin, StoreArgs};
use crate::failure::Failure;
use crate::store::{self, Purpose};
use crate::{hint, report};

/// Gives the text for standard output.
pub(crate) async fn perform(store: &StoreArgs, action: Admin) -> Result<String, Failure> {
    let locks = store::connect(store, Purpose::Administration).await?;
    let hint = |typed: &str, found: bool| {
        let hint = hint::for_unknown(typed, store.prefix.as_deref().unwrap_or("lock:"));
        hint.filter(|_| !found).inspect(|hint| report::note(hint));
    };
    Ok(match action {
        Admin::List { start, json } => {
            let start = start.unwrap_or_default();
            let found = locks.list(&start).await?;
            hint(&start, !found.is_empty());
            if json {
                report::json(&found.iter().map(report::to_json).collect())
            } else {
                report::overview(&found)
            }
        }
        Admin::Inspect { key, json } => {
            let lock = locks.inspect(&key).await?;
            hint(&key, !lock.is_free());
            if json { report::json(&report::to_json(&lock)) } else { report::details(&lock) }
        }
        Admin::Release { key, now, force: _ } => {
            let holders = if now {
                locks.force_release_now(&key).await?
            } else {
                locks.force_release(&key).await?
            };
            hint(&key, holders > 0);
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
