//! Lends a held lock to a subtask or a blocking closure.

use tracing::{Instrument, Span};

use super::guard::LockGuard;
use super::manager::LockManager;
use crate::call::Section;
use crate::error::LockError;
use crate::lease::Lease;

impl<K> Lease<K> {
    /// Lends the lock to `future`, which may be spawned. Its locked calls re-enter, and use the same
    /// manager. From now on the lock is kept until it ends or is dropped, even if the lender returns.
    ///
    /// # Errors
    /// [`LockError::Lost`] if the lock is lost or was released already. That stops `future`, unless
    /// the lender's [`on_lost`](crate::LockRequest::on_lost) says to finish.
    ///
    /// # Cancel safety
    /// Dropping it drops `future`, and then gives the lock back.
    pub fn scope<F: Future>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<F::Output, LockError>> + use<K, F> {
        let lent = self.lend().map(|(section, manager)| (section.run(future), manager));
        let run = async {
            match lent? {
                (run, Some(manager)) => manager.scope(run).await,
                (run, None) => run.await,
            }
        };
        run.in_current_span()
    }

    /// Like [`scope`](Self::scope), for a closure that blocks, as under `spawn_blocking`. It cannot be
    /// stopped, so the lock is checked before it and after it.
    pub fn scope_blocking<T, F: FnOnce() -> T>(
        &self,
        closure: F,
    ) -> impl FnOnce() -> Result<T, LockError> + use<K, T, F> {
        // In one value, so that a closure which is never called is dropped before its lock.
        let (work, span) = ((closure, self.lend()), Span::current());
        move || {
            let ((closure, lent), _entered) = ({ work }, span.entered());
            match lent? {
                (section, Some(manager)) => {
                    manager.scope_blocking(|| section.run_blocking(closure))
                }
                (section, None) => section.run_blocking(closure),
            }
        }
    }

    fn lend(&self) -> Result<(Section<K>, Option<LockManager>), LockError> {
        let section = Section::borrowing(self)?;
        let manager = section.manager().map(|state| LockManager { state });
        Ok((section, manager))
    }
}

impl<K> LockGuard<K> {
    /// Lends the lock to `future`. See [`Lease::scope`].
    ///
    /// # Errors
    /// As for [`Lease::scope`].
    ///
    /// # Cancel safety
    /// As for [`Lease::scope`].
    pub fn scope<F: Future>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<F::Output, LockError>> + use<K, F> {
        self.lease().scope(future)
    }

    /// Lends the lock to a closure that blocks. See [`Lease::scope_blocking`].
    pub fn scope_blocking<T, F: FnOnce() -> T>(
        &self,
        closure: F,
    ) -> impl FnOnce() -> Result<T, LockError> + use<K, T, F> {
        self.lease().scope_blocking(closure)
    }
}
