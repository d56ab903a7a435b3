//! Appends to the journals, reads them and folds them. No row lock outlasts a statement.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use lock_core::BackendError;
use lock_core::backend::{BatchLimits, LEAST_PATIENCE};
use lock_sql::BUSY_ROW;
use lock_sql::USUAL_PATIENCE;
use lock_sql::records::Outcomes;
use lock_sql::records::journal::{Append, Appends, Fold, JournalStore};
use lock_sql::server::{Failure, Sighting};

use super::blocked::Suspects;
use crate::error;
use crate::literal::{Hex, list};
use crate::server::driver::{SIGNS, sighting};
use crate::server::pool::{Connections, Pooled, query};
use crate::server::session::{Reply, Session, WRITABLE, take};
use crate::table::{LeaseTable, MARKER};

/// The server tries each of a statement's folds on each of its rows.
const FOLDS_AT_ONCE: usize = 128;

/// Well within the least default for `max_allowed_packet`, at two digits a byte.
const FOLD_BYTES_AT_ONCE: usize = 1 << 20;

/// The journals that were found, by key.
type Found = HashMap<Vec<u8>, Vec<u8>>;

/// One runtime's way to the table.
pub(crate) struct Journals {
    connections: Connections,
    renewals: Connections,
    suspects: Arc<Suspects>,
}

impl Journals {
    pub(crate) fn new(connections: &Connections, suspects: &Arc<Suspects>) -> Self {
        let (renewals, suspects) = (connections.for_renewals(), Arc::clone(suspects));
        Self { connections: connections.clone(), renewals, suspects }
    }

    fn table(&self) -> &LeaseTable {
        &self.connections.database.driver.table
    }

