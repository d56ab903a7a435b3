//! The batches that have been sent and not yet answered.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

/// As many as are under way when the store is near.
const PLACES: usize = 4;

/// A few have places of their own. `FuturesUnordered` would allocate for each and wake its task an
/// extra time, which on a multi-thread runtime wakes another thread.
pub(super) struct UnderWay<F> {
    places: Vec<Pin<Box<Option<F>>>>,
    others: FuturesUnordered<F>,
}

impl<F: Future> UnderWay<F> {
    pub(super) fn new() -> Self {
        Self { places: Vec::new(), others: FuturesUnordered::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.places.iter().filter(|place| place.is_some()).count() + self.others.len()
    }

    /// A batch is sent when it is first polled. To keep their order, poll until that gives
    /// `Pending` before the next is pushed.
    pub(super) fn push(&mut self, batch: F) {
        match self.places.iter().position(|place| place.is_none()) {
            Some(free) => self.places[free].set(Some(batch)),
            None if self.places.len() < PLACES => self.places.push(Box::pin(Some(batch))),
            None => self.others.push(batch),
        }
    }

    /// Pending while there is none.
    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<F::Output> {
        for place in &mut self.places {
            if let Some(Poll::Ready(output)) =
                place.as_mut().as_pin_mut().map(|it| it.poll(context))
            {
                place.set(None);
                return Poll::Ready(output);
            }
        }
        if self.others.is_empty() {
            return Poll::Pending;
        }
        self.others.poll_next_unpin(context).map(|output| output.expect("the set is not empty"))
    }
}
