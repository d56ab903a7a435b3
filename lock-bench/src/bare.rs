//! The least that a client of our script must do, which shows how far the library could go.
//!
//! It sends what the library sends for a free key on a lone server, and keeps no leases.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use redis::aio::MultiplexedConnection;
use redis::{Pipeline, Value};
use tokio::sync::{mpsc, oneshot};

use crate::driver::{Lock, Turn};
use crate::rivals::connect;

const SCRIPT: &str = include_str!("../../lock-redis/src/script/lua/lock.lua");
const BATCH: usize = 128;

#[derive(Clone)]
struct Call {
    key: String,
    subject: String,
    acquires: bool,
}

#[derive(Clone)]
struct Sender {
    connection: MultiplexedConnection,
    hash: String,
}

/// Sent from a waker that has yielded, as the library's are.
struct Replies(Mutex<Vec<oneshot::Sender<()>>>);

impl Wake for Replies {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().drain(..).for_each(|reply| reply.send(()).unwrap_or_default());
    }
}

pub(crate) struct Bare {
    sender: Sender,
    /// `None` for a lone caller, who sends its own calls.
    queue: Option<mpsc::UnboundedSender<(Call, oneshot::Sender<()>)>>,
}

impl Bare {
    pub(crate) async fn connect(url: &str, callers: usize) -> Self {
        let mut connection = connect(url).await;
        let hash = redis::Script::new(SCRIPT).load_async(&mut connection).await.unwrap();
        let sender = Sender { connection, hash };
        let (queue, waiting) = mpsc::unbounded_channel();
        tokio::spawn(sender.clone().batch(waiting));
        Self { sender, queue: (callers > 1).then_some(queue) }
    }

    async fn call(&self, call: Call) {
        let Some(queue) = &self.queue else { return self.sender.send(vec![call]).await };
        let (reply, answer) = oneshot::channel();
        queue.send((call, reply)).unwrap();
        answer.await.unwrap();
    }
}

impl Sender {
    async fn batch(self, mut waiting: mpsc::UnboundedReceiver<(Call, oneshot::Sender<()>)>) {
        let mut jobs = Vec::new();
        while waiting.recv_many(&mut jobs, BATCH).await > 0 {
            for _ in 0..2 {
                if jobs.len() < BATCH {
                    tokio::task::yield_now().await;
                }
                jobs.extend(
                    std::iter::from_fn(|| waiting.try_recv().ok()).take(BATCH - jobs.len()),
                );
            }
            let (sender, (calls, replies)): (_, (_, Vec<_>)) =
                (self.clone(), jobs.drain(..).unzip());
            tokio::spawn(async move {
                sender.send(calls).await;
                let replies = Waker::from(Arc::new(Replies(Mutex::new(replies))));
                let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&replies));
            });
        }
    }

    async fn send(&self, mut calls: Vec<Call>) {
        calls.sort_by_key(|call| call.acquires);
        let releases = calls.partition_point(|call| !call.acquires);
        let mut commands = Pipeline::new();
        commands.cmd("EVALSHA").arg(&self.hash).arg(calls.len() + 2).arg("counter").arg("index");
        calls.iter().fold(&mut commands, |commands, call| commands.arg(&call.key));
        commands.arg(releases).arg("0".repeat(32 + 6 * calls.len()));
        calls.iter().fold(&mut commands, |commands, call| commands.arg(&call.subject));
        if releases < calls.len() {
            let description = "|x|12345|host|lock_bench::ours::locked|";
            commands.arg(calls.len()).arg(30_000).arg(description).arg("5750 1750 ");
            commands.get("marker").cmd("TIME");
        }
        let replies: Vec<Value> = commands.query_async(&mut self.connection.clone()).await.unwrap();
        assert!(matches!(replies[0], Value::Int(_)), "every key is free");
    }
}

impl Lock for Bare {
    async fn cycle(&self, turn: Turn) -> Option<Instant> {
        let subject = format!("dl1:h{:032x}", rand::random::<u128>());
        let call = Call { key: format!("lock:bench:{turn}"), subject, acquires: true };
        self.call(call.clone()).await;
        let entered = turn.work();
        self.call(Call { acquires: false, ..call }).await;
        entered
    }
}
