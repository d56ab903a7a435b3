//! The thread that does all work on the file that could take long, so that no runtime waits for it.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{process, thread};

use lock_core::BackendError;
use lock_core::backend::{BatchLimits, Doubt, Notices, uptime};
use lock_sql::records::{Batch, Outcomes, Record, RecordStore};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::Failure;
use crate::file::database::Database;
use crate::target::Target;

/// The process that first opened any file. A child of `fork` inherits SQLite's belief that it holds
/// that process's locks on it.
static OPENER: AtomicU32 = AtomicU32::new(0);

/// So few calls take less time than it would take to hand them to the thread and back.
const FEW: usize = 4;

type Job = Box<dyn FnOnce(&mut Desk) + Send>;

/// Its thread starts with the first job, and ends when it is dropped.
pub(crate) struct Worker {
    pub(crate) target: Target,
    pub(crate) notices: Notices,
    desk: Arc<Mutex<Desk>>,
    jobs: OnceLock<Result<mpsc::Sender<Job>, BackendError>>,
    /// The uptime in microseconds at which the file's grace ends, which is never while none is open.
    opens: Arc<AtomicU64>,
}

/// The file, for one thread at a time.
struct Desk {
    target: Target,
    notices: Notices,
    database: Option<Database>,
    opens: Arc<AtomicU64>,
}

impl Worker {
    pub(crate) fn new(target: Target) -> Self {
        let opens = Arc::new(AtomicU64::new(u64::MAX));
        let (notices, jobs) = (Notices::new(), OnceLock::new());
        let desk = Desk {
            target: target.clone(),
            notices: notices.clone(),
            database: None,
            opens: Arc::clone(&opens),
        };
        Self { target, notices, desk: Arc::new(desk.into()), jobs, opens }
    }

    /// What is left of the file's grace, or `None` if no file is open.
    pub(crate) fn closed_for(&self) -> Option<Duration> {
        let opens = self.opens.load(Ordering::Acquire);
        (opens != u64::MAX).then(|| Duration::from_micros(opens).saturating_sub(uptime()))
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, BackendError> {
        require_opener()?;
        let (answer, answered) = oneshot::channel();
        let job = Box::new(move |desk: &mut Desk| {
            if !answer.is_closed() {
                drop(answer.send(desk.work(work)));
            }
        });
        drop(self.jobs.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)?.send(job));
        answered.await.map_err(|_| BackendError::new("the SQLite thread has panicked"))?
    }

    /// Gives `None`, with nothing done, if it would have to wait for anything.
    fn apply_here(&self, batch: &Batch) -> Option<Outcomes> {
        let mut desk = self.desk.try_lock().filter(|desk| desk.database.is_some())?;
        desk.work(|database| database.apply_at_once(batch)).transpose()
    }

    fn start(&self) -> Result<mpsc::Sender<Job>, BackendError> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let desk = Arc::clone(&self.desk);
        let thread = thread::Builder::new().name("lock-sqlite".into()).spawn(move || {
            for job in queue {
                let desk = &mut desk.lock();
                job(desk);
                desk.tidy();
            }
        });
        thread.map(|_| jobs).map_err(BackendError::refused)
    }
}

fn require_opener() -> Result<(), BackendError> {
    let this = process::id();
    match OPENER.compare_exchange(0, this, Ordering::Relaxed, Ordering::Relaxed) {
        Err(opener) if opener != this => Err(BackendError::refused(
            "SQLite cannot be used in the child of a process that has used it: take no lock before `fork`",
        )),
        _ => Ok(()),
    }
}

impl Desk {
    fn work<T>(
        &mut self,
        work: impl FnOnce(&mut Database) -> Result<T, Failure>,
    ) -> Result<T, BackendError> {
        let database = match &mut self.database {
            Some(database) => database,
            None => {
                let opened = Database::open(&self.target);
                let opened =
                    opened.map_err(|it| it.into_error(&self.target.path).without_effect())?;
                let opens = (uptime() + opened.closed_for).as_micros() as u64;
                self.opens.store(opens, Ordering::Release);
                self.database.insert(opened)
            }
        };
        let outcome = work(database);
        // Afterwards, since only an answer from a file that is still in place counts.
        if !database.is_in_place() {
            self.opens.store(u64::MAX, Ordering::Release);
            self.notices.doubt(Doubt::Lost, |_| true);
            self.database = None;
            let path = self.target.path.display();
            return Err(BackendError::unavailable(format!("{path} was deleted or replaced")));
        }
        outcome.map_err(|failure| failure.into_error(&self.target.path))
    }

    fn tidy(&mut self) {
        if let Some(Err(failure)) = self.database.as_mut().map(Database::checkpoint_if_due) {
            let error = failure.into_error(&self.target.path);
            tracing::debug!(%error, "could not empty the lock file's log");
        }
    }
}

impl RecordStore for Worker {
    /// One batch forms while the thread works on another.
    const LIMITS: BatchLimits = BatchLimits::new(1024, 2);

    const READS_ARE_SAFE: bool = true;

    async fn apply(&self, batch: &Arc<Batch>) -> Outcomes {
        require_opener()?;
        if batch.size() <= FEW
            && let Some(outcomes) = self.apply_here(batch)
        {
            // Without this, a loop of locked calls would never yield to other tasks.
            tokio::task::coop::consume_budget().await;
            return outcomes;
        }
        let batch = Arc::clone(batch);
        self.run(move |database| database.apply(&batch)).await
    }

    async fn read(&self, keys: Vec<Arc<str>>) -> Outcomes<(Record, u64)> {
        self.run(move |database| database.read(&keys)).await
    }

    fn trusts_handoffs(&self) -> bool {
        self.closed_for() == Some(Duration::ZERO)
    }
}
