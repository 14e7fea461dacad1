//! What an evaluation may use: its limits, the clock, and answers from outside that it has waited for.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::diagnostics::error::{EvalError, Place};
use crate::value::Value;

/// Reading the clock costs about as much as a cheap builtin, so it is read once in this many ticks.
const TICKS_PER_CHECK: u32 = 32;

/// What one evaluation may take.
#[derive(Debug, Clone, Copy)]
pub struct EvalLimits {
    /// Time spent computing. Waiting on the network counts only against the caller's deadline.
    pub time: Duration,
    /// Bytes that the evaluation's own values may hold.
    pub memory: usize,
}

impl Default for EvalLimits {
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
    fn http_send(&self, context: &Context, args: &[Value]) -> Result<Value, BuiltinError>;

    /// The builtin `net.lookup_ip_addr`.
    fn lookup_ip_addr(&self, context: &Context, args: &[Value]) -> Result<Value, BuiltinError>;

    /// Runs `wait` to its end on this thread. Gives false if this thread cannot wait.
    fn block_on(&self, wait: Pin<&mut dyn Future<Output = ()>>) -> bool;
}

/// What all evaluations of one server or command share. The default reaches nothing outside.
#[derive(Clone)]
pub struct Environment {
    /// They hold for each evaluation by itself.
    pub limits: EvalLimits,
    /// The value of `opa.runtime()`.
    pub runtime: Value,
    /// Without one, `http.send` and `net.lookup_ip_addr` stop the evaluation with an error.
    pub network: Option<Arc<dyn Network>>,
    /// Without one, `print` writes nothing.
    pub printer: Option<Printer>,
}

impl Default for Environment {
    fn default() -> Self {
        Self { limits: EvalLimits::default(), runtime: Value::new_object(), network: None, printer: None }
    }
}

/// What is particular to one evaluation, besides its input.
#[derive(Debug, Clone, Copy, Default)]
pub struct Call {
    /// The value of `time.now_ns()`, in place of the clock's.
    pub now_ns: Option<i64>,
    /// When the caller stops waiting for the answer.
    pub deadline: Option<Instant>,
}

/// Why a builtin gave no value.
#[derive(Debug)]
pub enum BuiltinError {
    /// A builtin error, which in OPA makes the expression undefined.
    Undefined(Cow<'static, str>),
    /// The whole evaluation stops.
    Halt(Box<EvalError>),
    /// The evaluation stops, and starts again once [`Context::once`] has its answer.
    Waiting,
}

impl From<EvalError> for BuiltinError {
    fn from(error: EvalError) -> Self {
        Self::Halt(Box::new(error))
    }
}

/// What a call of a builtin gives.
pub type BuiltinResult = Result<Value, BuiltinError>;

/// Called with as many arguments as its signature has, all defined, of any type.
pub type Builtin = fn(&Context, &[Value]) -> BuiltinResult;

/// Builtins by name.
pub type BuiltinTable = &'static [(&'static str, Builtin)];

/// A value, or the text of a builtin error.
pub type Answer = Result<Value, String>;

/// An answer that is on its way.
pub type PendingAnswer = Pin<Box<dyn Future<Output = Answer> + Send>>;

/// What asking for something through [`Context::once`] gives.
pub enum Reply {
    /// The answer was at hand.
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
    /// Without `now_ns`, the clock is read when it is first needed.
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

    /// What this evaluation shares with others.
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
    pub fn tick(&self) -> Result<(), BuiltinError> {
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
    pub fn reserve(&self, bytes: usize) -> Result<(), BuiltinError> {
        let held = usize::try_from((self.held_by_thread)().wrapping_sub(self.held_at_start.get())).unwrap_or(0);
        let limit = self.environment.limits.memory;
        if held.saturating_add(bytes) > limit { Err(EvalError::MemoryLimit(limit).into()) } else { Ok(()) }
    }

    /// Asks once per evaluation and `key`, which should start with the builtin's name.
    pub fn once(&self, key: Value, ask: impl FnOnce() -> Reply) -> Result<Value, BuiltinError> {
        let known = self.answers.borrow().get(&key).cloned();
        let answer = match known {
            Some(answer) => answer,
            None => match ask() {
                Reply::Now(answer) => self.answers.borrow_mut().entry(key).or_insert(answer).clone(),
                Reply::Later(future) => {
                    self.awaited.replace(Some((key, future)));
                    return Err(BuiltinError::Waiting);
                }
            },
        };
        answer.map_err(|error| BuiltinError::Undefined(error.into()))
    }

    /// Waits for what the last run stopped for, if anything, so that the next run finds it answered.
    pub async fn settle(&mut self) {
        if let Some((key, future)) = self.awaited.get_mut().take() {
            let answer = future.await;
            self.answers.get_mut().insert(key, answer);
        }
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.stop_at.get().map_or(Duration::MAX, |stop| stop.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn ticks(&self) -> u32 {
        self.ticks.get()
    }

    /// Starts a run of the policy on this thread.
    pub(crate) fn begin(&self, stop_at: Instant) {
        self.stop_at.set(Some(stop_at));
        self.held_at_start.set((self.held_by_thread)());
        self.printed.borrow_mut().clear();
    }

    pub(crate) fn print(&self, place: Place, line: String) {
        self.printed.borrow_mut().push((place, line));
    }

    pub(crate) fn take_printed(&self) -> Vec<(Place, String)> {
        self.printed.take()
    }
}
