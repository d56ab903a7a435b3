//! The tests that every backend must pass. Run them with [`conformance!`](crate::conformance!).
//!
//! Each case uses keys of its own, so all may share one server.

#![allow(missing_docs, reason = "the name of a case says what it checks")]

mod calls;
mod choices;
mod features;
mod fixture;
mod inspection;
mod kinds;
mod leases;
mod lost_replies;
mod queue;
mod steps;
mod tap;
mod tickets;
mod wake_ups;

#[doc(hidden)]
pub use features::{Feature, run};
pub use fixture::Fixture;

/// The cases, one function each.
#[doc(hidden)]
pub mod cases {
    pub use super::calls::*;
    pub use super::choices::*;
    pub use super::features::the_backend_offers_what_its_fixture_states;
    pub use super::inspection::*;
    pub use super::kinds::*;
    pub use super::leases::*;
    pub use super::lost_replies::*;
    pub use super::queue::*;
    pub use super::tickets::*;
    pub use super::wake_ups::*;
}

/// Makes one `#[test]` for each case of the conformance suite.
///
/// The argument gives a [`Fixture`](crate::conformance::Fixture). It is evaluated afresh inside
/// each test's runtime, and may use `.await`.
///
/// A case of a feature that the backend does not offer checks that the feature is refused, and
/// says so on standard error.
///
/// ```
/// use lock_core::backend::Capabilities;
/// use lock_testkit::{MemoryBackend, conformance::Fixture};
///
/// lock_testkit::conformance!(Fixture::cloning(MemoryBackend::new()).offering(Capabilities::FULL));
/// ```
#[macro_export]
macro_rules! conformance {
    ($fixture:expr) => {
        $crate::conformance!(@cases $fixture;
            the_backend_offers_what_its_fixture_states []
            a_held_key_is_busy_until_released []
            a_repeated_acquire_knows_its_own_token []
            release_checks_the_owner []
            renewal_checks_the_owner []
            renewal_never_revives_a_key []
            a_lease_runs_out_and_its_owner_cannot_touch_the_next []
            renewal_extends_a_lease []
            renewal_never_shortens_a_lease []
            tokens_rise_across_release_and_expiry []
            any_text_is_a_distinct_key []
            clients_never_lose_an_update []
            the_watchdog_keeps_many_locks_past_their_ttl []
            a_manager_outlives_the_runtime_that_used_it []
            cancelled_calls_leave_nothing []
            a_waiter_follows_a_crashed_holder []
            several_keys_never_deadlock []
            several_keys_keep_nothing_on_failure []
            a_nested_call_reenters []
            blocking_and_lent_bodies_reenter_and_keep_the_lock []
            lock_any_holds_exactly_one_key_and_waits_for_the_first_free []
            skip_locked_takes_the_keys_that_are_free []
            a_successor_leads_after_a_resignation []
            a_call_survives_the_loss_of_each_reply []
            a_repeated_acquire_restarts_the_lease []
            a_repeated_release_spares_the_next_holder []
            a_repeated_acquire_takes_one_permit [Permits]
            a_repeated_acquire_keeps_its_one_place [Queue]
            waiters_enter_in_arrival_order [Queue]
            a_newcomer_does_not_pass_the_queue [Queue]
            a_waiter_that_gives_up_leaves_the_queue [Queue]
            dead_waiters_cost_one_short_delay [Queue]
            a_lapsed_place_goes_to_the_back [Queue]
            a_presented_ticket_regains_its_position [Queue]
            wait_free_returns_when_the_holder_has_finished [Queue]
            notices_are_promised_as_the_fixture_states [Queue]
            each_waiter_is_woken_in_its_turn [Queue]
            readers_share_and_exclude_writers [Shared]
            each_reader_has_its_own_expiry [Shared]
            a_waiting_writer_holds_back_later_readers [Shared Queue]
            permits_admit_exactly_their_number [Permits]
            each_caller_is_admitted_by_its_own_number_of_permits [Permits]
            min_hold_outlasts_the_call [MinHold]
            min_hold_survives_a_crash [MinHold]
            once_per_lets_one_call_through_in_each_period [MinHold]
            a_ticket_that_is_delivered_many_times_makes_one_holder [Tickets]
            an_adoption_takes_over_only_the_lease_that_it_names [Tickets]
            an_adopted_permit_leaves_the_other_holders_as_they_were [Tickets Permits]
            inspection_shows_holders [Inspection]
            inspection_shows_waiters [Inspection Queue]
            listing_finds_keys_by_literal_prefix [Inspection]
            a_forced_release_waits_for_the_holder_to_let_go [Inspection]
            an_insistent_release_frees_the_key_at_once [Inspection]
        );
    };
    (@cases $fixture:expr; $($case:ident [$($needs:ident)*])*) => {$(
        #[test]
        fn $case() {
            $crate::conformance::run(
                async { $fixture },
                &[$($crate::conformance::Feature::$needs),*],
                $crate::conformance::cases::$case,
            );
        }
    )*};
}
