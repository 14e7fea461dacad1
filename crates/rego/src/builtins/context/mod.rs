//! What an evaluation may use: its limits, the clock, and answers from outside that it has waited for.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crate::diagnostics::error::{EvalError, Place};
use crate::value::Value;

mod blocking;

pub(crate) use blocking::BlockingScheduler;

/// Reading the clock costs about as much as a cheap builtin, so the scheduler is polled once in this many ticks.
const TICKS_PER_CHECK: u32 = 32;
const MAX_FAILURES: usize = 8;

/// What one evaluation may take.
#[derive(Debug, Clone, Copy)]
pub struct EvalLimits {
    /// CPU time. Waiting, for the network or for a turn, counts only against the caller's deadline.
    pub time: Duration,
    /// Bytes that the evaluation's own values may hold.
    pub memory: usize,
}

impl EvalLimits {
    /// What to grant an evaluation that needs `bytes`: `least`, or a little more than it needs, so that it seldom asks.
    pub fn grant(&self, bytes: usize, least: usize) -> Result<usize, EvalError> {
        if bytes > self.memory {
            return Err(EvalError::MemoryLimit(self.memory));
        }
        let granted = if bytes <= least { least } else { bytes.saturating_add(bytes / 8) };
        Ok(granted.min(self.memory))
    }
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

/// The way to the outside, for `http.send` and `net.lookup_ip_addr`. A call that has to wait does so through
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
    /// One limit for a series of evaluations on one thread: the reading of the host's CPU clock at which they stop.
    pub cpu_deadline: Option<Duration>,
    /// The value of `opa.runtime()`.
    pub runtime: Value,
    /// Without one, `http.send` and `net.lookup_ip_addr` stop the evaluation with an error.
    pub network: Option<Arc<dyn Network>>,
    /// Without one, `print` writes nothing.
    pub printer: Option<Printer>,
}

impl Default for Environment {
    fn default() -> Self {
        Self {
            limits: EvalLimits::default(),
            cpu_deadline: None,
            runtime: Value::new_object(),
            network: None,
            printer: None,
        }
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

/// Decides when an evaluation runs and how much it may hold. Each call may suspend the evaluation's stack while
/// others run on its thread, and an error ends the evaluation with that error.
pub trait Scheduler {
    /// Called every few steps.
    fn poll(&self) -> Result<(), EvalError>;

    /// The evaluation needs to hold `bytes` in all. Gives how many it may hold before it has to ask again.
    fn grant(&self, bytes: usize) -> Result<usize, EvalError>;

    /// Waits for the answer that [`Observed::answers`] is to hold under `key`.
    fn wait(&self, key: &Value, answer: PendingAnswer) -> Result<Answer, EvalError>;
}

/// Why a builtin that checks or fetches something did not succeed, which the policy itself cannot see.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BuiltinFailure {
    /// Such as `http.send`.
    pub builtin: &'static str,
    /// One of a few fixed names, fit for a metric label.
    pub cause: &'static str,
    /// What it was about, such as a host. Never a credential.
    pub subject: Option<String>,
}

/// What an evaluation has learnt from outside. Another that starts from it, with the same input, takes the same path.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    /// The value of `time.now_ns()`, once it has been read or given.
    pub now_ns: Option<i64>,
    /// What [`Context::once`] was told, by key.
    pub answers: BTreeMap<Value, Answer>,
    /// The first few different ones.
    pub failures: Vec<BuiltinFailure>,
}

impl From<Call> for Observed {
    fn from(call: Call) -> Self {
        Self { now_ns: call.now_ns, ..Self::default() }
    }
}

/// One evaluation's state.
pub struct Context {
    environment: Arc<Environment>,
    scheduler: Rc<dyn Scheduler>,
    observed: RefCell<Observed>,
    printed: RefCell<Vec<(Place, String)>>,
    ticks: Cell<u32>,
    held_by_thread: MemoryMeter,
    held_at_start: Cell<isize>,
    granted: Cell<usize>,
}

