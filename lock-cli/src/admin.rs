//! `list`, `inspect` and `release`.

use serde_json::json;

use crate::args::{Admin, StoreArgs};
use crate::failure::Failure;
use crate::store::{self, Purpose};
use crate::{hint, report};

/// Gives the text for standard output.
pub(crate) async fn perform(store: &StoreArgs, action: Admin) -> Result<String, Failure> {
    let locks = store::connect(store, Purpose::Administration).await?;
    let hint = |typed: &str, found: bool| {
        hint::for_unknown(typed, store).filter(|_| !found).inspect(|hint| report::note(hint));
    };
    Ok(match action {
        Admin::List { start, json } => {
            let start = start.unwrap_or_default();
            let found = locks.list(&start).await?;
            hint(&start, !found.is_empty());
            if json { report::json(&json!(found)) } else { report::overview(&found) }
        }
        Admin::Inspect { key, json } => {
            let lock = locks.inspect(&key).await?;
            hint(&key, !lock.is_free());
            if json { report::json(&json!(lock)) } else { report::details(&lock) }
        }
        Admin::Release { key, now, fence, force: _ } => {
            let holders = match (fence, now) {
                (None, false) => locks.force_release(&key).await?,
                (None, true) => locks.force_release_now(&key).await?,
                (Some(fence), false) => locks.force_release_holder(&key, fence).await?.into(),
                (Some(fence), true) => locks.force_release_holder_now(&key, fence).await?.into(),
            };
            hint(&key, holders > 0);
            let who =
                if holders == 1 { "1 holder".to_owned() } else { format!("{holders} holders") };
            match holders {
                0 if fence.is_some() => format!("{key:?} has no holder with that token\n"),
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
