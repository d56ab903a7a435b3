//! Sends a batch of calls as one run of `apply.sql`, and posts the hand-offs that it made.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::Revocation;
use lock_sql::USUAL_PATIENCE;
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::call::{Answer, Argument, Call, Route, Verb};
use super::hints::Hints;
use crate::error::{self, malformed};
use crate::server::pool::{Connections, Pooled, query_on};
use crate::store::listener::parse_notice;
use crate::store::numbers::{bigint, random_id};
use crate::store::record::json;

/// How long to wait for a row. Lock calls keep one for milliseconds, or for a slow flush.
const SHORTEST_ROW_WAIT: Duration = Duration::from_millis(150);
const LONGEST_ROW_WAIT: Duration = Duration::from_millis(400);

pub(super) type Outcome = Result<Answer, BackendError>;

pub(super) struct Applier {
    connections: Connections,
    hints: Arc<Hints>,
    client: i64,
    /// The statement that waits for each row, and the one that passes over those that are locked.
    sql: [String; 2],
}

#[derive(Default)]
struct KeyCalls {
    arguments: Vec<Argument>,
    revoke: Option<(Revocation, Option<u64>)>,
    indexes: Vec<usize>,
}

#[derive(Deserialize)]
struct Report {
    /// Its position, from 1.
    key: usize,
    status: Status,
    #[serde(default)]
    contended: bool,
    #[serde(default)]
    holders: u64,
    answers: Option<Vec<(usize, String, u64)>>,
    handoffs: Option<Vec<Served>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Applied,
    Reserved,
    /// A holder would go, and a transaction that checked a lease on this key is committing.
    Pinned,
    Skipped,
}

#[derive(Deserialize)]
struct Served {
    route: Option<Route>,
    notice: String,
}

impl Applier {
    pub(super) fn new(connections: &Connections, hints: &Arc<Hints>, client: i64) -> Self {
        let sql = [("", "false"), ("SKIP LOCKED", "true")].map(|(clause, skips)| {
            let sql = include_str!("../../sql/apply.sql");
            let sql = sql.replace("{skip_locked}", clause).replace("{skips}", skips);
            connections.database.driver.table.render(&sql)
        });
        Self { connections: connections.clone(), hints: Arc::clone(hints), client, sql }
    }

    pub(super) async fn send(&self, calls: &[Call]) -> Vec<Outcome> {
        let patience =
            calls.iter().map(|call| call.claim.patience()).min().unwrap_or(USUAL_PATIENCE);
        // First, since callers may give up meanwhile, and their acquires must then not be sent.
        let mut session = match self.connections.connection_within(patience).await {
            Ok(session) => Some(session),
            Err(error) => return vec![Err(error); calls.len()],
        };
        let mut answers = vec![Ok(Answer::Later); calls.len()];
        let keys: Vec<_> = by_key(calls).into_iter().collect();
        let mut parts = vec![&keys[..]];
        while let Some(keys) = parts.pop() {
            match self.apply(session.take(), keys, patience, &mut answers).await {
                Ok(()) => {}
                // One damaged row must not fail the other keys.
                Err(error) if error::is_bad_data(&error) && keys.len() > 1 => {
                    parts.extend(keys.chunks(keys.len().div_ceil(2)));
                }
                Err(error) => indexes(keys).for_each(|index| answers[index] = Err(error.clone())),
            }
        }
        answers
    }

