//! The subscription on which one link's waiters hear that their turn has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lock_core::backend::{Handoff, OwnerToken};
use parking_lot::Mutex;
use redis::{Client, RedisError, Value};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use crate::context::Context;

/// How often a subscription is pinged, and how long it has to answer.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// The least time between attempts to subscribe.
const RETRY: Duration = Duration::from_secs(1);

/// Opened when a call first has to queue, so a program without contention never pays for it.
pub(crate) struct Wakeups {
    shared: Arc<Shared>,
    task: Mutex<Option<(AbortHandle, Instant)>>,
}

struct Shared {
    context: Arc<Context>,
    /// Names the channel.
    listener: String,
    subscribed: AtomicBool,
    /// Whether a hand-off is as good as a confirmed grant. If not, the waiter must ask.
    trusted: AtomicBool,
}

impl Wakeups {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let listener = OwnerToken::random().to_string();
        let shared = Shared {
            context,
            listener,
            subscribed: AtomicBool::new(false),
            trusted: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), task: Mutex::new(None) }
    }

    pub(crate) fn listener(&self) -> &str {
        &self.shared.listener
    }

    pub(crate) fn is_subscribed(&self) -> bool {
        self.shared.subscribed.load(Ordering::Acquire)
    }

    pub(crate) fn trust(&self, trusted: bool) {
        self.shared.trusted.store(trusted, Ordering::Release);
    }

    pub(crate) fn subscribe(&self, client: &Client) {
        let mut task = self.task.lock();
        if task.as_ref().is_none_or(|(task, began)| task.is_finished() && began.elapsed() >= RETRY)
        {
            let listening = tokio::spawn(listen(Arc::clone(&self.shared), client.clone()));
            *task = Some((listening.abort_handle(), Instant::now()));
        }
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        if let Some((task, _)) = self.task.get_mut() {
            task.abort();
        }
    }
}

async fn listen(shared: Arc<Shared>, client: Client) {
    let opening = async {
        let mut pubsub = client.get_async_pubsub().await?;
        pubsub.subscribe(shared.context.layout.channel(&shared.listener)).await?;
        Ok::<_, RedisError>(pubsub.split())
    };
    let (mut sink, mut messages) = match timeout(KEEP_ALIVE, opening).await {
        Ok(Ok(halves)) => halves,
        Ok(Err(error)) if matches!(error.code(), Some("NOPERM" | "ERR")) => {
            shared.context.warned_of_pubsub.call_once(|| {
                tracing::warn!("Redis refuses SUBSCRIBE, so waiters cannot be woken and will poll for their locks");
            });
            // Staying alive holds off the next attempt: rights seldom change.
            return tokio::time::sleep(RETRY * 60).await;
        }
        _ => return,
    };

    shared.trusted.store(false, Ordering::Release);
    shared.subscribed.store(true, Ordering::Release);
    let receiving = async {
        while let Some(message) = messages.next().await {
            match parse(message.get_payload_bytes()) {
                Some(handoff) if shared.trusted.load(Ordering::Acquire) => {
                    shared.context.notices.hand_off(handoff)
                }
                Some(handoff) => shared.context.notices.nudge(handoff.owner),
                None => {}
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
    shared.subscribed.store(false, Ordering::Release);
    shared.context.notices.nudge_all();
}

/// A message is the owner's 32 digits, the ticket's 16 and the token's 16.
fn parse(message: &[u8]) -> Option<Handoff> {
    let (owner, numbers) = str::from_utf8(message).ok()?.split_at_checked(32)?;
    let (ticket, fence) = numbers.split_at_checked(16)?;
    Some(Handoff {
        owner: owner.parse().ok()?,
        ticket: ticket.parse().ok()?,
        fence: fence.parse().ok()?,
    })
}
