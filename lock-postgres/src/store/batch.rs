//! Sends concurrent calls of one kind as one statement.

use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{BatchLimits, Batcher, OwnerToken, round_up};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, Row};

use crate::server::pool::{Connections, USUAL_PATIENCE};
use crate::server::session::Parameter;

/// One batch can run while another waits for the disk.
const LIMITS: BatchLimits = BatchLimits { size: 128, in_flight: 2 };

/// Leaves room to add the time of day.
const LONGEST_MICROS: u64 = 1 << 62;

pub(crate) type Argument<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

/// A call on one key, to a function that takes an array element for each call.
pub(crate) trait Batched: Send + Sync + Sized + 'static {
    type Answer: Clone + Send + 'static;

    /// The keys are `$1`. One that a lease may rest on also selects `{marker}`.
    const SQL: &'static str;

    fn key(&self) -> &str;

    fn patience(&self) -> Duration;

    /// `$2` and onwards.
    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>>;

    /// One answer for each of `count` calls, in their order.
    fn answers(rows: &[Row], count: usize) -> Result<Vec<Self::Answer>, Error>;
}

pub(crate) struct Batches<Call: Batched>(Batcher<Call, Result<Call::Answer, BackendError>>);

impl<Call: Batched> Batches<Call> {
    pub(crate) fn spawn(connections: &Connections) -> Self {
        let shared = Arc::new((connections.clone(), connections.database.table.render(Call::SQL)));
        Self(Batcher::spawn(LIMITS, move |calls: Vec<Call>| {
            let shared = Arc::clone(&shared);
            async move {
                match send(&shared.0, &shared.1, &calls).await {
                    Ok(answers) => answers.map(Ok).collect(),
                    Err(error) => vec![Err(error); calls.len()],
                }
            }
        }))
    }

    pub(crate) async fn call(&self, call: Call) -> Result<Call::Answer, BackendError> {
        self.0.call(call).await?
    }
}

async fn send<Call: Batched>(
    connections: &Connections,
    sql: &str,
    calls: &[Call],
) -> Result<impl Iterator<Item = Call::Answer>, BackendError> {
    // Every batch locks its rows in key order, so no two can deadlock.
    let mut order: Vec<usize> = (0..calls.len()).collect();
    order.sort_by_key(|&index| calls[index].key());
    let sorted: Vec<&Call> = order.iter().map(|&index| &calls[index]).collect();

    let mut arguments = vec![column(&sorted, Type::BYTEA_ARRAY, |call| call.key().as_bytes())];
    arguments.extend(Call::arguments(&sorted));
    let parameters: Vec<Parameter<'_>> =
        arguments.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect();
    let patience = calls.iter().map(Call::patience).min().unwrap_or(USUAL_PATIENCE);
    let rows = connections.query(sql, &parameters, patience).await?;

    let answers = Call::answers(&rows, calls.len()).ok().filter(|all| all.len() == calls.len());
    let answers = answers.ok_or_else(|| BackendError::new("PostgreSQL gave a malformed answer"))?;
    let mut placed: Vec<_> = order.into_iter().zip(answers).collect();
    placed.sort_unstable_by_key(|(index, _)| *index);
    Ok(placed.into_iter().map(|(_, answer)| answer))
}

pub(crate) fn column<'a, Call, Value: ToSql + Send + Sync + 'a>(
    calls: &[&'a Call],
    kind: Type,
    value: impl Fn(&'a Call) -> Value,
) -> Argument<'a> {
    (Box::new(calls.iter().map(|call| value(call)).collect::<Vec<_>>()), kind)
}

/// For each of `count` calls, whether the array in `column` lists its position.
pub(crate) fn listed(rows: &[Row], column: &str, count: usize) -> Result<Vec<bool>, Error> {
    let mut listed = vec![false; count];
    for row in rows {
        for position in row.try_get::<_, Option<Vec<i64>>>(column)?.unwrap_or_default() {
            if let Some(flag) = listed.get_mut((position as usize).wrapping_sub(1)) {
                *flag = true;
            }
        }
    }
    Ok(listed)
}

pub(crate) fn micros(duration: Duration) -> i64 {
    bigint(round_up(duration, Duration::from_micros(1)))
}

pub(crate) fn bigint(number: u64) -> i64 {
    number.min(LONGEST_MICROS).cast_signed()
}

/// For revisions and ids. Unlike a count, it does not repeat after a delete or a crash.
pub(crate) fn random_id() -> i64 {
    (u128::from(OwnerToken::random()) >> 66) as i64
}
