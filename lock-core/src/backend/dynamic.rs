//! Lets a program choose its backend at run time, as an `Arc<dyn LockBackend>`.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::answer::{Acquisition, Release, Renewal};
use super::claim::Claim;
use super::contract::{Capabilities, LockBackend};
use super::error::BackendError;
use super::inspection::{LockInfo, Revocation};
use super::notices::Notices;
use super::store_info::StoreInfo;

#[async_trait]
impl<B: LockBackend + ?Sized> LockBackend for Arc<B> {
    // Spelt out, so that each call is not boxed a second time.
    fn acquire<'a, 'b, 'call>(
        &'a self,
        claim: &'b Claim,
    ) -> BoxFuture<'call, Result<Acquisition, BackendError>>
    where
        'a: 'call,
        'b: 'call,
        Self: 'call,
    {
        B::acquire(self, claim)
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        B::renew(self, claim).await
    }

    fn release<'a, 'b, 'call>(
        &'a self,
        claim: &'b Claim,
    ) -> BoxFuture<'call, Result<Release, BackendError>>
    where
        'a: 'call,
        'b: 'call,
        Self: 'call,
    {
        B::release(self, claim)
    }

    fn capabilities(&self) -> Capabilities {
        B::capabilities(self)
    }

    fn notices(&self) -> Option<Notices> {
        B::notices(self)
    }

    async fn prepare_renewals(&self) -> Result<(), BackendError> {
        B::prepare_renewals(self).await
    }

    async fn patrol(&self) {
        B::patrol(self).await;
    }

    async fn inspect(&self, key: &str) -> Result<LockInfo, BackendError> {
        B::inspect(self, key).await
    }

    async fn keys(&self, prefix: &str) -> Result<Vec<String>, BackendError> {
        B::keys(self, prefix).await
    }

    async fn revoke(&self, key: &str, how: Revocation) -> Result<usize, BackendError> {
        B::revoke(self, key, how).await
    }

    async fn revoke_holder(
        &self,
        key: &str,
        fence: u64,
        how: Revocation,
    ) -> Result<bool, BackendError> {
        B::revoke_holder(self, key, fence, how).await
    }

    async fn describe(&self) -> Result<StoreInfo, BackendError> {
        B::describe(self).await
    }
}
