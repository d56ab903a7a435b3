//! Walks the table, to list the keys in use or to remove the rows of idle ones.
//!
//! A release leaves its row, since InnoDB deadlocks when rivals insert and delete one key.

use lock_core::BackendError;
use lock_sql::records::journal::{is_in_use, spent, time_of};
use lock_sql::{SWEEP_PERIOD, USUAL_PATIENCE, key_range};

use crate::literal::{Hex, list};
use crate::server::pool::{Connections, query};
use crate::server::session::{WRITABLE, cell, take};
use crate::table::SWEEP;

const PAGE: usize = 500;

/// Also true of a row that was touched before the clock was set back.
fn is_idle() -> String {
    format!("ABS(TIMESTAMPDIFF(SECOND, touched, NOW(6))) >= {}", SWEEP_PERIOD.as_secs())
}

struct Stored {
    name: Vec<u8>,
    journal: Vec<u8>,
    /// The server's time when it was read.
    now: u64,
}

/// A range of rows, read a page at a time.
struct Scan<'a> {
    connections: &'a Connections,
    /// `None` once it has ended.
    from: Option<Vec<u8>>,
    below: &'a [u8],
    condition: &'a str,
    locking: &'a str,
}

impl Scan<'_> {
    async fn next_page(&mut self) -> Result<Option<Vec<Stored>>, BackendError> {
        let Some(from) = self.from.take() else { return Ok(None) };
        let Self { connections, below, condition, locking, .. } = *self;
        let (table, from, below) = (&connections.database.driver.table, Hex(&from), Hex(below));
        let sql = format!(
            "SELECT name, journal, UTC_TIMESTAMP(6) FROM {table}
            WHERE name >= {from} AND name < {below} AND {condition} ORDER BY name LIMIT {PAGE} {locking}"
        );
        let rows = query(connections, &sql).await?.sets.into_iter().flatten().map(|mut row| {
            let now = time_of(&take::<Vec<u8>>(&mut row, 2)?)?;
            Ok(Stored { name: take(&mut row, 0)?, journal: take(&mut row, 1)?, now })
        });
        let page = rows.collect::<Result<Vec<_>, BackendError>>()?;
        self.from = page.get(PAGE - 1).map(|last| [&last.name[..], &[0]].concat());
        Ok(Some(page))
    }
}

pub(crate) async fn keys(
    connections: &Connections,
    prefix: &str,
) -> Result<Vec<String>, BackendError> {
    let ((from, below), mut keys) = (key_range(prefix), Vec::new());
    let from = Some(from.to_vec());
    let mut scan = Scan { connections, from, below: &below, condition: "TRUE", locking: "" };
    while let Some(page) = scan.next_page().await? {
        let in_use = page.iter().filter(|row| is_in_use(&row.journal, row.now));
        keys.extend(in_use.map(|row| String::from_utf8_lossy(&row.name).into_owned()));
    }
    Ok(keys)
}

/// Does nothing if any process has swept lately.
pub(crate) async fn sweep(connections: &Connections) -> Result<(), BackendError> {
    let Some(floor) = raise_floor(connections).await? else { return Ok(()) };
    let (from, condition) = (Some(Vec::new()), &is_idle());
    // It leaves alone the row of a check whose transaction is still open.
    let locking = "FOR UPDATE SKIP LOCKED";
    let mut scan = Scan { connections, from, below: &[0xff], condition, locking };
    while let Some(page) = scan.next_page().await? {
        let spent: Vec<_> = (page.iter())
            .filter_map(|row| Some((&row.name[..], spent(&row.journal, row.now, floor)?)))
            .collect();
        if !spent.is_empty() {
            let names = list(spent.iter().map(|(name, _)| *name));
            let versions: Vec<_> = spent.iter().map(|&(name, end)| [name, end].concat()).collect();
            let sql = format!(
                "DELETE FROM {} WHERE name IN ({names})
                AND CONCAT(name, RIGHT(journal, 16)) IN ({}) AND {WRITABLE}",
                connections.database.driver.table,
                list(versions.iter().map(Vec::as_slice))
            );
            query(connections, &sql).await?;
        }
    }
    Ok(())
}

/// Takes the turn to sweep, and gives the last floor, which every process has read by now.
async fn raise_floor(connections: &Connections) -> Result<Option<u64>, BackendError> {
    let driver = &connections.database.driver;
    let (table, name, is_idle) = (&driver.table, Hex(SWEEP), is_idle());
    let sql = format!(
        "SELECT UTC_TIMESTAMP(6), MAX(journal), COALESCE(MAX({is_idle}), TRUE) FROM {table}
        WHERE name = {name}"
    );
    let sets = query(connections, &sql).await?.sets;
    if !cell(&sets, 0, 2)? {
        return Ok(None);
    }
    let (now, old) = (time_of(&cell::<Vec<u8>>(&sets, 0, 0)?)?, cell::<Option<u64>>(&sets, 0, 1)?);
    let new = now.max(old.unwrap_or(0) + SWEEP_PERIOD.as_micros() as u64).to_string();
    let session = connections.connection_within(USUAL_PATIENCE).await?;
    let replace = async {
        let old = old.map(|old| old.to_string().into_bytes());
        Ok((driver.replace(&session, SWEEP, old.as_deref(), &new).await?, None))
    };
    let is_ours = connections.run(&session, USUAL_PATIENCE, replace).await?;
    Ok(old.filter(|_| is_ours))
}
