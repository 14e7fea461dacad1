//! One offloaded piece of work, on a stack of its own. It never changes thread once it has begun.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use regogate_rego::builtins::{Answer, PendingAnswer};
use regogate_rego::{Attempt, Call, Entry, Environment, EvalError, EvalLimits, Scheduler, Value};
use tokio::runtime::Handle;

use super::account::Account;
use super::queue::Ticket;
use super::thread_cpu_time;
use crate::memory::{NoRoomError, Reservation};

/// What a running evaluation may hold before it asks the budget. One that needs more is not a cheap one.
const UNASKED_BYTES: usize = 128 << 10;

/// A first slice has at least this many, so a trivial policy is not taken for slow because its stack was cold.
const LEAST_POLLS: u32 = 4;

/// It is given an error in place of its turn if it is shed before it has begun.
pub type Work = Box<dyn FnOnce(Result<&Turn, EvalError>) + Send>;

/// A job on its way to an evaluator thread.
pub struct Submission {
    pub ticket: Ticket,
    pub limits: EvalLimits,
    pub reservation: Reservation,
    /// The caller's, whose sockets and timers the job's waits use.
    pub runtime: Handle,
    pub work: Work,
}

/// How long a job may run.
#[derive(Clone, Copy)]
pub struct Slice {
    pub cpu: Duration,
    /// A first slice ends early when the job needs much memory, and a later one when the evaluator has something
    /// new to look at.
    pub is_first: bool,
}

/// Why a job has stopped running.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Yielded,
    Waiting,
    Ended,
}

/// Out of the coroutine goes what it waits for, if anything. Into it goes the answer.
type JobYielder = Yielder<Option<Answer>, Option<PendingAnswer>>;

pub struct Job {
    pub ticket: Ticket,
    /// In all its slices.
    pub computed: Duration,
    computed_before_wait: Duration,
    /// Building the input does not count against the limit on time.
    computed_before_evaluating: Duration,
    coroutine: Coroutine<Option<Answer>, Option<PendingAnswer>, (), DefaultStack>,
    state: Rc<State>,
    runtime: Handle,
    awaited: Option<PendingAnswer>,
    answer: Option<Answer>,
}

/// What a job and its coroutine share.
struct State {
    limits: EvalLimits,
    /// Set while the work runs or is paused.
    yielder: Cell<Option<NonNull<JobYielder>>>,
    /// How many events the evaluator has yet to read.
    unread: Arc<AtomicUsize>,
    is_first_slice: Cell<bool>,
    /// In this slice.
    polls: Cell<u32>,
    /// It is paused until another job has given its memory back.
    is_held_up: Cell<bool>,
    stop_at_cpu: Cell<Duration>,
    /// The slice cannot be over before this, so the CPU's clock is not read.
    earliest_stop: Cell<Instant>,
    aborted: RefCell<Option<EvalError>>,
    account: RefCell<Account>,
    /// What was held when the evaluation proper began, if it has.
    held_before: Cell<Option<usize>>,
}

impl Job {
    pub fn new(submission: Submission, stack: DefaultStack, unread: Arc<AtomicUsize>) -> Self {
        let Submission { ticket, limits, reservation, runtime, work } = submission;
        let state = Rc::new(State {
            limits,
            yielder: Cell::new(None),
            unread,
            is_first_slice: Cell::new(true),
            polls: Cell::new(0),
            is_held_up: Cell::new(false),
            stop_at_cpu: Cell::default(),
            earliest_stop: Cell::new(ticket.submitted),
            aborted: RefCell::new(None),
            account: RefCell::new(Account::new(reservation)),
            held_before: Cell::new(None),
        });
        let turn = Turn(state.clone());
        let coroutine = Coroutine::with_stack(stack, move |yielder: &JobYielder, _| {
            turn.0.yielder.set(Some(yielder.into()));
            // The caller learns of a panic when the work's sender is dropped.
            _ = catch_unwind(AssertUnwindSafe(|| work(turn.0.check_aborted().map(|()| &turn))));
            turn.0.yielder.set(None);
        });
        Self {
            ticket,
            computed: Duration::ZERO,
            computed_before_wait: Duration::ZERO,
            computed_before_evaluating: Duration::ZERO,
            coroutine,
            state,
            runtime,
            awaited: None,
            answer: None,
        }
    }

    pub fn run(&mut self, slice: Slice) -> Stop {
        let state = &self.state;
        if state.held_before.get().is_none() {
            self.computed_before_evaluating = self.computed;
        }
        let time_left = state.limits.time.saturating_sub(self.computed - self.computed_before_evaluating);
        if time_left.is_zero() {
            state.aborted.borrow_mut().get_or_insert(EvalError::TimeLimit(state.limits.time));
        }
        let cpu = slice.cpu.min(time_left);
        let cpu_at_start = thread_cpu_time();
        state.is_first_slice.set(slice.is_first);
        state.polls.set(0);
        state.is_held_up.set(false);
        state.stop_at_cpu.set(cpu_at_start + cpu);
        state.earliest_stop.set(Instant::now() + cpu);
        state.account.borrow_mut().resume();
        let _entered = self.runtime.enter();
        let result = self.coroutine.resume(self.answer.take());
        self.computed += thread_cpu_time() - cpu_at_start;
        let CoroutineResult::Yield(awaited) = result else { return Stop::Ended };
        state.account.borrow_mut().update();
        self.awaited = awaited;
        if self.awaited.is_some() { Stop::Waiting } else { Stop::Yielded }
    }

