//! Times are milliseconds from the start of a call with a `ttl` of 30 s, a `wait` of 10 s, a
//! `store_timeout` of 5 s and a backoff of 100 ms.

use super::*;
use crate::backend::OwnerToken;
use crate::time::Clock;

type Answer = Result<Acquisition, BackendError>;

/// The answer, when its acquire was sent, when it arrived, and the step that must follow.
type Row = (Answer, u64, u64, &'static str);

const GRANTED: Answer = Ok(Acquisition::Granted { fence: 7 });
const BUSY: Answer = Ok(Acquisition::Busy);

fn queued(ticket: u64, notified: bool) -> Answer {
    Ok(Acquisition::Queued { ticket, notified })
}

fn down(cause: &'static str) -> Answer {
    Err(BackendError::unavailable(cause))
}

fn grace(millis: u64) -> Answer {
    Err(BackendError::unavailable("grace").with_retry_after(Duration::from_millis(millis)))
}

struct Scene {
    waiter: Waiter,
    began: Tick,
}

impl Scene {
    fn new(change: impl FnOnce(&mut LeaseOptions)) -> Self {
        let (began, mut options) =
            (Clock::Real.now(), LeaseOptions::new(Duration::from_secs(30), false));
        change(&mut options);
        let deadline = began + Duration::from_secs(10);
        let limits = WaitLimits { deadline, wait_ends: deadline };
        Self { waiter: Waiter::new(options, limits, Duration::from_secs(5)), began }
    }

    fn at(&self, millis: u64) -> Tick {
        self.began + Duration::from_millis(millis)
    }

    #[track_caller]
    fn play(mut self, rows: impl IntoIterator<Item = Row>) -> Self {
        for (row, (answer, sent, now, expected)) in rows.into_iter().enumerate() {
            let (sent, now) = (self.at(sent), self.at(now));
            let reply = Reply { answer, sent, patience: self.waiter.patience(sent) };
            let millis = |tick: Tick| (tick - self.began).as_millis();
            let step = match self.waiter.next_step(reply, now, || Duration::from_millis(100)) {
                Step::Start(win) => format!("start {} from {}", win.fence, millis(win.sent)),
                Step::AskAgain(at) => format!("again at {}", millis(at)),
                Step::AskAfresh(at) => format!("afresh at {}", millis(at)),
                Step::Fail(error) => format!("fail: {error}"),
                other => format!("{other:?}"),
            };
            assert_eq!(step, expected, "row {row}");
        }
        self
    }

    fn hand_off(&self, ticket: u64, now: u64) -> Option<Win> {
        self.waiter.inherit(
            Handoff { owner: OwnerToken::from(1), ticket, fence: 9 },
            true,
            self.at(now),
        )
    }
}

fn usual() -> Scene {
    Scene::new(|_| ())
}

#[test]
fn each_first_answer_has_its_step() {
    let rows = [
        (GRANTED, 0, 1000, "start 7 from 0"),
        (GRANTED, 0, 1001, "again at 1001"),
        (Ok(Acquisition::Vacant), 0, 5, "start 0 from 5"),
        (Ok(Acquisition::PermitsDiffer { in_use: 3 }), 0, 5, "PermitsDiffer(3)"),
        (BUSY, 0, 5, "afresh at 105"),
        (BUSY, 9990, 10_050, "afresh at 10000"),
        (BUSY, 10_000, 10_005, "Busy"),
        (queued(1, true), 0, 5, "again at 1000"),
        (queued(1, false), 0, 5, "again at 100"),
        (queued(1, true), 9500, 9505, "again at 10000"),
        (down("cut"), 0, 5, "again at 105"),
        (Err(BackendError::refused("password")), 0, 5, "fail: password"),
        (grace(2000), 0, 5, "again at 2005"),
        (grace(9000), 0, 5, "again at 9005"),
        (grace(10_000), 0, 5, "fail: grace"),
        (grace(2000), 9000, 9005, "again at 11005"),
    ];
    for row in rows {
        usual().play([row]);
    }
}

#[test]
fn a_slow_store_gets_half_of_the_ttl_and_then_the_store_timeout() {
    usual().play([(GRANTED, 0, 2000, "again at 2000"), (GRANTED, 2000, 4000, "start 7 from 2000")]);
    Scene::new(|options| options.ttl = Duration::from_secs(1).into()).play([
        (GRANTED, 0, 600, "again at 600"),
        (GRANTED, 600, 1200, "again at 1200"),
        (GRANTED, 5000, 5600, "fail: the store is too slow for this ttl"),
    ]);
}

#[test]
fn failures_end_a_call_only_while_they_are_unbroken() {
    usual().play([(down("cut"), 0, 5, "again at 105"), (down("cut"), 2400, 4300, "fail: cut")]);
    for sign_of_life in
        [(BUSY, 2000, 2005, "afresh at 2105"), (queued(1, true), 2000, 2005, "again at 3000")]
    {
        let later = (down("cut"), 4300, 4305, "again at 4405");
        usual().play([(down("cut"), 0, 5, "again at 105"), sign_of_life, later]);
    }
}

#[test]
fn a_hurried_last_attempt_does_not_hide_the_cause() {
    usual().play([
        (down("loading"), 0, 5, "again at 105"),
        (down("no answer"), 4000, 5000, "fail: loading"),
    ]);
}

#[test]
fn only_an_observer_whose_place_went_early_has_had_its_turn() {
    let observer = || Scene::new(|options| options.mode = Mode::Observer);
    let first = || (queued(1, true), 0, 5, "again at 1000");
    observer().play([first(), (queued(2, true), 1000, 1005, "LeaveQueue")]);
    observer().play([first(), (queued(1, true), 1000, 1005, "again at 2000")]);
    observer().play([first(), (queued(2, true), 6000, 6005, "again at 7000")]);
    usual().play([first(), (queued(2, true), 1000, 1005, "again at 2000")]);
}

#[test]
fn a_hand_off_is_believed_only_for_the_present_place_with_enough_time_left() {
    let first = || (queued(1, true), 0, 5, "again at 1000");
    let scene = usual().play([first()]);
    let win = Win { fence: 9, sent: scene.at(0), arrived: scene.at(900) };
    assert_eq!(scene.hand_off(1, 900), Some(win));
    assert_eq!(scene.hand_off(2, 900), None);
    assert_eq!(scene.hand_off(1, 2001), None);
    let short = Handoff { owner: OwnerToken::from(1), ticket: 1, fence: 9 };
    assert_eq!(scene.waiter.inherit(short, false, scene.at(900)), None);

    for ends_the_place in [
        (BUSY, 100, 105, "afresh at 205"),
        (grace(100), 100, 105, "again at 205"),
        (GRANTED, 0, 1100, "again at 1100"),
    ] {
        assert_eq!(usual().play([first(), ends_the_place]).hand_off(1, 1100), None);
    }

    let unsuitable: [fn(&mut LeaseOptions); 3] = [
        |options| options.renew = false,
        |options| options.min_hold = Duration::from_secs(1).into(),
        |options| options.ttl = Duration::from_secs(2).into(),
    ];
    for change in unsuitable {
        assert_eq!(Scene::new(change).play([first()]).hand_off(1, 900), None);
    }
}

#[test]
fn a_place_that_a_stall_may_have_cost_is_reclaimed_and_its_hand_off_confirmed() {
    let first = || (queued(1, true), 0, 5, "again at 1000");
    for stall in [
        (down("cut"), 1000, 3500, "again at 3600"),
        (grace(2000), 1000, 1005, "again at 3005"),
        (queued(1, true), 1000, 6000, "again at 2000"),
    ] {
        let scene = usual().play([first(), stall]);
        assert_eq!(scene.waiter.ticket(scene.at(6000)), Some(1));
        let scene = scene.play([(queued(1, true), 6000, 6005, "again at 7000")]);
        assert_eq!(scene.hand_off(1, 6010), None);
    }
    let unpolled = usual().play([first()]);
    assert_eq!(unpolled.waiter.ticket(unpolled.at(6000)), None);
}

#[test]
fn a_waiter_that_was_too_slow_for_its_grant_does_not_keep_its_position() {
    let late = (GRANTED, 1000, 2500, "again at 2500");
    let scene = usual().play([(queued(1, true), 0, 5, "again at 1000"), late]);
    assert_eq!(scene.waiter.ticket(scene.at(2500)), None);
}
