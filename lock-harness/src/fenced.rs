//! The resource that the locks guard: counters that refuse a token below the highest seen.
//!
//! It runs in the harness's own process, behind a Unix socket, and no fault touches it.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::iter::zip;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

use crate::clock::Time;
use crate::history::{Access, Request};
use crate::journal::line;

/// The counter's value, or `None` for a refusal.
type Reply = Option<u64>;

#[derive(Default)]
struct Counter {
    highest_token: u64,
    value: u64,
}

#[derive(Default)]
struct State {
    counters: HashMap<String, Counter>,
    log: Vec<Access>,
}

impl State {
    /// A read raises the fence too. Otherwise a stale write could land between the next holder's
    /// read and its write, and be overwritten.
    fn apply(&mut self, request: Request) -> Reply {
        let counter = self.counters.entry(request.key.clone()).or_default();
        let accepted = request.token >= counter.highest_token;
        if accepted {
            counter.highest_token = request.token;
            counter.value = request.write.unwrap_or(counter.value);
        }
        self.log.push(Access { request, at: Time::now(), accepted });
        accepted.then_some(counter.value)
    }
}

#[derive(Clone, Default)]
pub(crate) struct Store(Arc<Mutex<State>>);

impl Store {
    pub(crate) fn start(socket: &Path) -> io::Result<Self> {
        let (listener, store) = (UnixListener::bind(socket)?, Self::default());
        let shared = store.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let store = shared.clone();
                // It fails only when its worker is killed.
                thread::spawn(move || store.serve(&stream));
            }
        });
        Ok(store)
    }

    pub(crate) fn take_log(&self) -> Vec<Access> {
        std::mem::take(&mut self.0.lock().log)
    }

    /// Each line is a list of requests, and is answered by a list of replies.
    fn serve(&self, mut stream: &UnixStream) -> io::Result<()> {
        for text in io::BufReader::new(stream).lines() {
            let requests: Vec<Request> = serde_json::from_str(&text?)?;
            let apply = |it| self.0.lock().apply(it);
            stream.write_all(&line(&requests.into_iter().map(apply).collect::<Vec<_>>())?)?;
        }
        Ok(())
    }
}

/// A request goes out even if its body is dropped meanwhile, like a write on its way.
pub(crate) struct Client(mpsc::UnboundedSender<(Request, oneshot::Sender<Reply>)>);

impl Client {
    /// Also gives the future that carries the requests. It ends only if the store goes away.
    pub(crate) async fn connect(
        socket: &Path,
    ) -> io::Result<(Self, impl Future<Output = io::Result<()>>)> {
        let (reader, mut writer) = tokio::net::UnixStream::connect(socket).await?.into_split();
        let (sender, mut requests) = mpsc::unbounded_channel();
        let client = Self(sender);
        let carrier = async move {
            let mut replies = BufReader::new(reader).lines();
            let mut waiting = Vec::new();
            while requests.recv_many(&mut waiting, usize::MAX).await > 0 {
                let (batch, askers): (Vec<_>, Vec<_>) = waiting.drain(..).unzip();
                writer.write_all(&line(&batch)?).await?;
                let text = replies.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
                for (asker, reply) in zip(askers, serde_json::from_str::<Vec<Reply>>(&text)?) {
                    let _ = asker.send(reply);
                }
            }
            Ok(())
        };
        Ok((client, carrier))
    }

    pub(crate) async fn ask(&self, request: Request) -> Reply {
        let (asker, reply) = oneshot::channel();
        self.0.send((request, asker)).ok()?;
        reply.await.ok()?
    }
}
