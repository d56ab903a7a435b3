//! The task that forms batches, sends them and delivers their answers.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Waker;
use std::time::Duration;

use futures_util::FutureExt;
use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep, sleep_until};

use super::company::Company;
use super::delivery::Delivery;
use super::limits::BatchLimits;
use super::queue::End;
use super::reply::Reply;
use super::under_way::UnderWay;
use super::window::{self, Window};
use crate::backend::reminder;
use crate::time::uptime;

/// How often a batch lets other tasks run, so that callers which are ready can join it.
const MOST_YIELDS: usize = 6;

pub(super) async fn drive<Call, Answer: Send + 'static, Sending: Future<Output = Vec<Answer>>>(
    queue: End<Call, Answer>,
    BatchLimits { size, least_half, .. }: BatchLimits,
    mut window: Window,
    occupancy: impl Fn() -> Duration,
    send: impl Fn(Vec<Call>) -> Sending,
) {
    let (mut under_way, mut company) = (UnderWay::new(), Company::new(least_half));
    let (mut replies, mut serial) = (FxHashMap::<u64, Vec<Reply<Answer>>>::default(), 0);
    let (mut delivery, mut last_sent) = (Delivery::new(), Instant::now());
    // One timer serves every call, and is left alone while they are answered in time.
    let (mut reminder, mut reminding) = (pin!(sleep(Duration::ZERO)), false);
    let mut open = true;
    while open || under_way.len() > 0 {
        let (batches, occupancy) = (under_way.len(), occupancy());
        if !reminding && batches > 0 {
            reminder.as_mut().reset(Instant::now() + reminder::WITHIN);
            reminding = true;
        }
        let needed = window.calls_needed(batches, size, occupancy).unwrap_or(usize::MAX);
        let spacing = window::spacing(occupancy, batches);
        let ready = async {
            if let Some((gap, _)) = spacing {
                sleep_until(last_sent + gap).await;
            }
            queue.has(needed, needed > 1 || (batches == 0 && company.is_lone())).await
        };
        open = tokio::select! {
            biased;
            () = delivery.send_overdue() => continue,
            () = &mut reminder, if reminding => {
                replies.values().flatten().filter_map(Reply::remind).for_each(Waker::wake);
                queue.remind();
                reminding = false;
                continue;
            }
            (batch, sent, answers) = poll_fn(|context| under_way.poll_next(context)) => {
                let (now, replies) = (uptime(), replies.remove(&batch).unwrap_or_default());
                window.answered(now - sent, now);
                company.answered(replies.len());
                delivery.send(replies, answers);
                continue;
            }
            open = ready, if open => open,
        };
        let expected = company.expected(size);
        if expected > 1 {
            gather(&queue, expected).await;
        }
        let (calls, batch) = queue.take(size * spacing.map_or(1, |(_, growth)| growth));
        if !calls.is_empty() {
            let sent = uptime();
            company.sent(calls.len(), expected);
            (last_sent, serial) = (Instant::now(), serial + 1);
            replies.insert(serial, batch);
            under_way.push(send(calls).map(move |answers| (serial, sent, answers)));
        }
    }
}

/// Waits for `expected` calls for as long as other tasks are ready to run. The first of them would
/// otherwise travel alone.
async fn gather<Call, Answer>(queue: &End<Call, Answer>, expected: usize) {
    let stragglers = async {
        for _ in 0..MOST_YIELDS {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        _ = queue.has(expected, true) => {}
        () = stragglers => {}
    }
}
