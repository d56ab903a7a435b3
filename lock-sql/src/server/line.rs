//! Who gets the next connection that comes free: renewals, and then whoever has least time.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// A login that fails or is given up makes room in the pool, and tells nobody.
const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// Whether it is no renewal, its deadline, and a number that sets it apart.
type Rank = (bool, Instant, u64);

#[derive(Default)]
pub(super) struct Line {
    ranks: Mutex<(BTreeSet<Rank>, u64)>,
    changed: Notify,
}

/// It leaves the line when dropped.
pub(super) struct Place<'a>(&'a Line, Rank);

impl Line {
    pub(super) fn join(&self, renews: bool, deadline: Instant) -> Place<'_> {
        let (ranks, serial) = &mut *self.ranks.lock();
        *serial += 1;
        let rank = (!renews, deadline, *serial);
        ranks.insert(rank);
        Place(self, rank)
    }

    /// Has those in line look at the pool again.
    pub(super) fn wake(&self) {
        self.changed.notify_waiters();
    }
}

impl Place<'_> {
    /// `may_go` is told whether this place is the first.
    pub(super) async fn until(&self, may_go: impl Fn(bool) -> bool) {
        let Self(line, rank) = self;
        loop {
            let changed = line.changed.notified();
            let is_first = line.ranks.lock().0.first() == Some(rank);
            if may_go(is_first) {
                return;
            }
            let _ = timeout(LOOK_AGAIN, changed).await;
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.ranks.lock().0.remove(&self.1);
        self.0.wake();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn renewals_go_first_and_then_the_earliest_deadline() {
        let (line, now) = (Line::default(), Instant::now());
        let join = |(renews, millis)| line.join(renews, now + Duration::from_millis(millis));
        let mut places = Vec::from([(false, 9), (false, 1), (true, 750), (true, 250)].map(join));
        while let Some(first) = places.pop() {
            let has_turn = |place: &Place<'_>| place.until(|it| it).now_or_never().is_some();
            assert!(has_turn(&first) && !places.iter().any(has_turn));
        }
    }
}