    /// Whether the answer that it waits for has come. If not, `waker` will be woken.
    pub fn poll_answer(&mut self, waker: &Waker) -> Result<bool, EvalError> {
        let Some(awaited) = &mut self.awaited else { return Ok(true) };
        let _entered = self.runtime.enter();
        let poll = AssertUnwindSafe(|| awaited.as_mut().poll(&mut Context::from_waker(waker)));
        let polled = self.state.account.borrow_mut().fetching(|| catch_unwind(poll));
        let polled = polled.map_err(|_| EvalError::Internal("a request of the policy's panicked".into()))?;
        let Poll::Ready(answer) = polled else { return Ok(false) };
        self.awaited = None;
        self.answer = Some(answer);
        self.computed_before_wait = self.computed;
        Ok(true)
    }

    pub fn is_held_up(&self) -> bool {
        self.state.is_held_up.get()
    }

    pub fn computed_since_wait(&self) -> Duration {
        self.computed - self.computed_before_wait
    }

    pub fn check_room_to_wait(&self) -> Result<(), NoRoomError> {
        self.state.account.borrow().check_room_to_wait()
    }

    /// Ends the work with this error, by its usual way out. It cannot be paused again.
    pub fn abort(&mut self, error: EvalError) {
        self.state.aborted.replace(Some(error));
        self.stop_waiting();
        self.run(Slice { cpu: Duration::ZERO, is_first: true });
    }

    /// A request that is dropped may spawn a task, to give its connection back.
    fn stop_waiting(&mut self) {
        let _entered = self.runtime.enter();
        self.awaited = None;
    }

    /// Only once it has ended.
    pub fn into_stack(self) -> DefaultStack {
        self.coroutine.into_stack()
    }
}

impl State {
    fn pause(&self, awaited: Option<PendingAnswer>) -> Result<Option<Answer>, EvalError> {
        self.check_aborted()?;
        let yielder = self.yielder.get().ok_or_else(|| EvalError::Internal("the job has ended".into()))?;
        // SAFETY: the yielder lives on the coroutine's stack for as long as the pointer is set. Only the work calls
        // this, through its `Turn`, which it cannot keep or send to another thread. So this is that coroutine.
        let answer = unsafe { yielder.as_ref() }.suspend(awaited);
        self.check_aborted().map(|()| answer)
    }

    fn check_aborted(&self) -> Result<(), EvalError> {
        self.aborted.borrow().clone().map_or(Ok(()), Err)
    }

    /// Makes sure of room to hold `bytes` in all. A job in its first slice may yet be queued, where it must not
    /// hold up those that run.
    fn cover(&self, bytes: usize) -> Result<(), EvalError> {
        while !self.account.borrow_mut().may_grow_to(bytes, !self.is_first_slice.get()) {
            self.is_held_up.set(true);
            self.pause(None)?;
        }
        Ok(self.account.borrow_mut().cover(bytes)?)
    }

    fn is_slice_over(&self) -> bool {
        self.polls.set(self.polls.get().saturating_add(1));
        if self.is_first_slice.get() && self.polls.get() <= LEAST_POLLS && self.aborted.borrow().is_none() {
            return false;
        }
        if !self.is_first_slice.get() && self.unread.load(Ordering::Relaxed) > 0 {
            return true;
        }
        let now = Instant::now();
        if now < self.earliest_stop.get() {
            return false;
        }
        let left = self.stop_at_cpu.get().saturating_sub(thread_cpu_time());
        self.earliest_stop.set(now + left);
        left.is_zero()
    }
}

impl Scheduler for State {
    fn poll(&self) -> Result<(), EvalError> {
        if self.is_slice_over() { self.pause(None).map(drop) } else { Ok(()) }
    }

    fn grant(&self, bytes: usize) -> Result<usize, EvalError> {
        let granted = self.limits.grant(bytes, UNASKED_BYTES)?;
        if bytes <= UNASKED_BYTES {
            return Ok(granted);
        }
        if self.is_first_slice.get() {
            self.pause(None)?;
        }
        self.cover(self.held_before.get().unwrap_or(0).saturating_add(granted))?;
        Ok(granted)
    }

    fn wait(&self, _: &Value, answer: PendingAnswer) -> Result<Answer, EvalError> {
        self.pause(Some(answer))?.ok_or_else(|| EvalError::Internal("a job was resumed with no answer".into()))
    }
}

/// What offloaded work is given to run with.
pub struct Turn(Rc<State>);

impl Turn {
    /// Waits behind the other slow work. Call it before a long step that cannot be paused.
    pub fn join_queue(&self) -> Result<(), EvalError> {
        self.0.pause(None).map(drop)
    }

    /// Call it often in a long step, such as parsing a body. It may pause, and then takes room for `bytes` more.
    pub fn make_room(&self, bytes: usize) -> Result<(), EvalError> {
        self.0.poll()?;
        let needed = self.0.account.borrow_mut().update().saturating_add(bytes);
        if needed > UNASKED_BYTES {
            self.0.cover(needed.saturating_add(UNASKED_BYTES))?;
        }
        Ok(())
    }

    /// Evaluates a document, pausing as the evaluator sees fit. `input` may be `Value::Undefined`.
    pub fn attempt(&self, entry: &Entry, input: &Value, environment: &Arc<Environment>, call: Call) -> Attempt {
        self.0.held_before.set(Some(self.0.account.borrow_mut().trim()));
        entry.attempt(input, environment, call.into(), self.0.clone())
    }
}
