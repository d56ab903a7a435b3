//! The way into a lock: check the request, re-enter what enclosing calls hold, acquire the rest.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::acquire::{Acquire, Acquired};
use super::blocking::block_on;
use super::manager_state::{ManagerState, Settings};
use super::ownership::Ownership;
use super::period::{Period, SUFFIX_BYTES};
use super::reentry::{self, Frame, Reentry};
use super::section::{OnLost, Section};
use super::span::CallSpan;
use crate::backend::limits::{MAX_KEY_BYTES, MAX_TTL, MIN_TTL};
use crate::backend::{Mode, Purpose};
use crate::error::LockError;
use crate::lease::LeaseOptions;
use crate::meters::{Ending, Meters};
use crate::time::{Length, Tick};

pub(crate) type Keys = SmallVec<String, 1>;

/// Everything that a caller asked for.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) manager: Arc<ManagerState>,
    /// Sorted and distinct.
    pub(crate) keys: Keys,
    pub(crate) pick: Pick,
    pub(crate) options: LeaseOptions,
    /// Whether the caller gave the `max_hold`, and not its manager.
    pub(crate) has_own_max_hold: bool,
    pub(crate) wait: Option<Duration>,
    pub(crate) once_per: Option<Length>,
    pub(crate) on_lost: Option<OnLost>,
    pub(crate) function: &'static str,
    pub(crate) label: Option<Arc<str>>,
}

/// Which of its keys a call takes, and how.
#[derive(Clone)]
pub(crate) enum Pick {
    All,
    /// The first to be free.
    Any,
    /// Those that are free now.
    Free,
    /// Its one key, from the holder that this names.
    Adopted(Arc<Purpose>),
}

/// What a call finds out on its caller's thread, before it first waits.
struct Begun {
    span: CallSpan,
    at: Tick,
    nested: bool,
    /// It has one fencing token.
    single: bool,
    /// The keys that enclosing calls hold. The call's own `keys` are the rest.
    reentries: Vec<Reentry>,
}

impl Call {
    pub(crate) fn new(manager: Arc<ManagerState>, keys: Keys) -> Self {
        let Settings { ttl, max_hold, trace_keys, .. } = manager.settings;
        Self {
            options: LeaseOptions {
                max_hold: max_hold.into(),
                ..LeaseOptions::new(ttl, trace_keys)
            },
            manager,
            keys,
            pick: Pick::All,
            has_own_max_hold: false,
            wait: None,
            once_per: None,
            on_lost: None,
            function: "",
            label: None,
        }
    }

    /// Makes this a candidate's call, whose wait and term the manager's defaults do not limit.
    pub(crate) fn stand_for_election(&mut self) {
        (self.options.is_term, self.wait) = (true, Some(Duration::MAX));
        if !self.has_own_max_hold {
            self.options.max_hold = Duration::MAX.into();
        }
    }

    pub(crate) fn check(&self) -> Result<(), LockError> {
        let backend = &self.manager.backend.capabilities;
        self.options.check(&self.keys, self.label.as_deref(), backend)?;
        let reason = match (&self.pick, self.once_per.map(Length::get), &self.keys[..]) {
            (Pick::Any, _, []) => "lock_any needs at least one key",
            (Pick::Any | Pick::Free, ..) if self.options.mode == Mode::Observer => {
                "wait_free waits for all of its keys, and cannot choose among them"
            }
            (Pick::Adopted(_), ..) if !backend.tickets => NO_TICKETS,
            (_, None, _) => return Ok(()),
            _ if !backend.min_hold => "this backend does not support once_per",
            (_, Some(period), _) if !(MIN_TTL..=MAX_TTL).contains(&period) => {
                "once_per must be from 50 ms to 30 days"
            }
            (Pick::All, _, [key]) if key.len() + SUFFIX_BYTES <= MAX_KEY_BYTES => return Ok(()),
            _ => "once_per takes one key, of at most 2,027 bytes",
        };
        Err(self.invalid(reason))
    }

    /// Takes the keys for a body, which nested calls may re-enter.
    ///
    /// Without the bound, the compiler would prove `Send` for all that this awaits in each caller.
    #[expect(clippy::manual_async_fn, reason = "an `async fn` would hold the call twice")]
    pub(crate) fn enter<K>(mut self) -> impl Future<Output = Result<Section<K>, LockError>> + Send {
        async move {
            let (mut begun, mut frame) = (self.begin(true)?, Frame::default());
            let fence = self.take(&mut begun, &mut frame).await?;
            Ok(Section::new(frame, fence, self.on_lost.unwrap_or_default(), begun.span))
        }
    }

