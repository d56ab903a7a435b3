//! The conformance suite passes on sound backends and catches broken ones.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use lock_core::backend::{
    Acquisition, Capabilities, Claim, Handoff, Notices, Release, Renewal, Revocation, async_trait,
    round_up,
};
use lock_core::{BackendError, LockBackend};
use lock_testkit::MemoryBackend;
use lock_testkit::conformance::{Feature, Fixture, cases, run};

const SECOND: Duration = Duration::from_secs(1);

mod memory {
    use super::*;
    lock_testkit::conformance!(
        Fixture::cloning(MemoryBackend::new()).offering(Capabilities::FULL).waking_waiters(true)
    );
}

mod three_methods_only {
    use super::*;
    lock_testkit::conformance!(Fixture::cloning(ThreeMethods(MemoryBackend::new())));
}

mod whole_seconds_and_a_queue_without_inspection {
    use super::*;
    lock_testkit::conformance!(with(Quirk::WholeSeconds).expiring_late_by(SECOND));
}

#[derive(Clone)]
struct ThreeMethods(MemoryBackend);

#[async_trait]
impl LockBackend for ThreeMethods {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        self.0.acquire(claim).await
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        self.0.renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        self.0.release(claim).await
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quirk {
    WholeSeconds,
    ReleasesAnyOwner,
    RenewalRevives,
    ConstantToken,
    LostItsCapabilities,
    BusyToItsOwnHolder,
    RepeatKeepsTheOldLease,
    RepeatTakesAnotherPermit,
    RepeatGoesToTheBack,
    PromisesNoticesWithNoBoard,
    NeverPromisesNotices,
    NeverPosts,
    HandsOffToEveryWaiter,
}

/// The memory backend, without inspection and with one quirk.
#[derive(Clone)]
struct Quirky {
    store: MemoryBackend,
    quirk: Quirk,
}

fn offered() -> Capabilities {
    let mut offered = Capabilities::FULL;
    offered.inspection = false;
    offered
}

fn unstated(quirk: Quirk) -> Fixture {
    Fixture::cloning(Quirky { store: MemoryBackend::new(), quirk })
}

fn with(quirk: Quirk) -> Fixture {
    unstated(quirk).offering(offered()).waking_waiters(true)
}

#[async_trait]
impl LockBackend for Quirky {
    async fn acquire(&self, claim: &Claim) -> Result<Acquisition, BackendError> {
        let Self { store, quirk } = self;
        let holds = store.renew(&claim.with_ttl(Duration::ZERO)).await? == Renewal::Renewed;
        let whole = |time| SECOND * round_up(time, SECOND) as u32;
        let answer = match quirk {
            Quirk::WholeSeconds => {
                let claim = claim.with_ttl(whole(claim.ttl())).with_place(claim.place().map(whole));
                store.acquire(&claim).await?
            }
            Quirk::BusyToItsOwnHolder if holds => Acquisition::Busy,
            Quirk::RepeatKeepsTheOldLease if holds => Acquisition::Granted { fence: 1 << 52 },
            Quirk::RepeatTakesAnotherPermit if holds => {
                store.acquire(&Claim::new(claim.key(), claim.mode(), claim.ttl())).await?
            }
            Quirk::RepeatGoesToTheBack if !holds => {
                store.release(claim).await?;
                store.acquire(claim).await?
            }
            _ => store.acquire(claim).await?,
        };
        Ok(match (quirk, answer) {
            (Quirk::ConstantToken, Acquisition::Granted { .. }) => {
                Acquisition::Granted { fence: 1 }
            }
            (Quirk::NeverPromisesNotices, _) => answer.notified(false),
            (Quirk::HandsOffToEveryWaiter, Acquisition::Queued { ticket, .. }) => {
                let handoff = Handoff { owner: claim.owner(), ticket, fence: ticket };
                store.notices().unwrap().hand_off(handoff);
                answer
            }
            _ => answer,
        })
    }

    async fn renew(&self, claim: &Claim) -> Result<Renewal, BackendError> {
        if self.quirk == Quirk::RenewalRevives {
            self.store.acquire(claim).await?;
        }
        self.store.renew(claim).await
    }

