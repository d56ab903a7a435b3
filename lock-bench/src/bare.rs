//! The least that a client of our script must do: it sends what the library sends for a free key
//! on a lone server, in batches.

use std::fmt::Write;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::{mpsc, oneshot};

use crate::driver::Turn;
use crate::rivals::connect;

const SCRIPT: &str = include_str!("../../lock-redis/src/script/lua/lock.lua");
const BATCH: usize = 128;

/// It comes back with its answer, so that nothing is copied.
pub(crate) struct Call {
    pub(crate) key: String,
    /// A batch draws those of its acquires.
    owner: [u8; 16],
    acquires: bool,
}

impl Call {
    pub(crate) fn acquire(turn: Turn) -> Self {
        let mut key = String::with_capacity(56);
        write!(key, "lock:bench:{turn}").unwrap();
        Self { key, owner: [0; 16], acquires: true }
    }

    pub(crate) fn release(self) -> Self {
        Self { acquires: false, ..self }
    }
}

type Job = (Call, oneshot::Sender<Call>);

#[derive(Clone)]
struct Sender {
    connection: MultiplexedConnection,
    hash: String,
}

/// Sent from a waker that has yielded, as the library's are.
struct Replies(Mutex<Vec<Job>>);

impl Wake for Replies {
    fn wake(self: Arc<Self>) {
        self.0.lock().unwrap().drain(..).for_each(|(call, reply)| drop(reply.send(call)));
    }
}

pub(crate) struct Bare {
    sender: Sender,
    /// `None` for a lone caller, who sends its own calls.
    queue: Option<mpsc::UnboundedSender<Job>>,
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

    pub(crate) async fn call(&self, mut call: Call) -> Call {
        let Some(queue) = &self.queue else {
            Box::pin(self.sender.send(vec![&mut call])).await;
            return call;
        };
        let (reply, answer) = oneshot::channel();
        assert!(queue.send((call, reply)).is_ok());
        answer.await.unwrap()
    }
}

impl Sender {
    async fn batch(self, mut waiting: mpsc::UnboundedReceiver<Job>) {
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
            let (sender, mut jobs) = (self.clone(), jobs.split_off(0));
            tokio::spawn(async move {
                sender.send(jobs.iter_mut().map(|(call, _)| call).collect()).await;
                let replies = Waker::from(Arc::new(Replies(Mutex::new(jobs))));
                let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&replies));
            });
        }
    }

    async fn send(&self, mut calls: Vec<&mut Call>) {
        calls.sort_by_key(|call| call.acquires);
        let releases = calls.partition_point(|call| !call.acquires);
        let mut owners = vec![[0; 16]; calls.len() - releases];
        getrandom::fill(owners.as_flattened_mut()).unwrap();
        calls[releases..].iter_mut().zip(owners).for_each(|(call, owner)| call.owner = owner);

        let mut commands = Pipeline::with_capacity(3);
        commands.add_command(Cmd::with_capacity(16 + 2 * calls.len(), 320 + 96 * calls.len()));
        commands.arg("EVALSHA").arg(&self.hash).arg(calls.len() + 2).arg("counter").arg("index");
        calls.iter().fold(&mut commands, |commands, call| commands.arg(&call.key));
        commands.arg(releases).arg("0".repeat(32 + 6 * calls.len()));
        let mut subject = *b"dl1:h00000000000000000000000000000000";
        for call in &calls {
            const_hex::encode_to_slice(call.owner, &mut subject[5..]).unwrap();
            commands.arg(&subject[..]);
        }
        if releases < calls.len() {
            let description = "|x|12345|host|lock_bench::ours::locked|";
            commands.arg(calls.len()).arg(30_000).arg(description).arg("5750 1750 ");
            commands.get("marker").cmd("TIME");
        }
        let replies: Vec<Value> = commands.query_async(&mut self.connection.clone()).await.unwrap();
        assert!(matches!(replies[0], Value::Int(_)), "every key is free");
    }
}