    /// Like [`enter`](Self::enter), for a body that cannot be stopped.
    pub(crate) fn enter_blocking<K>(mut self) -> Result<Section<K>, LockError> {
        if self.on_lost == Some(OnLost::Cancel) {
            return Err(
                self.invalid("a blocking body cannot be stopped, so leave out `on_lost = cancel`")
            );
        }
        let (mut begun, mut frame) = (self.begin(true)?, Frame::default());
        let (manager, options, on_lost) = (Arc::clone(&self.manager), self.options, self.on_lost);
        let taken = block_on(&manager, async move {
            self.take(&mut begun, &mut frame).await.map(|fence| (frame, fence, begun.span))
        });
        let (frame, fence, span) =
            taken.map_err(LockError::from).flatten().map_err(|error| options.describe(error))?;
        Ok(Section::new(frame, fence, on_lost.unwrap_or_default(), span))
    }

    /// Takes the keys for a guard. There is no ownership when there are no keys.
    pub(crate) async fn own(&mut self) -> Result<(Option<Ownership>, u64, CallSpan), LockError> {
        let (mut begun, mut frame) = (self.begin(false)?, Frame::default());
        let fence = self.take(&mut begun, &mut frame).await?;
        Ok((frame.own, fence, begun.span))
    }

    /// Waits until each key has been free, and takes none.
    pub(crate) async fn observe(&mut self) -> Result<(), LockError> {
        (self.options.mode, self.options.min_hold) = (Mode::Observer, Duration::ZERO.into());
        self.once_per = None;
        self.check()?;
        let describe = |error| self.options.describe(error);
        for key in &self.keys {
            reentry::reenter(&self.manager, key, Mode::Observer).map_err(describe)?;
        }
        let acquire = self.acquire(self.manager.backend.now(), self.is_nested());
        acquire.observe(&self.keys).await.map_err(describe)
    }

    fn begin(&mut self, reentrant: bool) -> Result<Begun, LockError> {
        self.check().inspect_err(|_| Meters::of(self.options.name).ended(Ending::Invalid))?;
        let (backend, nested) = (&*self.manager.backend, self.is_nested());
        let at = backend.now();
        let shown = self.manager.settings.trace_keys.then_some(self.keys.as_slice());
        let mut span = CallSpan::open(&self.options, shown, backend.clock, at);
        let single = self.keys.len() == 1 || matches!(self.pick, Pick::Any);
        match if reentrant && nested { self.find_reentries() } else { Ok(Vec::new()) } {
            Ok(reentries) => Ok(Begun { span, at, nested, single, reentries }),
            Err(error) => Err(self.fail(error, &mut span)),
        }
    }

    fn find_reentries(&mut self) -> Result<Vec<Reentry>, LockError> {
        let mut reentries = Vec::new();
        for key in mem::take(&mut self.keys) {
            match reentry::reenter(&self.manager, &key, self.options.mode)? {
                Some(reentry) if matches!(self.pick, Pick::Any) => {
                    self.keys.clear();
                    return Ok(vec![reentry]);
                }
                Some(reentry) => reentries.push(reentry),
                None => self.keys.push(key),
            }
        }
        Ok(reentries)
    }

    /// Puts the call's keys in `frame`, and gives the fencing token of a single key.
    async fn take(&mut self, begun: &mut Begun, frame: &mut Frame) -> Result<u64, LockError> {
        let (mut keys, reentries) = (mem::take(&mut self.keys), &mut begun.reentries);
        let acquire = self.acquire(begun.at, begun.nested);
        // The others are boxed, to keep the usual call's future small.
        let fence = match (&self.pick, self.once_per) {
            (Pick::All, None) if reentries.is_empty() && !keys.is_empty() => {
                acquire.take(&mut keys).await.map(|acquired| keep(acquired, frame))
            }
            (_, None) => Box::pin(self.pick(acquire, &mut keys, mem::take(reentries), frame)).await,
            (_, Some(period)) => {
                Box::pin(self.once_in(
                    period.get(),
                    acquire,
                    &mut keys,
                    mem::take(reentries),
                    frame,
                ))
                .await
            }
        };
        let fence = fence.map_err(|error| self.fail(error, &mut begun.span))?;
        begun.span.granted(begun.single.then_some(fence), frame.own.as_ref().map(|own| &*own.hold));
        Ok(fence)
    }

