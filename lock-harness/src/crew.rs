//! The worker processes, and what they have recorded so far.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::check::{Resumption, recovery_limit};
use crate::clock::Time;
use crate::deployment::Deployment;
use crate::history::{History, Worker};
use crate::options::Options;
use crate::orders::{ORDERS, Orders};
use crate::{fenced, journal};

const POLL: Duration = Duration::from_millis(50);
const STOP_PATIENCE: Duration = Duration::from_secs(30);
const FENCED_STORE: &str = "fenced.sock";

pub(crate) struct Crew<'a> {
    pub(crate) history: History,
    options: &'a Options,
    deployment: &'a Deployment,
    directory: PathBuf,
    random: Rng,
    store: fenced::Store,
    seats: Vec<(Worker, Child)>,
    journals: Vec<journal::Reader>,
    /// How many entries came before the last wait for progress ended.
    judged: usize,
}

impl<'a> Crew<'a> {
    pub(crate) fn start(
        options: &'a Options,
        deployment: &'a Deployment,
        directory: &Path,
        seed: u64,
    ) -> Result<Self> {
        let mut crew = Self {
            history: History {
                seats: options.workers,
                round_trips: (0..options.workers).map(|seat| deployment.round_trip(seat)).collect(),
                ..History::default()
            },
            options,
            deployment,
            directory: directory.to_owned(),
            random: Rng::with_seed(seed),
            store: fenced::Store::start(&directory.join(FENCED_STORE))?,
            seats: Vec::new(),
            journals: Vec::new(),
            judged: 0,
        };
        crew.seats = (0..options.workers).map(|seat| crew.spawn(seat)).collect::<Result<_>>()?;
        Ok(crew)
    }

    pub(crate) fn worker(&self, seat: u64) -> Worker {
        self.seats[seat as usize].0
    }

    pub(crate) fn signal(&self, seat: u64, signal: Signal) -> Result<()> {
        let id = self.seats[seat as usize].1.id();
        let pid =
            id.and_then(|id| Pid::from_raw(id.cast_signed())).context("the worker is gone")?;
        Ok(kill_process(pid, signal)?)
    }

    /// Kills a worker, and says when it was gone. A new one takes its seat.
    pub(crate) async fn replace(&mut self, seat: u64) -> Result<Time> {
        self.seats[seat as usize].1.kill().await?;
        let gone = Time::now();
        self.seats[seat as usize] = self.spawn(seat)?;
        Ok(gone)
    }

    /// Waits until work has resumed after `due`, on all seats but a `stranded` one. Gives `false`
    /// if it has not by the limit.
    pub(crate) async fn await_progress(
        &mut self,
        due: Time,
        stranded: Option<u64>,
    ) -> Result<bool> {
        let mut resumption = Resumption::new(self.history.seats, stranded, due);
        loop {
            let late = Time::now() > due + recovery_limit(&self.history);
            self.catch_up()?;
            self.history.entries[self.judged..].iter().for_each(|entry| resumption.see(entry));
            self.judged = self.history.entries.len();
            if resumption.is_complete() || late {
                return Ok(resumption.is_complete());
            }
            for (worker, child) in &mut self.seats {
                if let Some(status) = child.try_wait()? {
                    bail!("{worker:?} ended by itself: {status}");
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(crate) async fn stop(mut self) -> Result<History> {
        self.seats.iter_mut().for_each(|(_, child)| drop(child.stdin.take()));
        for (worker, child) in &mut self.seats {
            let exit = tokio::time::timeout(STOP_PATIENCE, child.wait()).await;
            let status = exit.with_context(|| format!("{worker:?} does not shut down"))??;
            ensure!(status.success(), "{worker:?} failed: {status}");
        }
        self.catch_up()?;
        self.history.accesses = self.store.take_log();
        Ok(self.history)
    }

    fn catch_up(&mut self) -> Result<()> {
        Ok(self.journals.iter_mut().try_for_each(|journal| journal.catch_up(&mut self.history))?)
    }

    fn spawn(&mut self, seat: u64) -> Result<(Worker, Child)> {
        let worker = Worker { seat, id: self.journals.len() as u64 };
        let journal = self.directory.join(format!("worker-{}.jsonl", worker.id));
        self.journals.push(journal::Reader::create(&journal)?);
        let query = self.options.url_options.as_ref().map(|options| format!("?{options}"));
        let orders = Orders {
            worker,
            seats: self.options.workers,
            seed: self.random.u64(..),
            url: self.deployment.url(seat) + &query.unwrap_or_default(),
            journal,
            fenced_store: self.directory.join(FENCED_STORE),
            round_trip: self.deployment.round_trip(seat),
            pause: self.options.pause,
            burst: self.options.burst,
            finish_on_lost: self.options.finish_on_lost,
            skip_renewals: self.options.skip_renewals,
        };
        let mut command = Command::new(std::env::current_exe()?);
        command.env(ORDERS, serde_json::to_string(&orders)?).stdin(Stdio::piped());
        Ok((worker, command.kill_on_drop(true).spawn()?))
    }
}
