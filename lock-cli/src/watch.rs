//! `watch`: the locks in use, again and again, with the most contended first.

use std::cmp::Reverse;
use std::io::{IsTerminal, stdout};
use std::time::SystemTime;

use lock_core::LockInfo;

use crate::args::{StoreArgs, WatchArgs};
use crate::failure::Failure;
use crate::store::{self, Purpose};
use crate::{hint, report};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(crate) async fn watch(store: &StoreArgs, args: &WatchArgs) -> Result<(), Failure> {
    let locks = store::connect(store, Purpose::Administration).await?;
    let start = args.start.as_deref().unwrap_or_default();
    let before = if stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    for shown in 0..args.count.map_or(u64::MAX, u64::from) {
        if shown > 0 {
            tokio::time::sleep(args.interval).await;
        }
        let now = humantime::format_rfc3339_seconds(SystemTime::now());
        let frame = match locks.list(start).await {
            Ok(found) if found.is_empty() => {
                hint::for_unknown(start, store).unwrap_or_else(|| "no locks".to_owned()) + "\n"
            }
            Ok(found) => frame(found, args.top.get()),
            // An outage is worth watching, but a store that was never reached is likely a mistake.
            Err(error) if shown == 0 => return Err(error.into()),
            Err(error) => report::printable(&error.to_string()) + "\n",
        };
        if !report::print_while_read(&format!("{before}{now}  {frame}\n"))? {
            break;
        }
    }
    Ok(())
}

fn frame(mut locks: Vec<LockInfo>, top: usize) -> String {
    let waiters: usize = locks.iter().map(|lock| lock.waiters.len()).sum();
    let totals = format!("keys in use: {}, waiters: {waiters}\n", locks.len());
    let age = |lock: &LockInfo| lock.holders.first().and_then(|holder| holder.age);
    locks.sort_by_key(|lock| Reverse((lock.waiters.len(), age(lock))));
    locks.truncate(top);
    let queue = locks.first().filter(|lock| !lock.waiters.is_empty()).map(|lock| {
        let mut head = lock.clone();
        head.holders.truncate(top);
        head.waiters.truncate(top);
        format!("\nthe queue of {:?}\n{}", lock.key, report::details(&head))
    });
    totals + &report::overview(&locks) + &queue.unwrap_or_default()
}
