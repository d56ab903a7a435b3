//! Keeps a row that someone's transaction has locked from holding up the other keys of a batch.

use std::collections::HashSet;
use std::time::Duration;

use lock_sql::RecentKeys;
use lock_sql::server::Failure;

use crate::literal::list;
use crate::server::session::{Session, take};
use crate::table::LeaseTable;

/// The keys of batches that have lately been held up.
pub(crate) struct Suspects(RecentKeys);

impl Default for Suspects {
    fn default() -> Self {
        Self(RecentKeys::new(Duration::from_secs(30)))
    }
}

impl Suspects {
    pub(super) fn add(&self, keys: &[&str]) {
        keys.iter().for_each(|key| self.0.set(key, true));
    }

    /// Those of `keys` whose rows are locked. Only a suspect costs a request.
    pub(super) async fn blocked<'a>(
        &self,
        session: &Session,
        table: &LeaseTable,
        keys: &[&'a str],
    ) -> Result<HashSet<&'a str>, Failure> {
        let mut suspects: HashSet<&str> =
            keys.iter().copied().filter(|key| self.0.contains(key)).collect();
        if suspects.is_empty() {
            return Ok(suspects);
        }
        let names = list(suspects.iter().map(|key| key.as_bytes()));
        let rows = format!("SELECT name FROM {table} WHERE name IN ({names})");
        let sets = session.query(&format!("{rows}; {rows} FOR UPDATE SKIP LOCKED")).await?.sets;
        // A row that only the first statement shows is locked.
        let mut locked = HashSet::<String>::new();
        for (set, rows) in sets.into_iter().enumerate() {
            for mut row in rows {
                let key = take(&mut row, 0)?;
                _ = if set == 0 { locked.insert(key) } else { locked.remove(&key) };
            }
        }
        suspects.iter().for_each(|&key| self.0.set(key, locked.contains(key)));
        suspects.retain(|&key| locked.contains(key));
        Ok(suspects)
    }
}
