//! A body that goes on after its caller has gone.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::scoped::{SCOPED, scoped};

/// Polls `run` in place, so that it can re-enter the locks of enclosing calls. If it is dropped
/// first, `run` goes on as a task.
pub fn outlive<Run>(run: Run) -> impl Future<Output = Run::Output> + Send
where
    Run: Future<Output: Send + 'static> + Send + 'static,
{
    let run = match scoped() {
        Some(manager) => SCOPED.scope(manager, run).boxed(),
        None => run.boxed(),
    };
    Outliving { run: Some(run), runtime: Handle::try_current().ok() }
}

struct Outliving<T: Send + 'static> {
    run: Option<BoxFuture<'static, T>>,
    runtime: Option<Handle>,
}

impl<T: Send> Future for Outliving<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // Taken out, so that one which panics is not polled again.
        let mut run = self.run.take().expect("it has not ended");
        let polled = run.poll_unpin(context);
        self.run = polled.is_pending().then_some(run);
        polled
    }
}

impl<T: Send> Drop for Outliving<T> {
    fn drop(&mut self) {
        if let (Some(run), Some(runtime)) = (self.run.take(), &self.runtime) {
            runtime.spawn(run);
        }
    }
}
