//! Everything that is printed. Text from the store is escaped, since anyone may have put it there.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
use lock_core::{Caller, HolderInfo, LockInfo, StoreInfo};
use serde_json::Value;

use crate::failure::Failure;

/// One line on standard error. A closed stream must not keep a lock from being released.
pub(crate) fn note(message: &str) {
    let _ = io::stderr().write_all(format!("lockctl: {}\n", printable(message)).as_bytes());
}

pub(crate) fn print(text: &str) -> Result<(), Failure> {
    print_while_read(text).map(drop)
}

/// Says whether anyone still reads. One that has seen enough, such as `head`, is no failure.
pub(crate) fn print_while_read(text: &str) -> Result<bool, Failure> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        other => other.map(|()| true).map_err(Failure::system("cannot write the output")),
    }
}

pub(crate) fn printable(text: &str) -> String {
    replace_unprintable(text, |odd| odd.escape_debug().to_string())
}

/// A row for each key, which describes its oldest holder.
pub(crate) fn overview(locks: &[LockInfo]) -> String {
    if locks.is_empty() {
        return "no locks\n".to_owned();
    }
    let rows = locks.iter().map(|lock| {
        let of_oldest =
            |cell: fn(&HolderInfo) -> String| lock.holders.first().map_or_else(dash, cell);
        [
            lock.key.clone(),
            of_oldest(|holder| holder.mode.to_string()),
            lock.holders.first().map_or_else(dash, |holder| state(lock, holder)),
            lock.holders.len().to_string(),
            lock.waiters.len().to_string(),
            of_oldest(|holder| span(holder.age)),
            of_oldest(|holder| span(holder.time_left)),
            of_oldest(|holder| who(holder.caller.as_ref())),
        ]
    });
    table(["KEY", "MODE", "STATE", "HOLDERS", "WAITERS", "AGE", "EXPIRES", "HELD BY"], rows)
}

/// A row for each holder, and then for each waiter in its turn.
pub(crate) fn details(lock: &LockInfo) -> String {
    if lock.is_free() {
        return format!("{:?} is free\n", lock.key);
    }
    let holders = lock.holders.iter().map(|holder| {
        [
            state(lock, holder),
            holder.mode.to_string(),
            holder.fence.map_or_else(dash, |fence| fence.to_string()),
            span(holder.age),
            span(holder.time_left),
            who(holder.caller.as_ref()),
        ]
    });
    let waiters = lock.waiters.iter().map(|waiter| {
        let (mode, age) = (waiter.mode.to_string(), span(Some(waiter.age)));
        ["waiting".to_owned(), mode, dash(), age, dash(), who(Some(&waiter.caller))]
    });
    table(["STATE", "MODE", "FENCE", "AGE", "EXPIRES", "WHO"], holders.chain(waiters))
}

/// What the store is, and a row for each guarantee.
pub(crate) fn store(store: &StoreInfo, round_trip: Option<Duration>) -> String {
    let name = printable(&store.name);
    let round_trip = round_trip.map_or_else(dash, |time| format!("{time:.1?}"));
    let rows = store.findings.iter().map(|finding| {
        let holds = if finding.holds { "yes" } else { "no" };
        [finding.guarantee.to_string(), holds.to_owned(), finding.reason.clone()]
    });
    format!("{name}\nround trip: {round_trip}\n\n{}", table(["GUARANTEE", "HOLDS", "WHY"], rows))
}

/// Who is in the way, if anyone holds the lock.
pub(crate) fn held_by(lock: &LockInfo) -> Option<String> {
    let (oldest, others) = lock.holders.split_first()?;
    let age = oldest.age.map(|age| format!(" for {}", span(Some(age)))).unwrap_or_default();
    let more =
        if others.is_empty() { String::new() } else { format!(", and {} more", others.len()) };
    Some(format!("held by {}{age}{more}", who(oldest.caller.as_ref())))
}

/// JSON itself escapes only the ASCII controls, and terminals obey others too.
pub(crate) fn json(value: &Value) -> String {
    replace_unprintable(&value.to_string(), |odd| format!("\\u{:04x}", u32::from(odd))) + "\n"
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    // A doubled backslash keeps the text `\n` apart from a line break.
    let escape = |cell: String| printable(&cell.replace('\\', r"\\"));
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows.map(|row| row.map(escape)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

/// Replaces control characters, line separators and the marks that reorder text.
fn replace_unprintable(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{61c}'
            | '\u{200e}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => safe.push_str(&escape(character)),
            _ => safe.push(character),
        }
    }
    safe
}

fn state(lock: &LockInfo, holder: &HolderInfo) -> String {
    if lock.is_gathering(holder) { "gathering".to_owned() } else { holder.state.to_string() }
}

fn who(caller: Option<&Caller>) -> String {
    let Some(Caller { host, process, function, label }) = caller else {
        return "another kind of client".to_owned();
    };
    let label = label.as_ref().map(|label| format!(" ({label})")).unwrap_or_default();
    format!("{host} pid {process} {function}").trim_end().to_owned() + &label
}

fn span(duration: Option<Duration>) -> String {
    match duration {
        None => dash(),
        Some(short) if short.as_secs() == 0 => format!("{}ms", short.as_millis()),
        Some(long) => humantime::format_duration(Duration::from_secs(long.as_secs())).to_string(),
    }
}

fn dash() -> String {
    "-".to_owned()
}