    async fn pick(
        &self,
        acquire: Acquire<'_>,
        keys: &mut [String],
        reentries: Vec<Reentry>,
        frame: &mut Frame,
    ) -> Result<u64, LockError> {
        let reentered = take_turns(&acquire, reentries, frame).await?;
        let acquired = match &self.pick {
            _ if keys.is_empty() => None,
            Pick::All => Some(acquire.take(keys).await?),
            Pick::Any => Some(acquire.metered(acquire.take_any(keys).await)?),
            Pick::Free => {
                acquire.take_free(keys).await?.map(|it| acquire.metered(Ok(it))).transpose()?
            }
            Pick::Adopted(from) => Some(acquire.metered(acquire.adopt(&keys[0], from).await)?),
        };
        let fence = acquired.map_or(reentered, |acquired| keep(acquired, frame));
        // `run` would call its closure next, and that is already part of the body.
        let loss = frame.reentered().find_map(|outer| outer.hold.loss(self.manager.backend.now()));
        loss.map_or(Ok(fence), |loss| Err(loss.into_error(false)))
    }

    /// Takes the period's key first, so that those who come too late never touch the job's own.
    async fn once_in(
        &self,
        period: Duration,
        acquire: Acquire<'_>,
        keys: &mut [String],
        reentries: Vec<Reentry>,
        frame: &mut Frame,
    ) -> Result<u64, LockError> {
        let (backend, began) = (&*self.manager.backend, acquire.began);
        let job = reentries.first().map_or_else(|| keys[0].clone(), |it| it.key().to_owned());
        let (_entered, period) =
            (acquire.admit(&job)?, Period::containing(backend.clock.calendar(), period));
        let options = LeaseOptions {
            mode: Mode::Exclusive,
            min_hold: period.remembered_for.into(),
            ..self.options
        };
        let mut marker = Acquire { options: &options, ..acquire }.one_key(
            period.key(&job),
            Tick::LONG_AGO,
            None,
        );
        match marker.win(began).await {
            Err(error) if error.is_busy() => {
                return acquire.metered(Err(LockError::busy(&job))).map(|it| it.fence);
            }
            outcome => outcome?,
        };
        let within_period =
            Acquire { deadline: acquire.deadline.min(began + period.left), ..acquire };
        let fence = self.pick(within_period, keys, reentries, frame).await;
        match fence {
            Ok(_) => marker.linger(began),
            Err(_) => marker.withdraw(backend.patience).await,
        }
        fence
    }

    fn acquire(&self, began: Tick, nested: bool) -> Acquire<'_> {
        let skips = self.once_per.is_some() || !self.options.min_hold.get().is_zero();
        let usual_wait = if skips { Duration::ZERO } else { self.manager.settings.wait };
        Acquire {
            manager: &self.manager,
            options: &self.options,
            function: self.function,
            label: &self.label,
            began,
            deadline: began + self.wait.unwrap_or(usual_wait),
            nested,
        }
    }

    fn is_nested(&self) -> bool {
        reentry::is_nested(&self.manager)
    }

    fn invalid(&self, reason: &str) -> LockError {
        self.options
            .describe(LockError::invalid(self.keys.first().map_or("", String::as_str), reason))
    }

    #[cold]
    fn fail(&self, error: LockError, span: &mut CallSpan) -> LockError {
        span.finish(Ending::of(&error));
        self.options.describe(error.blaming(|key| self.manager.watchdog.watches(key)))
    }
}

pub(crate) const NO_TICKETS: &str = "this backend does not support tickets";

fn keep(acquired: Acquired, frame: &mut Frame) -> u64 {
    frame.own = Some(acquired.ownership);
    acquired.fence
}

/// Adds each re-entry to `frame` once it may run, and gives the last one's fencing token.
async fn take_turns(
    call: &Acquire<'_>,
    reentries: Vec<Reentry>,
    frame: &mut Frame,
) -> Result<u64, LockError> {
    let mut fence = 0;
    for mut reentry in reentries {
        tokio::select! {
            biased;
            // Unconstrained, or a spent task budget would look like a taken turn.
            () = tokio::task::coop::unconstrained(reentry.take_turn()) => {}
            () = call.manager.backend.clock.sleep_until(call.deadline) => {
                return Err(LockError::busy(reentry.key()));
            }
        }
        fence = reentry.fence();
        frame.add(reentry);
    }
    Ok(fence)
}