    /// Reads the marker too, and with it what shows any change of the server.
    fn select<'a>(&self, keys: impl Iterator<Item = &'a str>) -> String {
        let (names, marker) = (list(keys.map(str::as_bytes).chain([MARKER])), Hex(MARKER));
        format!(
            "SELECT name, IF(name = {marker}, {SIGNS}, NULL) AS signs, journal FROM {} WHERE name IN ({names})",
            self.table()
        )
    }

    fn upsert(&self, session: &Session, appends: &[&Append<'_>]) -> String {
        let table = self.table();
        let mut sql = format!("INSERT INTO {table} (name, cut, journal) VALUES ");
        for (index, Append { key, cut, entry }) in appends.iter().enumerate() {
            let (key, cut, entry) = (Hex(key.as_bytes()), Hex(cut), Hex(entry));
            _ = match index {
                0 => write!(sql, "(IF({WRITABLE},{key},NULL)"),
                _ => write!(sql, ",({key}"),
            };
            _ = write!(sql, ",{cut},CONCAT(UTC_TIMESTAMP(6),{entry}))");
        }
        let (alias, cut, entry) = match session.is_mariadb {
            true => ("", "VALUES(cut)", "VALUES(journal)"),
            false => ("AS new_row", "new_row.cut", "new_row.journal"),
        };
        _ = write!(
            sql,
            " {alias} ON DUPLICATE KEY UPDATE \
             journal = CONCAT(SUBSTRING_INDEX({table}.journal, {cut}, -1), {entry}); {}",
            self.select(appends.iter().map(|append| append.key))
        );
        sql
    }

    /// Passes over the keys whose rows are locked.
    async fn append_on(
        &self,
        session: &Pooled,
        entries: &[Append<'_>],
        keys: &[&str],
    ) -> Result<(Vec<Result<Vec<u8>, BackendError>>, Option<Sighting>), Failure> {
        let blocked = self.suspects.blocked(session, self.table(), keys).await?;
        let free: Vec<_> = entries.iter().filter(|it| !blocked.contains(it.key)).collect();
        let (mut found, seen) = match free.is_empty() {
            true => (Found::new(), None),
            false => {
                let (found, seen) =
                    found(session, session.query(&self.upsert(session, &free)).await?)?;
                (found, Some(seen))
            }
        };
        let journals = keys.iter().map(|key| match blocked.contains(key) {
            true => Err(BackendError::unavailable(BUSY_ROW)),
            false => Ok(found.remove(key.as_bytes()).unwrap_or_default()),
        });
        Ok((journals.collect(), seen))
    }
}

/// Reads the answer to [`Journals::select`].
fn found(session: &Session, reply: Reply) -> Result<(Found, Sighting), Failure> {
    let (mut found, mut seen) = (Found::new(), Sighting::new(None, 0, ()));
    for mut row in reply.sets.into_iter().flatten() {
        let (name, journal) = (take::<Vec<u8>>(&mut row, 0)?, take(&mut row, 2)?);
        match name == MARKER {
            true => seen = sighting(session, Some(journal), &mut row)?,
            false => drop(found.insert(name, journal)),
        }
    }
    Ok((found, seen))
}

impl JournalStore for Journals {
    /// One batch can run while another waits for the disk. MariaDB plans a longer list badly.
    const LIMITS: BatchLimits = BatchLimits { least_half: 4, ..BatchLimits::new(768, 2) };

    async fn append(&self, appends: Appends<'_>) -> Outcomes<Vec<u8>> {
        let connections = if appends.batch.renews() { &self.renewals } else { &self.connections };
        let patience = appends.batch.patience();
        // First, since callers may give up meanwhile, and their acquires must then not be sent.
        let session = connections.connection_within(patience).await?;
        let entries: Vec<_> = appends.entries().collect();
        let keys: Vec<_> = entries.iter().map(|append| append.key).collect();
        let attempt = async || {
            let began = Instant::now();
            let append = self.append_on(&session, &entries, &keys);
            let outcome = connections.run(&session, patience, append).await;
            if outcome.is_err() && began.elapsed() >= LEAST_PATIENCE {
                self.suspects.add(&keys);
            }
            outcome
        };
        match attempt().await {
            Err(cause) if error::code(&cause) == Some(error::ROW_WAIT) => attempt().await,
            outcome => outcome,
        }
    }

    async fn read(&self, keys: &[Arc<str>]) -> Result<(Vec<Vec<u8>>, u64), BackendError> {
        let session = self.connections.connection_within(USUAL_PATIENCE).await?;
        let sql = self.select(keys.iter().map(|key| &**key));
        // The time comes with the marker. If that is missing, the first attempt has it written.
        let (found, now) = loop {
            let read = async {
                let (found, seen) = found(&session, session.query(&sql).await?)?;
                Ok((seen.marker.is_some().then_some((found, seen.time)), Some(seen)))
            };
            if let Some(answer) = self.connections.run(&session, USUAL_PATIENCE, read).await? {
                break answer;
            }
        };
        let journals =
            keys.iter().map(|key| found.get(key.as_bytes()).cloned().unwrap_or_default());
        Ok((journals.collect(), now))
    }

    async fn fold(&self, folds: &[Fold]) -> Result<(), BackendError> {
        let (mut cases, mut names) = (String::new(), Vec::new());
        for (index, Fold { key, through, entry, .. }) in folds.iter().enumerate() {
            let (name, through, entry) = (Hex(key.as_bytes()), Hex(through), Hex(entry));
            _ = write!(
                cases,
                " WHEN {name} THEN IF(LOCATE({through}, journal), \
                 CONCAT({entry}, SUBSTRING_INDEX(journal, {through}, -1)), journal)"
            );
            names.push(key.as_bytes());
            let is_full = names.len() == FOLDS_AT_ONCE || cases.len() > 2 * FOLD_BYTES_AT_ONCE;
            if is_full || index + 1 == folds.len() {
                let (table, names) = (self.table(), list(names.drain(..)));
                let sql = format!(
                    "UPDATE {table} FORCE INDEX (PRIMARY) SET journal = CASE name {} ELSE journal END
                    WHERE name IN ({names}) AND {WRITABLE}",
                    std::mem::take(&mut cases)
                );
                query(&self.connections, &sql).await?;
            }
        }
        Ok(())
    }

    fn floor(&self) -> u64 {
        self.connections.database.driver.floor.load(Ordering::Relaxed)
    }

    fn trusts_handoffs(&self) -> bool {
        self.connections.database.trusts_handoffs()
    }
}
