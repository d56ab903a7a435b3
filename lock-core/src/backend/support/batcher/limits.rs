//! The sizes that suit a store.

/// How a [`Batcher`](crate::backend::Batcher) divides its calls.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    /// The most calls in one batch.
    pub size: usize,
    /// The most batches under way at once. Calls pile up behind these to form the next.
    pub in_flight: usize,
    /// A crowd of callers goes in two batches if each then has this many. A smaller one costs more
    /// than it gains by keeping the store busy.
    pub least_half: usize,
}

impl BatchLimits {
    /// With a `least_half` that suits a store for which each batch is costly.
    pub const fn new(size: usize, in_flight: usize) -> Self {
        Self { size, in_flight, least_half: 10 }
    }
}
