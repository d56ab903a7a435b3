//! The conformance suite passes on sound backends and catches broken ones.

use std::panic::{AssertUnwindSafe, catch_unwind};

use lock_core::backend::{Acquisition, Claim, Release, Renewal, Revocation, async_trait};
use lock_core::{BackendError, LockBackend};
use lock_testkit::MemoryBackend;
use lock_testkit::conformance::{Fixture, cases, run};

mod memory {
    lock_testkit::conformance!(super::Fixture::cloning(super::MemoryBackend::new()));
}

mod three_methods_only {
    lock_testkit::conformance!(super::basic(None));
}

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    ReleasesAnyOwner,
    RenewalRevives,
    ConstantToken,
}

#[derive(Clone)]
struct Basic(MemoryBackend, Option<Flaw>);

fn basic(flaw: Option<Flaw>) -> Fixture {
    Fixture::cloning(Basic(MemoryBackend::new(), flaw))
}

#[async_trait]
impl LockBackend for Basic {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        Ok(match self.0.acquire(claim).await? {
            Acquisition::Granted { .. } if self.1 == Some(Flaw::ConstantToken) => {
                Acquisition::Granted { fence: 1 }
            }
            answer => answer,
        })
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        if self.1 == Some(Flaw::RenewalRevives) {
            self.0.acquire(claim).await?;
        }
        self.0.renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        let answer = self.0.release(claim).await;
        if self.1 == Some(Flaw::ReleasesAnyOwner) {
            self.0.revoke(claim.key(), Revocation::Immediate).await?;
        }
        answer
    }
}

fn catches(flaw: Flaw, case: impl AsyncFnOnce(&Fixture)) -> bool {
    catch_unwind(AssertUnwindSafe(|| run(async { basic(Some(flaw)) }, case))).is_err()
}

#[test]
fn a_release_without_an_owner_check_is_caught() {
    assert!(catches(Flaw::ReleasesAnyOwner, cases::release_checks_the_owner));
}

#[test]
fn a_renewal_that_revives_a_key_is_caught() {
    assert!(catches(Flaw::RenewalRevives, cases::renewal_never_revives_a_key));
}

#[test]
fn tokens_that_do_not_rise_are_caught() {
    assert!(catches(Flaw::ConstantToken, cases::tokens_rise_across_release_and_expiry));
}
