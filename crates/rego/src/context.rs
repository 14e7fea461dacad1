//! What an evaluation may use: its limits, the clock, and answers from outside that it has waited for.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::error::{EvalError, Place};
use super::value::Value;

/// Reading the clock costs about as much as a cheap builtin, so it is read once in this many ticks.
const TICKS_PER_CHECK: u32 = 32;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Time spent computing. Waiting on the network counts only against the caller's deadline.
    pub time: Duration,
    /// Bytes that the evaluation's own values may hold.
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(1), memory: 64 << 20 }
    }
}

/// Receives each line that `print` wrote, once the evaluation has ended.
pub type Printer = Arc<dyn Fn(&Place, &str) + Send + Sync>;

/// Gives the bytes that the calling thread has allocated less those that it has freed. The memory limit is
/// enforced on differences between its readings.
pub type MemoryMeter = fn() -> isize;

/// The way to the outside, for `http.send` and `net.lookup_ip_addr`. A call that has to wait says so through
/// [`Context::once`].
pub trait Network: Send + Sync {
    /// The builtin `http.send`.
    fn http_send(&self, context: &Context, args: &[Value]) -> Result<Value, Failure>;

    /// The builtin `net.lookup_ip_addr`.
    fn lookup_ip_addr(&self, context: &Context, args: &[Value]) -> Result<Value, Failure>;

    /// Runs `wait` to its end on this thread. Gives false if this thread cannot wait.
    fn block_on(&self, wait: Pin<&mut dyn Future<Output = ()>>) -> bool;
}

/// What all evaluations of one server or command share. The default reaches nothing outside.
#[derive(Clone)]
pub struct Environment {
    pub limits: Limits,
    /// The value of `opa.runtime()`.
    pub runtime: Value,
    /// Without one, `http.send` and `net.lookup_ip_addr` stop the evaluation with an error.
    pub network: Option<Arc<dyn Network>>,
    pub printer: Option<Printer>,
}

impl Default for Environment {
    fn default() -> Self {
        Self { limits: Limits::default(), runtime: Value::new_object(), network: None, printer: None }
    }
}

/// What is particular to one evaluation, besides its input.
#[derive(Debug, Clone, Copy, Default)]
pub struct Call {
    /// The value of `time.now_ns()`, in place of the clock's.
    pub now_ns: Option<i64>,
    pub deadline: Option<Instant>,
}

/// Why a builtin gave no value.
#[derive(Debug)]
pub enum Failure {
    /// A builtin error, which in OPA makes the expression undefined.
    Undefined(Cow<'static, str>),
    /// The whole evaluation stops.
    Halt(Box<EvalError>),
    /// The evaluation stops, and starts again once [`Context::once`] has its answer.
    Waiting,
}

impl From<EvalError> for Failure {
    fn from(error: EvalError) -> Self {
        Self::Halt(Box::new(error))
    }
}

/// A value, or the text of a builtin error.
pub type Answer = Result<Value, String>;

/// An answer that is on its way.
pub type PendingAnswer = Pin<Box<dyn Future<Output = Answer> + Send>>;

pub enum Reply {
    Now(Answer),
    /// Awaited by whoever drives the evaluation, and dropped if the caller's deadline passes first.
    Later(PendingAnswer),
}

/// One evaluation's state. It outlives restarts, so each run of the policy sees the same world.
pub struct Context {
    environment: Arc<Environment>,
    now_ns: Cell<Option<i64>>,
    answers: RefCell<BTreeMap<Value, Answer>>,
    awaited: RefCell<Option<(Value, PendingAnswer)>>,
    printed: RefCell<Vec<(Place, String)>>,
    ticks: Cell<u32>,
    stop_at: Cell<Option<Instant>>,
    held_by_thread: MemoryMeter,
    held_at_start: Cell<isize>,
}

impl Context {
    pub fn new(held_by_thread: MemoryMeter, environment: Arc<Environment>, now_ns: Option<i64>) -> Self {
        Self {
            environment,
            now_ns: Cell::new(now_ns),
            answers: RefCell::default(),
            awaited: RefCell::default(),
            printed: RefCell::default(),
            ticks: Cell::new(0),
            stop_at: Cell::new(None),
            held_by_thread,
            held_at_start: Cell::new(held_by_thread()),
        }
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// The same instant throughout an evaluation, as in OPA.
    pub fn now_ns(&self) -> i64 {
        let now = self.now_ns.get().unwrap_or_else(|| {
            let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            i64::try_from(since_epoch.as_nanos()).unwrap_or(i64::MAX)
        });
        self.now_ns.set(Some(now));
        now
    }

    /// Counts a step of work, and stops the evaluation if it is past its limits.
    #[inline]
    pub fn tick(&self) -> Result<(), Failure> {
        let ticks = self.ticks.get().wrapping_add(1);
        self.ticks.set(ticks);
        if ticks.is_multiple_of(TICKS_PER_CHECK) && self.stop_at.get().is_some_and(|stop| Instant::now() > stop) {
            return Err(EvalError::TimeLimit(self.environment.limits.time).into());
        }
        self.reserve(0)
    }

    /// Stops the evaluation if `bytes` more would pass its memory limit. Call it before building a value
    /// that can be much larger than the arguments.
    #[inline]
    pub fn reserve(&self, bytes: usize) -> Result<(), Failure> {
        let held = usize::try_from((self.held_by_thread)().wrapping_sub(self.held_at_start.get())).unwrap_or(0);
        let limit = self.environment.limits.memory;
        if held.saturating_add(bytes) > limit { Err(EvalError::MemoryLimit(limit).into()) } else { Ok(()) }
    }

    /// Asks once per evaluation and `key`, which should start with the builtin's name.
    pub fn once(&self, key: Value, ask: impl FnOnce() -> Reply) -> Result<Value, Failure> {
        let known = self.answers.borrow().get(&key).cloned();
        let answer = match known {
            Some(answer) => answer,
            None => match ask() {
                Reply::Now(answer) => self.answers.borrow_mut().entry(key).or_insert(answer).clone(),
                Reply::Later(future) => {
                    self.awaited.replace(Some((key, future)));
                    return Err(Failure::Waiting);
                }
            },
        };
        answer.map_err(|error| Failure::Undefined(error.into()))
    }

    /// Waits for what the last run stopped for, if anything, so that the next run finds it answered.
    pub async fn settle(&mut self) {
        if let Some((key, future)) = self.awaited.get_mut().take() {
            let answer = future.await;
            self.answers.get_mut().insert(key, answer);
        }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.stop_at.get().map_or(Duration::MAX, |stop| stop.saturating_duration_since(Instant::now()))
    }

    pub(super) fn ticks(&self) -> u32 {
        self.ticks.get()
    }

    /// Starts a run of the policy on this thread.
    pub(super) fn begin(&self, stop_at: Instant) {
        self.stop_at.set(Some(stop_at));
        self.held_at_start.set((self.held_by_thread)());
        self.printed.borrow_mut().clear();
    }

    pub(super) fn print(&self, place: Place, line: String) {
        self.printed.borrow_mut().push((place, line));
    }

    pub(super) fn take_printed(&self) -> Vec<(Place, String)> {
        self.printed.take()
    }
}
