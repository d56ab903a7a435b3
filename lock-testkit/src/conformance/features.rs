//! Which cases apply to a backend, and what is checked in place of those that do not.

use std::io::Write;

use lock_core::LockError;
use lock_core::backend::Capabilities;

use super::fixture::Fixture;
use super::steps::{LONG, runtime};

/// Something that a case needs, beyond the three required methods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Shared,
    Permits,
    MinHold,
    Queue,
    Inspection,
    Tickets,
}

fn features(has: Capabilities) -> Vec<Feature> {
    let all = [
        (Feature::Shared, has.shared),
        (Feature::Permits, has.permits),
        (Feature::MinHold, has.min_hold),
        (Feature::Queue, has.queue),
        (Feature::Inspection, has.inspection),
    ];
    all.into_iter().filter(|(_, offered)| *offered).map(|(feature, _)| feature).collect()
}

/// Runs `case` if the backend is meant to have what it `needs`.
pub fn run(
    fixture: impl Future<Output = Fixture>,
    needs: &[Feature],
    case: impl AsyncFnOnce(&Fixture),
) {
    runtime().block_on(async {
        let fixture = fixture.await;
        let checks = async {
            let declared = fixture.backend().await.capabilities();
            let mut offered = features(fixture.offers.unwrap_or(declared));
            // `Capabilities::FULL` leaves them out, so a fixture need not state them.
            let has_tickets = declared.tickets || fixture.offers.is_some_and(|it| it.tickets);
            offered.extend(has_tickets.then_some(Feature::Tickets));
            match needs.iter().find(|feature| !offered.contains(feature)) {
                None => case(&fixture).await,
                Some(&lacking) => check_refusal(&fixture, lacking).await,
            }
        };
        tokio::time::timeout(LONG * 2, checks).await.expect("the case hung");
    });
}

async fn check_refusal(fixture: &Fixture, feature: Feature) {
    let locks = fixture.manager().await;
    let lock = locks.lock(fixture.key("k"));
    let refusal = match feature {
        Feature::Shared => lock.shared().acquire().await.err(),
        Feature::Permits => lock.permits(2).acquire().await.err(),
        Feature::MinHold => lock.min_hold(LONG).acquire().await.err(),
        Feature::Queue => lock.wait_free().await.err(),
        Feature::Tickets => lock.acquire().await.unwrap().into_ticket().await.err(),
        Feature::Inspection => locks.inspect(&fixture.key("k")).await.err(),
    };
    assert!(matches!(refusal, Some(LockError::Invalid { .. })), "{feature:?} gave {refusal:?}");
    // Not `eprintln!`, whose output a test that passes would hide.
    let case = std::thread::current();
    let note =
        format!("{}: checked only that {feature:?} is refused\n", case.name().unwrap_or("?"));
    let _ = std::io::stderr().write_all(note.as_bytes());
}

pub async fn the_backend_offers_what_its_fixture_states(fixture: &Fixture) {
    let backend = fixture.backend().await;
    let declared = backend.capabilities();
    if let Some(stated) = fixture.offers {
        assert_eq!(features(declared), features(stated), "`capabilities()` against the fixture");
    } else {
        let advice = "declare it in `capabilities()`, or state the lack with `Fixture::offering`";
        let inspects = backend.inspect(&fixture.key("k")).await.is_ok();
        assert!(declared.inspection || !inspects, "the backend has inspection: {advice}");
        let has_use_for_notices = declared.queue || declared.patrol;
        assert!(
            has_use_for_notices || backend.notices().is_none(),
            "a queue or a patrol? {advice}"
        );
    }
}
