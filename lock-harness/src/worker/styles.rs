//! The ways in which a call can be made.

use lock_core::{LockError, LockGuard, LockRequest};
use tokio::task::spawn_blocking;

use super::body::Body;
use super::call::Call;
use super::context::Context;
use crate::clock::Time;
use crate::history::{Event, Vacancy};

impl Call {
    /// Does the usual work under `run`.
    pub(super) async fn work(&self, context: &Context) {
        context.note(match self.keys.as_slice() {
            [key] => self.run(context, context.locks.lock(key), async |it| it.work().await).await,
            keys => {
                self.run(context, context.locks.lock_all(keys), async |it| it.work().await).await
            }
        });
    }

    pub(super) async fn run<K>(
        &self,
        context: &Context,
        request: LockRequest<K>,
        work: impl AsyncFnOnce(&Body<'_, K>),
    ) -> Result<(), LockError> {
        let asked = Time::now();
        let body = |lease| async move { work(&Body::enter(context, self, asked, lease)).await };
        self.configure(context, request).on_lost(context.on_lost()).run(body).await
    }

    /// Works under a guard, and then releases or drops it.
    pub(super) async fn guard(&self, context: &Context, release: bool) -> Result<(), LockError> {
        let asked = Time::now();
        let guard = self.request(context).acquire().await?;
        self.work_beside(context, asked, &guard).await;
        if release { guard.release().await } else { Ok(()) }
    }

    pub(super) async fn try_guard(&self, context: &Context) -> Result<(), LockError> {
        match self.keys.as_slice() {
            [key] => self.try_once(context, context.locks.lock(key)).await,
            keys => self.try_once(context, context.locks.lock_all(keys)).await,
        }
    }

    /// Takes and releases a guard on other threads. The body stays on the one with the heartbeat.
    pub(super) async fn blocking_guard(&self, context: &Context) -> Result<(), LockError> {
        let (asked, request) = (Time::now(), self.request(context));
        let guard = spawn_blocking(|| request.acquire_blocking()).await.expect("it panicked")?;
        self.work_beside(context, asked, &guard).await;
        spawn_blocking(|| guard.release_blocking()).await.expect("it panicked")
    }

    /// Stands for election, serves one term, and then resigns or drops the campaign.
    pub(super) async fn campaign(&self, context: &Context, resign: bool) -> Result<(), LockError> {
        let (asked, campaign) = (Time::now(), self.request(context).campaign());
        let term = loop {
            campaign.changed().await?;
            if let Some(lease) = campaign.lease() {
                break lease;
            }
        };
        let leader = Self { leads: true, ..self.clone() };
        Body::enter(context, &leader, asked, term).work_while_held().await;
        if resign {
            campaign.resign().await;
        }
        Ok(())
    }

    pub(super) async fn wait_free(&self, context: &Context) -> Result<(), LockError> {
        let asked = Time::now();
        self.request(context).wait_free().await?;
        let vacancy = Vacancy { key: self.keys[0].clone(), asked, at: Time::now() };
        context.journal.record(&Event::Vacancy(vacancy));
        Ok(())
    }

    pub(super) fn request(&self, context: &Context) -> LockRequest {
        self.configure(context, context.locks.lock(&self.keys[0]))
    }

    async fn try_once<K>(
        &self,
        context: &Context,
        request: LockRequest<K>,
    ) -> Result<(), LockError> {
        let asked = Time::now();
        let Some(guard) = self.configure(context, request).try_acquire().await? else {
            return Ok(());
        };
        self.work_beside(context, asked, &guard).await;
        guard.release().await
    }

    pub(super) async fn work_beside<K>(
        &self,
        context: &Context,
        asked: Time,
        guard: &LockGuard<K>,
    ) {
        // It may have been lost on its way from another thread.
        if guard.is_held() {
            Body::enter(context, self, asked, guard.lease()).work_while_held().await;
        }
    }
}