impl Context {
    /// For calling a builtin by itself, with no limit on time. Without `now_ns`, the clock is read when it is needed.
    pub fn new(held_by_thread: MemoryMeter, environment: Arc<Environment>, now_ns: Option<i64>) -> Self {
        let scheduler = BlockingScheduler::new(&environment, None).untimed();
        Self::scheduled(held_by_thread, environment, Observed { now_ns, ..Observed::default() }, Rc::new(scheduler))
    }

    /// Starts from what an earlier run has `observed`.
    #[inline]
    pub fn scheduled(
        held_by_thread: MemoryMeter,
        environment: Arc<Environment>,
        observed: Observed,
        scheduler: Rc<dyn Scheduler>,
    ) -> Self {
        Self {
            environment,
            scheduler,
            observed: RefCell::new(observed),
            printed: RefCell::default(),
            ticks: Cell::new(0),
            held_by_thread,
            held_at_start: Cell::new(held_by_thread()),
            granted: Cell::new(0),
        }
    }

    /// What this evaluation shares with others.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// The same instant throughout an evaluation, as in OPA.
    pub fn now_ns(&self) -> i64 {
        *self.observed.borrow_mut().now_ns.get_or_insert_with(|| {
            let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            i64::try_from(since_epoch.as_nanos()).unwrap_or(i64::MAX)
        })
    }

    /// Counts a step of work, and stops the evaluation if it is past its limits. Other evaluations may run on this
    /// thread meanwhile, so the caller must hold no lock.
    #[inline]
    pub fn tick(&self) -> Result<(), BuiltinError> {
        let ticks = self.ticks.get().wrapping_add(1);
        self.ticks.set(ticks);
        if ticks.is_multiple_of(TICKS_PER_CHECK) {
            self.ask_scheduler(|scheduler| scheduler.poll())?;
        }
        self.reserve(0)
    }

    /// Stops the evaluation if it may not hold `bytes` more. Call it before building a value that can be much larger
    /// than the arguments.
    #[inline]
    pub fn reserve(&self, bytes: usize) -> Result<(), BuiltinError> {
        let held = usize::try_from((self.held_by_thread)().wrapping_sub(self.held_at_start.get())).unwrap_or(0);
        let needed = held.saturating_add(bytes);
        if needed > self.granted.get() {
            self.granted.set(self.ask_scheduler(|scheduler| scheduler.grant(needed))?);
        }
        Ok(())
    }

    /// What other evaluations allocate on this thread meanwhile is not this one's.
    #[inline(never)]
    fn ask_scheduler<T>(&self, ask: impl FnOnce(&dyn Scheduler) -> Result<T, EvalError>) -> Result<T, BuiltinError> {
        let before = (self.held_by_thread)();
        let reply = ask(&*self.scheduler);
        let by_others = (self.held_by_thread)().wrapping_sub(before);
        self.held_at_start.set(self.held_at_start.get().wrapping_add(by_others));
        Ok(reply?)
    }

    /// Asks once per evaluation and `key`, which should start with the builtin's name.
    pub fn once(&self, key: Value, ask: impl FnOnce() -> Reply) -> Result<Value, BuiltinError> {
        let known = self.observed.borrow().answers.get(&key).cloned();
        let answer = match known {
            Some(answer) => answer,
            None => {
                let answer = match ask() {
                    Reply::Now(answer) => answer,
                    Reply::Later(pending) => self.ask_scheduler(|scheduler| scheduler.wait(&key, pending))?,
                };
                self.observed.borrow_mut().answers.insert(key, answer.clone());
                answer
            }
        };
        answer.map_err(|error| BuiltinError::Undefined(error.into()))
    }

    /// Keeps it for the logs and metrics. It changes nothing that the policy sees.
    pub fn note_failure(&self, failure: BuiltinFailure) {
        let failures = &mut self.observed.borrow_mut().failures;
        if failures.len() < MAX_FAILURES && !failures.contains(&failure) {
            failures.push(failure);
        }
    }

    /// Ends the evaluation.
    pub fn into_observed(self) -> Observed {
        self.observed.into_inner()
    }

    pub(crate) fn ticks(&self) -> u32 {
        self.ticks.get()
    }

    pub(crate) fn print(&self, place: Place, line: String) {
        self.printed.borrow_mut().push((place, line));
    }

    pub(crate) fn take_printed(&self) -> Vec<(Place, String)> {
        self.printed.take()
    }
}
