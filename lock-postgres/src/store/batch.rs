//! Sends concurrent calls of one kind as one statement.

use std::sync::Arc;
use std::time::Duration;

use lock_core::BackendError;
use lock_core::backend::{BatchLimits, Batcher, Priority};
use lock_sql::USUAL_PATIENCE;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Error, Row};

use crate::error::malformed;
use crate::server::pool::{Connections, query_on};
use crate::server::statements::Parameter;

/// One batch can run while another waits for the disk. They are large because each takes a
/// connection for a round trip.
const LIMITS: BatchLimits = BatchLimits::new(4096, 2);

pub(crate) type Argument<'a> = (Box<dyn ToSql + Send + Sync + 'a>, Type);

/// A call on one key, to a statement that takes an array element for each call.
pub(crate) trait Batched: Send + Sync + Sized + 'static {
    type Answer: Clone + Send + 'static;

    /// The keys are `$1`. One that a lease may rest on also selects `{marker}`.
    const SQL: &'static str;

    fn key(&self) -> &str;

    fn patience(&self) -> Duration;

    /// Whether the caller still wants it, as it is about to leave.
    fn may_send(&self) -> bool {
        true
    }

    /// `$2` and onwards.
    fn arguments<'a>(calls: &[&'a Self]) -> Vec<Argument<'a>>;

    /// One answer for each of the calls, in their order.
    fn answers(rows: &[Row], calls: &[&Self]) -> Result<Vec<Self::Answer>, Error>;
}

pub(crate) struct Batches<Call: Batched>(Batcher<Call, Result<Call::Answer, BackendError>>);

impl<Call: Batched> Batches<Call> {
    pub(crate) fn spawn(connections: &Connections) -> Self {
        let shared =
            Arc::new((connections.clone(), connections.database.driver.table.render(Call::SQL)));
        Self(Batcher::spawn(LIMITS, move |calls: Vec<Call>| {
            let shared = Arc::clone(&shared);
            async move {
                match send(&shared.0, &shared.1, &calls).await {
                    Ok(answers) => answers,
                    Err(error) => vec![Err(error); calls.len()],
                }
            }
        }))
    }

    pub(crate) async fn call(&self, call: Call) -> Result<Call::Answer, BackendError> {
        self.call_as(Priority::Holder, call).await
    }

    pub(crate) async fn call_as(
        &self,
        priority: Priority,
        call: Call,
    ) -> Result<Call::Answer, BackendError> {
        self.0.call_as(priority, call).await?
    }
}

async fn send<Call: Batched>(
    connections: &Connections,
    sql: &str,
    calls: &[Call],
) -> Result<Vec<Result<Call::Answer, BackendError>>, BackendError> {
    let patience = calls.iter().map(Call::patience).min().unwrap_or(USUAL_PATIENCE);
    let session = connections.connection_within(patience).await?;
    // Every batch locks its rows in key order, so no two can deadlock.
    let mut order: Vec<usize> = (0..calls.len()).filter(|&index| calls[index].may_send()).collect();
    order.sort_by_key(|&index| calls[index].key());
    let sorted: Vec<&Call> = order.iter().map(|&index| &calls[index]).collect();

    let mut arguments = vec![column(&sorted, Type::BYTEA_ARRAY, |call| call.key().as_bytes())];
    arguments.extend(Call::arguments(&sorted));
    let parameters: Vec<Parameter<'_>> =
        arguments.iter().map(|(value, kind)| (&**value as _, kind.clone())).collect();
    let rows = query_on(connections, &session, sql, &parameters, patience).await?;

    let answers = Call::answers(&rows, &sorted).ok().filter(|all| all.len() == order.len());
    let answers = answers.ok_or_else(malformed)?;
    let mut placed = vec![Err(BackendError::unsent()); calls.len()];
    order.into_iter().zip(answers).for_each(|(index, answer)| placed[index] = Ok(answer));
    Ok(placed)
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
