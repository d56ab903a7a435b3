//! Work that many callers wait for, and that goes on when they give up.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use lock_core::BackendError;
use parking_lot::Mutex;

pub(crate) type Flight<T> = Shared<BoxFuture<'static, Result<T, BackendError>>>;

pub(crate) fn launch<T: Clone + Send + Sync + 'static>(
    work: impl Future<Output = Result<T, BackendError>> + Send + 'static,
) -> Flight<T> {
    let flight = work.boxed().shared();
    tokio::spawn(flight.clone());
    flight
}

/// The last flight of one kind, on one runtime.
pub(crate) struct Latest<T>(Mutex<Option<Flight<T>>>);

impl<T: Clone + Send + Sync + 'static> Latest<T> {
    /// The one that is under way or whose result `is_good`, or else a new one.
    pub(crate) fn get<Work>(
        &self,
        is_good: impl FnOnce(&T) -> bool,
        work: impl FnOnce() -> Work,
    ) -> Flight<T>
    where
        Work: Future<Output = Result<T, BackendError>> + Send + 'static,
    {
        let mut latest = self.0.lock();
        let usable =
            |it: &Flight<T>| it.peek().is_none_or(|ended| ended.as_ref().is_ok_and(is_good));
        let flight = latest.take().filter(usable).unwrap_or_else(|| launch(work()));
        latest.insert(flight).clone()
    }
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
