//! Renews a hold's keys, telling *unknown* (try again) from *lost*.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::backend::Renewal;
use crate::backend::timed::TimedBackend;
use crate::error::LossReason;
use crate::lease::{Hold, RenewalRound};
use crate::meters::Meters;
use crate::time::Tick;
use crate::time::rules::{self, Pauses};

/// Runs until every key is renewed, and gives the time at which the earliest confirmed request was
/// sent. Gives `None` if the hold ends or the round is superseded first.
pub(super) async fn renew(
    backend: &TimedBackend,
    hold: &Hold,
    round: &RenewalRound,
) -> Option<Tick> {
    let renewals = (0..round.grants.len()).map(|index| renew_key(backend, hold, round, index));
    let sent: Vec<Tick> = join_all(renewals).await.into_iter().collect::<Option<_>>()?;
    let extended = sent.iter().filter(|_| round.extends);
    hold.extend(extended.map(|&sent| rules::valid_until(sent, round.ttl)), backend.now());
    sent.into_iter().min()
}

async fn renew_key(
    backend: &TimedBackend,
    hold: &Hold,
    round: &RenewalRound,
    index: usize,
) -> Option<Tick> {
    let mut claim = backend.claim(Arc::clone(&round.grants[index].claimant), round.ttl);
    let mut pauses = None;
    loop {
        let sent = backend.now();
        if hold.loss(sent).is_some() || hold.has_superseded(round) {
            return None;
        }
        claim.patience =
            rules::renewal_patience(hold.options.ttl.get(), hold.remaining(sent), backend.patience);
        match backend.renew(&claim).await {
            Ok(Renewal::Renewed) => return Some(sent),
            Ok(Renewal::NotHeld) => hold.lose(LossReason::Gone, index),
            Ok(Renewal::Revoked) => hold.lose(LossReason::Revoked, index),
            Err(error) => {
                Meters::of(hold.options.name).renewal_failed();
                let pauses = pauses.get_or_insert_with(|| {
                    tracing::warn!(lock = hold.options.name, %error, "lock renewal failed; retrying while the lease lasts");
                    Box::new(Pauses::patient())
                });
                let longest = rules::longest_renewal_pause(hold.remaining(backend.now()));
                tokio::time::sleep(pauses.next().min(longest)).await;
            }
        }
    }
}
