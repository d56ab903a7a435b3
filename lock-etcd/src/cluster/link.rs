//! The connection in use: how it is chosen, and when it is given up.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use lock_core::BackendError;
use lock_core::backend::{LEAST_PATIENCE, needing_io};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::failure::{self, Disconnected, Failure};
use super::settings::Settings;
use crate::rpc::{Connection, Member, Token, Unary};

/// While no member answers, each is dialled again this often. A connection that was opened during
/// a fault may stay silent after it.
const REDIAL: Duration = Duration::from_millis(300);

/// A race that fails takes this long, so that many callers do not dial without a pause.
const LEAST_FAILURE: Duration = Duration::from_millis(100);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How long a request may take.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// If nothing at all is answered in this time, the link is given up.
    pub(crate) for_link: Duration,
    pub(crate) for_answer: Duration,
}

pub(crate) struct Link {
    pub(crate) member: Member,
    pub(crate) connection: Connection,
    /// Ends everything that is under way on it.
    pub(crate) retired: CancellationToken,
    /// A survey over it has found that the cluster was not restored while there was no link.
    pub(crate) is_vetted: AtomicBool,
    answers: AtomicU64,
    /// How long the last answer took, in microseconds.
    pace: AtomicU64,
}

impl Link {
    /// Dials every member, and keeps the first that shows it can reach a majority.
    pub(super) async fn race(settings: Arc<Settings>) -> Result<Arc<Self>, BackendError> {
        let (mut attempts, mut rounds) = (FuturesUnordered::new(), interval(REDIAL));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut error: Option<BackendError> = None;
        let race = async {
            loop {
                tokio::select! {
                    biased;
                    Some(attempt) = attempts.next() => match attempt {
                        Ok(link) => return Some(link),
                        Err::<_, BackendError>(failure) => {
                            // One member that is set up wrongly does not make an outage lasting.
                            if error.is_none() || failure.is_transient() {
                                error = Some(failure);
                            }
                            if attempts.is_empty() {
                                return None;
                            }
                        }
                    },
                    _ = rounds.tick() => {
                        attempts.extend(settings.members.iter().map(|it| Self::probe(&settings, it)));
                    }
                }
            }
        };
        let began = Instant::now();
        let winner = timeout(CONNECT_TIMEOUT, race).await.ok().flatten();
        if winner.is_none() {
            sleep_until(began + LEAST_FAILURE).await;
        }
        let silence = || BackendError::unavailable("no member of etcd answered with a majority");
        winner.map(Arc::new).ok_or_else(|| error.map_or_else(silence, BackendError::without_effect))
    }

    pub(super) async fn open(settings: &Settings, member: &Member) -> Result<Self, BackendError> {
        let opened = needing_io(Connection::open(member, settings.tls.as_ref())).await?;
        let connection = opened.map_err(|error| failure::of_transport(member, &*error))?;
        let (retired, is_vetted, answers, pace) = Default::default();
        Ok(Self { member: member.clone(), connection, retired, is_vetted, answers, pace })
    }

    /// etcd asks a majority before it looks at the login, so a refusal of that shows as much.
    async fn probe(settings: &Settings, member: &Member) -> Result<Self, BackendError> {
        let link = Self::open(settings, member).await?;
        match link.call(settings.probe.clone(), None, CONNECT_TIMEOUT.into()).await {
            Err(Failure::OfMember(error)) if error.cause().is::<Disconnected>() => {
                let cause = match settings.tls {
                    Some(_) => "it may want a client certificate",
                    None => "if it uses TLS, write etcds://",
                };
                Err(BackendError::unavailable(format!("{error}; {cause}")))
            }
            Err(Failure::OfMember(error)) => Err(error),
            _ => Ok(link),
        }
    }

    pub(super) async fn call<R: Unary>(
        &self,
        request: R,
        token: Option<Token>,
        patience: Patience,
    ) -> Result<R::Response, Failure> {
        let (answers, sent) = (self.answers.load(Relaxed), Instant::now());
        // A store that is slow for every request is not silent.
        let slow = Duration::from_micros(self.pace.load(Relaxed)) * 2;
        let patience = Patience { for_link: patience.for_link.max(slow), ..patience };
        let unanswered = |how: String| BackendError::new(format!("etcd at {} {how}", self.member));
        let overdue = async {
            sleep(patience.for_link).await;
            let late = |limit| unanswered(format!("did not answer within {limit:.1?}"));
            if self.answers.load(Relaxed) == answers {
                return Failure::OfMember(late(patience.for_link));
            }
            sleep(patience.for_answer.saturating_sub(patience.for_link)).await;
            Failure::OfCall(late(patience.for_answer))
        };
        let answer = tokio::select! {
            biased;
            answer = self.connection.call(request, token) => {
                self.answers.fetch_add(1, Relaxed);
                self.pace.store(sent.elapsed().as_micros() as u64, Relaxed);
                answer.map_err(|status| Failure::of(&self.member, &status))
            }
            () = self.retired.cancelled() => Err(Failure::OfCall(unanswered("stopped answering".into()))),
            failure = overdue => Err(failure),
        };
        if let Err(Failure::OfMember(_)) = answer {
            self.retired.cancel();
        }
        answer
    }
}

impl Patience {
    /// For a request that carries the calls of both.
    pub(crate) fn with(self, other: Self) -> Self {
        Self {
            for_link: self.for_link.min(other.for_link),
            for_answer: self.for_answer.max(other.for_answer),
        }
    }
}

impl From<Duration> for Patience {
    fn from(limit: Duration) -> Self {
        let limit = limit.max(LEAST_PATIENCE);
        Self { for_link: limit, for_answer: limit }
    }
}
