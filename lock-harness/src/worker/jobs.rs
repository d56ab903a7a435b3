//! Calls that choose among keys, or whose lock passes to another task, thread or holder.

use std::sync::mpsc;

use lock_core::{Lease, LockError, LockRequest};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::body::Body;
use super::call::Call;
use super::context::Context;
use crate::clock::Time;

impl Call {
    pub(super) async fn on_any_key(&self, context: &Context) -> Result<(), LockError> {
        self.run(context, context.locks.lock_any(&self.keys), async |it| it.work().await).await
    }

    pub(super) async fn on_free_keys(&self, context: &Context) -> Result<(), LockError> {
        let request = context.locks.lock_all(&self.keys).skip_locked();
        self.run(context, request, async |it| it.work().await).await
    }

    /// Works in a scope, after its lender has let go.
    pub(super) async fn lent(&self, context: &Context) -> Result<(), LockError> {
        let asked = Time::now();
        let guard = self.request(context).acquire().await?;
        let lease = guard.lease();
        let lent = guard.scope(async { Body::enter(context, self, asked, lease).work().await });
        context.note(guard.release().await);
        lent.await
    }

    /// Works under a guard, and again under its ticket, which is delivered twice.
    pub(super) async fn passed_on(&self, context: &Context) -> Result<(), LockError> {
        let asked = Time::now();
        let guard = self.request(context).acquire().await?;
        self.work_beside(context, asked, &guard).await;
        let ticket = guard.into_ticket().await?.to_string();
        let adopt = async || {
            let asked = Time::now();
            let heir = context.locks.adopt(&ticket).await?;
            self.work_beside(context, asked, &heir).await;
            heir.release().await
        };
        let (first, second) = tokio::join!(adopt(), adopt());
        context.note(first);
        second
    }

    /// Has a blocking body keep the lock.
    pub(super) async fn blocking(&self, context: &Context) -> Result<(), LockError> {
        self.kept_elsewhere(context, |request, lend, done| async {
            let body = move |lease| lend.send(lease).is_ok() && done.blocking_recv().is_ok();
            spawn_blocking(|| request.run_blocking(body)).await.expect("it panicked").map(drop)
        })
        .await
    }

    /// Has a body keep the lock, whose caller is dropped once it has started.
    pub(super) async fn orphaned(&self, context: &Context) -> Result<(), LockError> {
        self.kept_elsewhere(context, |request, lend, done| async {
            let (started, start) = mpsc::channel();
            let mut call = Box::pin(request.spawn(|lease| async move {
                let _ = (lend.send(lease), started.send(()));
                let _ = done.await;
            }));
            std::future::poll_fn(move |waker| match call.as_mut().poll(waker) {
                _ if start.try_recv().is_ok() => Ok(()).into(),
                polled => polled,
            })
            .await
        })
        .await
    }

    /// Leads for one term, or until it is deposed.
    pub(super) async fn term(&self, context: &Context) -> Result<(), LockError> {
        let mut asked = Some(Time::now());
        let work = |lease| {
            let body = asked.take().map(|asked| Body::enter(context, self, asked, lease));
            async move {
                if let Some(body) = body {
                    body.work().await
                }
            }
        };
        self.request(context).on_lost(context.on_lost()).lead(work).await
    }

    /// `keep` sends the lease that it gets, and keeps that until it is told. The recorded body stays
    /// on the thread with the heartbeat.
    async fn kept_elsewhere<Keeping: Future<Output = Result<(), LockError>>>(
        &self,
        context: &Context,
        keep: impl FnOnce(LockRequest, oneshot::Sender<Lease>, oneshot::Receiver<()>) -> Keeping,
    ) -> Result<(), LockError> {
        let (asked, (lend, lent), (finish, done)) =
            (Time::now(), oneshot::channel(), oneshot::channel());
        let work = async {
            if let Some(lease) = lent.await.ok().filter(Lease::is_held) {
                Body::enter(context, self, asked, lease).work_while_held().await;
            }
            let _ = finish.send(());
        };
        // The body must be dropped before `finish` is, also when this call is cancelled.
        tokio::join!(work, keep(self.request(context), lend, done)).1
    }
}
