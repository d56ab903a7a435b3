//! Renews a hold's keys, telling *unknown* (try again) from *lost*.

use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use smallvec::SmallVec;

use super::readiness::Readiness;
use crate::backend::Renewal;
use crate::backend::timed::{TimedBackend, no_answer};
use crate::error::LossReason;
use crate::lease::{Hold, RenewalRound};
use crate::meters::Meters;
use crate::time::Tick;
use crate::time::rules::{self, Pauses};

/// Runs until every key is renewed, and gives the time at which the earliest confirmed request was
/// sent. Gives `None` if the hold ends or the round is superseded first.
pub(super) async fn renew(
    backend: &TimedBackend,
    readiness: &Readiness,
    hold: &Hold,
    round: &RenewalRound,
) -> Option<Tick> {
    let renew_key = |index| renew_key(backend, readiness, hold, round, index);
    let sent: SmallVec<Tick, 1> = match round.grants.len() {
        1 => SmallVec::inline([renew_key(0).await?]),
        keys => {
            Box::pin(join_all((0..keys).map(renew_key))).await.into_iter().collect::<Option<_>>()?
        }
    };
    let extended = sent.iter().filter(|_| round.extends);
    hold.extend(extended.map(|&sent| rules::valid_until(sent, round.ttl)), backend.now());
    sent.into_iter().min()
}

async fn renew_key(
    backend: &TimedBackend,
    readiness: &Readiness,
    hold: &Hold,
    round: &RenewalRound,
    index: usize,
) -> Option<Tick> {
    let (mut pauses, mut overdue) = (None, None);
    loop {
        let sent = backend.now();
        if hold.loss(sent).is_some() || hold.has_superseded(round) {
            return None;
        }
        let mut claim = backend.claim(Arc::clone(&round.grants[index].claimant), round.ttl);
        let patience =
            rules::renewal_patience(hold.options.ttl.get(), hold.remaining(sent), backend.patience);
        claim.patience = patience.into();
        let mut attempt = Box::pin(async move { (sent, backend.untimed.renew(&claim).await) });
        // An attempt that outlasts its patience runs on beside the next. At a distance it may only
        // have needed a second round trip, and a short lease has no time to begin again.
        let (sent, answer) = tokio::select! {
            biased;
            Some((sent, answer @ Ok(_))) = OptionFuture::from(overdue.take()) => (sent, answer),
            ended = &mut attempt => ended,
            () = tokio::time::sleep(patience) => {
                overdue = Some(attempt);
                (sent, Err(no_answer(patience)))
            }
        };
        // A lease that ran out meanwhile has expired, whatever the store says of it now.
        if hold.loss(backend.now()).is_some() {
            return None;
        }
        match answer {
            Ok(Renewal::Renewed) => return Some(sent),
            Ok(Renewal::NotHeld) => hold.lose(LossReason::Gone, index),
            Ok(Renewal::Revoked) => hold.lose(LossReason::Revoked, index),
            Err(error) => {
                Meters::of(hold.options.name).renewal_failed();
                let pauses = pauses.get_or_insert_with(|| {
                    hold.report_failure(&error);
                    Box::new(Pauses::patient())
                });
                hold.note_failure(error);
                readiness.doubt();
                let longest = rules::longest_renewal_pause(hold.remaining(backend.now()));
                tokio::time::sleep(pauses.next().min(longest)).await;
            }
        }
    }
}
