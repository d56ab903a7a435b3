//! Renews a hold's keys, telling *unknown* (try again) from *lost*.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::backend::Renewal;
use crate::clock::Tick;
use crate::error::LossReason;
use crate::hold::{Hold, Round};
use crate::meters::Meters;
use crate::store::Store;
use crate::timing::{self, Pauses};

/// Runs until every key is renewed, and gives the time at which the earliest confirmed request was
/// sent. Gives `None` if the hold ends or the round is superseded first.
pub(super) async fn renew(store: &Store, hold: &Hold, round: &Round) -> Option<Tick> {
    let renewals = (0..round.grants.len()).map(|index| renew_key(store, hold, round, index));
    let sent: Vec<Tick> = join_all(renewals).await.into_iter().collect::<Option<_>>()?;
    let extended = sent.iter().filter(|_| round.extends);
    hold.extend(extended.map(|&sent| timing::valid_until(sent, round.ttl)), store.now());
    sent.into_iter().min()
}

async fn renew_key(store: &Store, hold: &Hold, round: &Round, index: usize) -> Option<Tick> {
    let mut claim = store.claim(Arc::clone(&round.grants[index].claimant), round.ttl);
    let mut pauses = None;
    loop {
        let sent = store.now();
        if hold.loss(sent).is_some() || hold.has_superseded(round) {
            return None;
        }
        claim.patience =
            timing::renewal_patience(hold.terms.ttl.get(), hold.remaining(sent), store.patience);
        match store.renew(&claim).await {
            Ok(Renewal::Renewed) => return Some(sent),
            Ok(Renewal::NotHeld) => hold.lose(LossReason::Gone, index),
            Ok(Renewal::Revoked) => hold.lose(LossReason::Revoked, index),
            Err(error) => {
                Meters::of(hold.terms.name).renewal_failed();
                let pauses = pauses.get_or_insert_with(|| {
                    tracing::warn!(lock = hold.terms.name, %error, "lock renewal failed; retrying while the lease lasts");
                    Box::new(Pauses::patient())
                });
                let longest = timing::longest_renewal_pause(hold.remaining(store.now()));
                tokio::time::sleep(pauses.next().min(longest)).await;
            }
        }
    }
}
