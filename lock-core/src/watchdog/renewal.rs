//! Renews a hold's keys, telling *unknown* (try again) from *lost*.

use futures_util::future::join_all;

use crate::backend::{Claim, Renewal};
use crate::clock::Tick;
use crate::error::LossReason;
use crate::hold::{Hold, Round};
use crate::meters::Meters;
use crate::store::Store;
use crate::timing::{self, Pauses};

/// Runs until every key is renewed or the hold has ended. Gives the time at which the earliest
/// confirmed request was sent.
pub(super) async fn renew(store: &Store, hold: &Hold, round: Round) -> Tick {
    let renewals = round.grants.into_iter().enumerate().map(|(index, grant)| {
        renew_key(store, hold, index, store.claim(grant.claimant, round.ttl))
    });
    let sent: Option<Vec<Tick>> = join_all(renewals).await.into_iter().collect();
    let (sent, now) = (sent.unwrap_or_default(), store.now());
    hold.extend(sent.iter().map(|&sent| timing::valid_until(sent, round.ttl)), now);
    sent.into_iter().min().unwrap_or(now)
}

async fn renew_key(store: &Store, hold: &Hold, index: usize, mut claim: Claim) -> Option<Tick> {
    let mut pauses = None;
    loop {
        let sent = store.now();
        if hold.loss(sent).is_some() {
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
