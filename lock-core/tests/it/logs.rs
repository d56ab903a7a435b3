//! What spans, events and `Debug` show, and what they keep out.

use std::cell::RefCell;
use std::io;
use std::sync::Once;

use lock_core::backend::Claim;
use lock_core::{LockManager, LockRequest, Mode};
use lock_testkit::{Call, Fault, MemoryBackend};
use tokio::time::{sleep, timeout};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::probe::{Probe, ms, secs};

const KEY: &str = "session:hunter2";

thread_local!(static CAPTURED: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) });

struct Capture;

impl io::Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        CAPTURED.with_borrow_mut(|captured| captured.get_or_insert_default().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// This thread's events and closed spans, a line each. The subscriber is global, because tracing
/// caches for all threads whether a call site is wanted.
async fn lines_of(work: impl Future) -> Vec<String> {
    static SUBSCRIBED: Once = Once::new();
    SUBSCRIBED.call_once(|| {
        let capturing = || CAPTURED.try_with(|captured| captured.borrow().is_some());
        let lines = tracing_subscriber::fmt::layer()
            .without_time()
            .with_ansi(false)
            .with_span_events(FmtSpan::CLOSE)
            .with_writer(|| Capture);
        let filter = dynamic_filter_fn(move |_, _| capturing() == Ok(true));
        tracing_subscriber::registry().with(lines).with(filter).init();
    });
    CAPTURED.set(Some(Vec::new()));
    work.await;
    String::from_utf8(CAPTURED.take().unwrap()).unwrap().lines().map(str::to_owned).collect()
}

/// Each line has all of its parts, and none has the key.
#[track_caller]
fn assert_lines(lines: &[String], expected: &[&[&str]]) {
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, parts) in lines.iter().zip(expected) {
        assert!(parts.iter().all(|part| line.contains(part)), "{parts:?} in {line}");
        assert!(!line.contains("hunter2"), "{line}");
    }
}

fn session(locks: &LockManager) -> LockRequest {
    locks.lock(KEY).name("session:{id}")
}

#[tokio::test(start_paused = true)]
async fn the_happy_path_is_one_span_and_no_event() {
    let (probe, locks) = Probe::start();
    let rival = probe.store.hold(KEY).await;
    let leave = async {
        sleep(ms(250)).await;
        drop(rival);
    };
    let call = session(&locks).run(|_| sleep(secs(40)));
    let lines = lines_of(async { tokio::join!(call, leave) }).await;
    let fields = [
        "lock=\"session:{id}\"",
        "mode=exclusive",
        "fence=3",
        "wait_ms=250.0",
        "hold_ms=40000.0",
        "outcome=\"ok\"",
        "close",
    ];
    assert_lines(&lines, &[&fields]);
}

#[tokio::test(start_paused = true)]
async fn the_body_runs_in_the_span_and_the_key_is_opt_in() {
    let locks = LockManager::builder(MemoryBackend::virtual_time()).trace_keys(true).build();
    let lines = lines_of(locks.lock("a\nb").run(|_| async { tracing::info!("inside") })).await;
    assert_lines(&lines, &[&[r#"key="a\nb""#, "inside"], &["close"]]);
}

#[tokio::test(start_paused = true)]
async fn the_span_says_how_a_call_ended() {
    let (probe, locks) = Probe::start();
    let lines = lines_of(async {
        let guard = session(&locks).acquire().await;
        let _ = session(&locks).try_acquire().await;
        let _ = timeout(ms(1), session(&locks).acquire()).await;
        drop(guard);
        sleep(ms(1)).await;
        probe.store.fail();
        session(&locks).acquire().await
    });
    assert_lines(
        &lines.await,
        &[&["\"busy\""], &["\"cancelled\""], &["\"dropped\""], &["\"backend\""]],
    );
}

#[tokio::test(start_paused = true)]
async fn failed_renewals_warn_once_and_a_loss_is_an_error() {
    let (probe, locks) = Probe::start();
    probe.store.inject(Call::Renew, Fault::Fail);
    let lines = lines_of(session(&locks).run(|_| sleep(secs(60)))).await;
    let warning = ["WARN", "renewal failed", "session:{id}", "told to fail"];
    assert_lines(
        &lines,
        &[
            &warning,
            &["ERROR", "lock{lock=\"session:{id}\"", "lock lost lock=\"session:{id}\" fence=1"],
            &["outcome=\"lost\""],
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_warns_once_unless_it_is_a_term_or_has_a_limit() {
    let (_, locks) = Probe::start();
    let lines = lines_of(async {
        let _leader = locks.lock("seat").campaign();
        let _limited = locks.lock("job").max_hold(secs(9999)).acquire().await;
        let _long = session(&locks).acquire().await;
        sleep(secs(3000)).await;
    });
    let events: Vec<_> = lines.await.into_iter().filter(|line| !line.contains("close")).collect();
    assert_lines(
        &events,
        &[&["WARN", "lock{", "held for a long time", "session:{id}", "held_s=600"]],
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_release_warns() {
    let (probe, locks) = Probe::start();
    probe.store.inject(Call::Release, Fault::Fail);
    let lines = lines_of(session(&locks).run(|_| async {})).await;
    assert_lines(&lines, &[&["WARN", "release failed", "session:{id}"], &["outcome=\"ok\""]]);
}

#[tokio::test(start_paused = true)]
async fn debug_shows_no_key_and_no_label() {
    let store = MemoryBackend::virtual_time();
    let locks = store.manager();
    let request = locks.lock(KEY).label(KEY);
    let guard = request.clone().acquire().await.unwrap();
    let claim = Claim::new(KEY, Mode::Exclusive, secs(1));
    let shown = format!(
        "{:?}",
        (&store, &locks, request, guard.lease(), &guard, claim, locks.campaign(KEY))
    );
    assert!(!shown.contains("hunter2"), "{shown}");
}