    async fn release(&self, claim: &Claim) -> Result<Release, BackendError> {
        let answer = self.store.release(claim).await;
        if self.quirk == Quirk::ReleasesAnyOwner {
            self.store.revoke(claim.key(), Revocation::Immediate).await?;
        }
        answer
    }

    fn capabilities(&self) -> Capabilities {
        if self.quirk == Quirk::LostItsCapabilities { Capabilities::BASIC } else { offered() }
    }

    fn notices(&self) -> Option<Notices> {
        match self.quirk {
            Quirk::PromisesNoticesWithNoBoard => None,
            Quirk::NeverPosts => Some(Notices::new()),
            _ => self.store.notices(),
        }
    }
}

/// Each line is a test: the case fails on that fixture, with that text.
macro_rules! caught {
    ($($test:ident: $fixture:expr, $case:ident [$($needs:ident)*], $text:literal;)*) => {$(
        #[test]
        fn $test() {
            let case = || run(async { $fixture }, &[$(Feature::$needs),*], cases::$case);
            let panic = catch_unwind(AssertUnwindSafe(case)).expect_err("the case passed");
            let fixed = panic.downcast_ref::<&str>().copied();
            let message = panic.downcast_ref::<String>().map(String::as_str).or(fixed).unwrap();
            assert!(message.contains($text), "{message}");
        }
    )*};
}

caught! {
    a_release_without_an_owner_check: with(Quirk::ReleasesAnyOwner),
        release_checks_the_owner [], "a stranger released";
    a_repeated_release_that_ends_the_next_lease: with(Quirk::ReleasesAnyOwner),
        a_repeated_release_spares_the_next_holder [], "NotHeld";
    a_renewal_that_revives_a_key: with(Quirk::RenewalRevives),
        renewal_never_revives_a_key [], "revived";
    tokens_that_do_not_rise: with(Quirk::ConstantToken),
        tokens_rise_across_release_and_expiry [], "[1, 1";
    expiry_that_is_coarser_than_stated: with(Quirk::WholeSeconds),
        renewal_never_revives_a_key [], "revived";
    lost_capabilities_that_the_fixture_states: with(Quirk::LostItsCapabilities),
        the_backend_offers_what_its_fixture_states [], "against the fixture";
    lost_capabilities_in_a_case_that_needs_them: with(Quirk::LostItsCapabilities),
        readers_share_and_exclude_writers [Shared], "does not support";
    lost_capabilities_that_nobody_states: unstated(Quirk::LostItsCapabilities),
        the_backend_offers_what_its_fixture_states [], "declare it";
    a_lost_grant_that_is_then_busy: with(Quirk::BusyToItsOwnHolder),
        a_call_survives_the_loss_of_each_reply [], "Busy";
    a_repeated_acquire_that_keeps_the_old_lease: with(Quirk::RepeatKeepsTheOldLease),
        a_repeated_acquire_restarts_the_lease [], "counts from its last request";
    a_repeated_acquire_that_takes_another_permit: with(Quirk::RepeatTakesAnotherPermit),
        a_repeated_acquire_takes_one_permit [Permits], "expected a grant";
    a_place_that_is_lost_by_renewing_it: with(Quirk::RepeatGoesToTheBack),
        a_repeated_acquire_keeps_its_one_place [Queue], "keeps its ticket";
    notices_promised_with_nowhere_to_post_them: unstated(Quirk::PromisesNoticesWithNoBoard),
        notices_are_promised_as_the_fixture_states [Queue], "no `notices()`";
    wake_ups_that_are_stated_and_never_promised: with(Quirk::NeverPromisesNotices),
        notices_are_promised_as_the_fixture_states [Queue], "against the fixture";
    a_notice_that_is_promised_and_never_posted: with(Quirk::NeverPosts),
        each_waiter_is_woken_in_its_turn [Queue], "never came";
    a_hand_off_out_of_turn: with(Quirk::HandsOffToEveryWaiter),
        each_waiter_is_woken_in_its_turn [Queue], "that another holds";
}