    async fn apply(
        &self,
        session: Option<Arc<Pooled>>,
        keys: &[(&str, KeyCalls)],
        patience: Duration,
        answers: &mut [Outcome],
    ) -> Result<(), BackendError> {
        let skips = keys.iter().any(|(key, _)| self.hints.blocked.contains(key));
        let reports = match self.run(session, keys, skips, patience).await {
            Err(error) if error::is_row_wait(&error) => self.run(None, keys, true, patience).await,
            reports => reports,
        }?;

        indexes(keys).for_each(|index| answers[index] = Ok(Answer::NoRow));
        for report in reports {
            let (key, own) = keys.get(report.key.wrapping_sub(1)).ok_or_else(malformed)?;
            // Only after a wait in vain: a key that is merely busy is often skipped too.
            if !skips || report.status != Status::Skipped {
                self.hints.blocked.set(key, report.status == Status::Skipped);
            }
            let answer = match report.status {
                Status::Applied => Answer::Applied("".into(), report.holders),
                Status::Reserved | Status::Pinned | Status::Skipped => Answer::Later,
            };
            own.indexes.iter().for_each(|&index| answers[index] = Ok(answer.clone()));
            if report.status == Status::Applied {
                self.hints.contended.set(key, report.contended);
                for (index, word, number) in report.answers.into_iter().flatten() {
                    *answers.get_mut(index).ok_or_else(malformed)? =
                        Ok(Answer::Applied(word.into(), number));
                }
                report.handoffs.iter().flatten().for_each(|served| self.post(served));
            }
        }
        Ok(())
    }

    async fn run(
        &self,
        session: Option<Arc<Pooled>>,
        keys: &[(&str, KeyCalls)],
        skips: bool,
        patience: Duration,
    ) -> Result<Vec<Report>, BackendError> {
        let session = match session {
            Some(session) => session,
            None => self.connections.connection_within(patience).await?,
        };
        let names: Vec<&[u8]> = keys.iter().map(|(key, _)| key.as_bytes()).collect();
        let calls: Vec<Vec<u8>> = keys.iter().map(|(_, key)| json(&key.arguments)).collect();
        let how = |(how, _)| if how == Revocation::Graceful { "graceful" } else { "now" };
        let revocations: Vec<Option<&str>> =
            keys.iter().map(|(_, key)| key.revoke.map(how)).collect();
        let fences: Vec<Option<i64>> =
            keys.iter().map(|(_, key)| key.revoke?.1.map(bigint)).collect();
        let row_wait =
            (patience / 4).clamp(SHORTEST_ROW_WAIT, LONGEST_ROW_WAIT).as_millis().to_string();
        // Otherwise their processes may not know yet. They find out when they next ask.
        let client = self.connections.database.trusts_handoffs().then_some(self.client);
        let (revision, sql) = (random_id(), &self.sql[usize::from(skips)]);
        let parameters = [
            (&names as _, Type::BYTEA_ARRAY),
            (&calls as _, Type::BYTEA_ARRAY),
            (&revocations as _, Type::TEXT_ARRAY),
            (&row_wait as _, Type::TEXT),
            (&revision as _, Type::INT8),
            (&client as _, Type::INT8),
            (&fences as _, Type::INT8_ARRAY),
        ];
        let rows = query_on(&self.connections, &session, sql, &parameters, patience).await?;
        let reports: Option<Vec<&str>> = rows.first().and_then(|row| row.try_get("reports").ok());
        let reports = reports.ok_or_else(malformed)?.into_iter().map(serde_json::from_str);
        reports.collect::<Result<_, _>>().map_err(|_| malformed())
    }

    fn post(&self, Served { route, notice }: &Served) {
        if route.is_some_and(|route| route.client == self.client)
            && let Some((handoff, in_full)) = parse_notice(notice)
        {
            let database = &self.connections.database;
            database.notices.deliver(handoff, in_full, database.trusts_handoffs());
        }
    }
}

/// Leaves for a later statement an owner's second call, and any that would meet a revocation.
fn by_key(calls: &[Call]) -> BTreeMap<&str, KeyCalls> {
    let (mut keys, mut owners) = (BTreeMap::<&str, KeyCalls>::new(), HashSet::new());
    for (index, call) in calls.iter().enumerate() {
        let own = keys.entry(call.claim.key()).or_default();
        match call.verb {
            Verb::Revoke(how, fence) if own.indexes.is_empty() => own.revoke = Some((how, fence)),
            Verb::Revoke(..) => continue,
            _ if own.revoke.is_some() || !owners.insert(call.claim.owner()) => continue,
            Verb::Acquire if !call.claim.may_send() => continue,
            _ => own.arguments.push(call.argument(index)),
        }
        own.indexes.push(index);
    }
    keys
}

fn indexes(keys: &[(&str, KeyCalls)]) -> impl Iterator<Item = usize> {
    keys.iter().flat_map(|(_, key)| &key.indexes).copied()
}
