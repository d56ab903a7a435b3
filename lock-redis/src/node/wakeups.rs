//! The subscription on which one link's waiters hear that their turn has come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lock_core::backend::monitor::StoreTime;
use lock_core::backend::{Handoff, OwnerToken, uptime};
use parking_lot::Mutex;
use redis::{RedisError, Value};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::context::Context;
use super::health::Health;
use crate::address::Endpoint;

/// How often a subscription is pinged, and how long it has to answer.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// The least time between attempts to subscribe.
const RETRY: Duration = Duration::from_secs(1);

/// Opened when a call first has to queue, so a program without contention never pays for it.
pub(super) struct Wakeups {
    shared: Arc<Shared>,
    task: Mutex<Option<(AbortOnDropHandle<()>, Instant)>>,
}

struct Shared {
    context: Arc<Context>,
    /// Names the channel.
    listener: String,
    health: Arc<Mutex<Health>>,
    /// While there is a subscription, the uptime before it began to connect.
    subscribed: Mutex<Option<Duration>>,
}

impl Wakeups {
    pub(super) fn new(context: Arc<Context>, health: Arc<Mutex<Health>>) -> Self {
        let listener = OwnerToken::random().to_string();
        let shared = Shared { context, listener, health, subscribed: Mutex::new(None) };
        Self { shared: Arc::new(shared), task: Mutex::new(None) }
    }

    pub(super) fn listener(&self) -> &str {
        &self.shared.listener
    }

    pub(super) fn is_subscribed(&self) -> bool {
        let since = self.shared.health.lock().monitor.connected_since();
        self.shared.subscribed.lock().is_some_and(|opened| opened >= since)
    }

    pub(super) fn subscribe(&self, endpoint: &Endpoint) {
        let mut task = self.task.lock();
        let since = self.shared.health.lock().monitor.connected_since();
        // It may be listening to a server that has been replaced.
        if self.shared.subscribed.lock().take_if(|opened| *opened < since).is_some() {
            *task = None;
        }
        if task.as_ref().is_none_or(|(task, began)| task.is_finished() && began.elapsed() >= RETRY)
        {
            let listening = tokio::spawn(listen(Arc::clone(&self.shared), endpoint.clone()));
            *task = Some((AbortOnDropHandle::new(listening), Instant::now()));
        }
    }
}

async fn listen(shared: Arc<Shared>, endpoint: Endpoint) {
    let opened = uptime();
    let opening = async {
        let mut pubsub = endpoint.listen().await.ok()?;
        let subscribed = pubsub.subscribe(shared.context.layout.channel(&shared.listener)).await;
        Some(subscribed.map(|()| pubsub.split()))
    };
    let (mut sink, mut messages) = match timeout(KEEP_ALIVE, opening).await {
        Ok(Some(Ok(halves))) => halves,
        Ok(Some(Err(error))) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
            shared.context.warned_of_pubsub.call_once(|| {
                tracing::warn!("Redis refuses SUBSCRIBE, so waiters cannot be woken and will poll for their locks");
            });
            // Staying alive holds off the next attempt: rights seldom change.
            return tokio::time::sleep(RETRY * 60).await;
        }
        _ => return,
    };

    *shared.subscribed.lock() = Some(opened);
    let trusts = |handoff: &Handoff| {
        let now = uptime();
        let time = StoreTime { micros: handoff.fence, sent: now, received: now };
        shared.health.lock().trusts_handoff(opened, time)
    };
    let receiving = async {
        let notices = &shared.context.notices;
        while let Some(message) = messages.next().await {
            if let Some((handoff, in_full)) = parse(message.get_payload_bytes()) {
                notices.deliver(handoff, in_full, trusts(&handoff));
            }
        }
    };
    let pinging = async {
        loop {
            tokio::time::sleep(KEEP_ALIVE).await;
            match timeout(KEEP_ALIVE, sink.ping::<Value>()).await {
                Ok(reply) if !reply.as_ref().is_err_and(RedisError::is_io_error) => {}
                _ => break,
            }
        }
    };
    tokio::select! {
        () = receiving => {}
        () = pinging => {}
    }
    *shared.subscribed.lock() = None;
    shared.context.notices.nudge_all();
}

/// A message is the owner's 32 digits, the ticket's 16 and the token's 16, and then `+` if the
/// waiter has its whole lease.
fn parse(message: &[u8]) -> Option<(Handoff, bool)> {
    let (owner, numbers) = str::from_utf8(message).ok()?.split_at_checked(32)?;
    let (ticket, fence) = numbers.split_at_checked(16)?;
    let (fence, in_full) = fence.strip_suffix('+').map_or((fence, false), |fence| (fence, true));
    let (owner, ticket, fence) = (owner.parse().ok()?, ticket.parse().ok()?, fence.parse().ok()?);
    Some((Handoff { owner, ticket, fence }, in_full))
}
