//! The plumbing that backends share.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_core::Mode;
use lock_core::backend::{BatchLimits, Batcher, Claim, PerRuntime, Priority};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};

/// A batch on its way, which the test answers by dropping it.
struct Sent {
    calls: Vec<u32>,
    _unanswered: oneshot::Sender<()>,
}

/// A batcher that answers each call with its double.
fn doubler(size: usize, in_flight: usize) -> (Batcher<u32, u32>, mpsc::UnboundedReceiver<Sent>) {
    let (report, sent) = mpsc::unbounded_channel();
    let batcher = Batcher::spawn(BatchLimits::new(size, in_flight), move |calls: Vec<u32>| {
        let (_unanswered, answered) = oneshot::channel();
        let _ = report.send(Sent { calls: calls.clone(), _unanswered });
        async move {
            let _ = answered.await;
            calls.iter().map(|call| call * 2).collect()
        }
    });
    (batcher, sent)
}

/// On paused time, this ends only once every other task is idle.
async fn settle() {
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_goes_at_once_and_later_ones_pile_up_in_order() {
    let (batcher, mut sent) = doubler(3, 1);
    let (began, lone) = (tokio::time::Instant::now(), batcher.call(0));
    let first = sent.recv().await.unwrap();
    assert_eq!((&first.calls[..], began.elapsed().as_nanos()), (&[0][..], 0));

    let later: Vec<_> = (1..=4).map(|call| batcher.call(call)).collect();
    settle().await;
    assert!(sent.is_empty(), "a second batch was in flight");
    drop(first);
    assert_eq!(lone.await.unwrap(), 0);
    assert_eq!(sent.recv().await.unwrap().calls, [1, 2, 3]);
    assert_eq!(sent.recv().await.unwrap().calls, [4]);
    let answers: Vec<u32> = join_all(later).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(answers, [2, 4, 6, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_batch_does_not_delay_the_answers_of_a_later_one() {
    let (batcher, mut sent) = doubler(1, 2);
    let (_slow, quick) = (batcher.call(1), batcher.call(2));
    let _hanging = sent.recv().await.unwrap();
    drop(sent.recv().await);
    assert_eq!(quick.await.unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_moves_to_another_task_wakes_that_one() {
    let (batcher, mut sent) = doubler(1, 1);
    let mut call = batcher.call(4);
    assert!((&mut call).now_or_never().is_none());
    let moved = tokio::spawn(call);
    settle().await;
    drop(sent.recv().await);
    settle().await;
    assert_eq!(moved.now_or_never().expect("it was woken").unwrap().unwrap(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_while_queued_is_never_sent() {
    let (batcher, mut sent) = doubler(10, 1);
    let _first = batcher.call(1);
    let first = sent.recv().await;
    let (dropped, _kept) = (batcher.call(2), batcher.call(3));
    drop((dropped, first));
    assert_eq!(sent.recv().await.unwrap().calls, [3]);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_batcher_finishes_what_was_sent_and_fails_the_rest() {
    let (batcher, mut sent) = doubler(1, 1);
    let (under_way, queued) = (batcher.call(1), batcher.call(2));
    let first = sent.recv().await;
    drop((batcher, first));
    assert_eq!(under_way.await.unwrap(), 2);
    assert!(queued.await.is_err());
    assert!(sent.recv().await.is_none(), "its task runs on");
}

#[test]
fn calls_fail_once_the_batchers_runtime_has_ended() {
    let carrier = runtime();
    let (batcher, mut sent) = carrier.block_on(async { doubler(1, 1) });
    let (under_way, queued) = (batcher.call(1), batcher.call(2));
    let _first = carrier.block_on(sent.recv());
    drop(carrier);
    for call in [under_way, queued, batcher.call(3)] {
        assert!(runtime().block_on(call).unwrap_err().may_have_applied());
    }
}

#[test]
fn each_runtime_has_its_own_value_until_it_ends() {
    let (values, made) = (PerRuntime::default(), AtomicUsize::new(0));
    let get = |runtime: &Runtime| {
        runtime.block_on(async { values.get(|| made.fetch_add(1, Ordering::SeqCst)) })
    };
    let (first, second) = (runtime(), runtime());
    assert_eq!([&first, &second, &first].map(|runtime| *get(runtime)), [0, 1, 0]);

    let [of_first, of_second] = [&first, &second].map(|runtime| Arc::downgrade(&get(runtime)));
    drop(first);
    assert!(of_first.upgrade().is_none() && of_second.upgrade().is_some());
    drop(values);
    assert!(of_second.upgrade().is_none());
    second.block_on(tokio::task::yield_now());
    assert_eq!(second.metrics().num_alive_tasks(), 0);
}

#[test]
fn threads_that_race_for_one_runtimes_value_get_the_same() {
    let (values, runtime, both) = (PerRuntime::default(), runtime(), std::sync::Barrier::new(2));
    let get = |number: u32| {
        let _inside = runtime.enter();
        *values.get(|| {
            both.wait();
            number
        })
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| get(1));
        assert_eq!(get(2), other.join().unwrap());
    });
}

#[tokio::test(start_paused = true)]
async fn batches_that_each_block_the_store_are_spaced_and_grow() {
    const BLOCKED: std::time::Duration = std::time::Duration::from_millis(50);
    let (began, limits) = (tokio::time::Instant::now(), BatchLimits::new(2, 16));
    let batcher = Batcher::pipelined(
        limits,
        256,
        || BLOCKED,
        move |calls: Vec<()>| {
            let sent = began.elapsed().as_millis();
            async move {
                tokio::time::sleep(BLOCKED * 10).await;
                vec![sent; calls.len()]
            }
        },
    );
    let sent = join_all((0..140).map(|_| batcher.call(()))).await;
    let sent: Vec<u128> = sent.into_iter().map(Result::unwrap).collect();
    assert_eq!(sent, [vec![0; 2], vec![50; 64], vec![150; 64], vec![300; 10]].concat());
}

#[test]
fn owners_that_are_drawn_together_differ_and_never_change() {
    let claim = |_| Claim::new("k", Mode::Exclusive, std::time::Duration::MAX);
    let mut claims: Vec<Claim> = (0..100).map(claim).collect();
    let early = claims[7].owner();
    claims.insert(50, claims[20].clone());
    Claim::draw_owners(claims.iter());
    let owners: Vec<_> = claims.iter().map(Claim::owner).collect();
    assert_eq!((owners[7], owners[20]), (early, owners[50]));
    assert_eq!(owners.iter().collect::<HashSet<_>>().len(), 100);
}

#[test]
fn a_lone_caller_sends_its_own_batch_but_only_on_the_batchers_runtime() {
    let (home, elsewhere) = (runtime(), runtime());
    let (batcher, mut sent) = home.block_on(async {
        let (batcher, mut sent) = doubler(8, 2);
        for call in 0..20 {
            let (answer, ()) = tokio::join!(batcher.call_as(Priority::Holder, call), async {
                drop(sent.recv().await)
            });
            assert_eq!(answer.unwrap(), call * 2);
        }
        let answer = batcher.call_as(Priority::Holder, 20);
        assert_eq!(sent.try_recv().unwrap().calls, [20]);
        assert_eq!(answer.await.unwrap(), 40);
        (batcher, sent)
    });
    let answer = elsewhere.block_on(async { Some(batcher.call_as(Priority::Holder, 21)) }).unwrap();
    assert!(sent.is_empty());
    drop(home.block_on(sent.recv()));
    assert_eq!(home.block_on(answer).unwrap(), 42);
}

#[tokio::test]
async fn a_task_that_joins_many_calls_polls_each_only_a_few_times() {
    const CALLS: usize = 5000;
    let limits = BatchLimits::new(CALLS, 1);
    let batcher = Batcher::spawn(limits, |calls: Vec<()>| async { calls });
    let polls = &AtomicUsize::new(0);
    let counted = |_| {
        let mut call = Box::pin(batcher.call_as(Priority::Holder, ()));
        std::future::poll_fn(move |context| {
            polls.fetch_add(1, Ordering::Relaxed);
            call.as_mut().poll(context)
        })
    };
    assert!(join_all((0..CALLS).map(counted)).await.iter().all(Result::is_ok));
    assert!(polls.load(Ordering::Relaxed) <= 4 * CALLS, "{polls:?} polls");
}

#[test]
fn a_crowd_gets_its_answers_while_the_worker_that_has_them_is_blocked() {
    let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    let blocked = parking_lot::Mutex::new(Some(blocked));
    let send = move |calls: Vec<u32>| {
        // The task that was spawned last runs next, on the same worker.
        if let Some(blocked) = blocked.lock().take_if(|_| calls.len() > 10) {
            tokio::spawn(async move {
                // Has the other worker take over the timers.
                drop([tokio::spawn(async {}), tokio::spawn(async {})]);
                blocked.recv()
            });
        }
        async { calls }
    };
    let answers = runtime.block_on(runtime.spawn(async {
        let batcher = Batcher::spawn(BatchLimits::new(100, 1), send);
        let answers = join_all((0..100).map(|call| batcher.call(call)));
        (answers, batcher)
    }));
    let (answers, _batcher) = answers.unwrap();
    let patience = std::time::Duration::from_secs(20);
    let answers = self::runtime().block_on(async { tokio::time::timeout(patience, answers).await });
    unblock.send(()).expect("a worker is blocked");
    assert!(answers.expect("no answers").into_iter().map(Result::unwrap).eq(0..100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn each_caller_of_a_crowd_on_several_workers_gets_its_own_answers() {
    let limits = BatchLimits::new(32, 2);
    let batcher = Arc::new(Batcher::spawn(limits, |calls: Vec<(u32, u32)>| async { calls }));
    let callers = (0..200).map(|caller| {
        let batcher = Arc::clone(&batcher);
        tokio::spawn(async move {
            for call in (0..50).map(|turn| (caller, turn)) {
                assert_eq!(batcher.call_as(Priority::Holder, call).await.unwrap(), call);
            }
        })
    });
    join_all(callers).await.into_iter().for_each(Result::unwrap);
}
