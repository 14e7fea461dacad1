//! Seeing an evaluation through: its time limit, waits on the network, and a thread of its own if it is slow.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::builtins::{Context, Failure, Outcome};
use super::context::{Call, Environment};
use super::error::EvalError;
use super::value::{self, Value};
use super::vm::{Goal, Linked, attempt};

/// How long an evaluation may hold the thread that serves requests, each time that it is tried there.
const SLICE: Duration = Duration::from_millis(1);
/// A quick evaluation can overrun once because its thread was preempted, but hardly twice.
const TRIES_IN_PLACE: u32 = 2;

/// Bounds the threads, and so the memory, that slow evaluations take.
static SLOW: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2))));

pub type Evaluated = Result<Option<Value>, EvalError>;

/// A run that stops to wait is started again from the top. Rego has no state, and the context keeps the
/// clock and each answer, so the next run takes the same path and gets further.
pub struct Evaluation<'a> {
    pub linked: &'a Arc<Linked>,
    pub goal: &'a Arc<Goal>,
    pub input: &'a Value,
    pub environment: &'a Arc<Environment>,
    pub call: Call,
}

impl Evaluation<'_> {
    /// When a run that starts at `now` and may take `time` must stop.
    fn stop_at(&self, now: Instant, time: Duration) -> Instant {
        self.call.deadline.map_or(now + time, |deadline| deadline.min(now + time))
    }

    fn context(&self) -> Context {
        Context::new(self.environment.clone(), self.call.now_ns)
    }

    fn is_late(&self) -> bool {
        self.call.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub async fn run(self) -> Evaluated {
        let limit = self.environment.limits.time;
        let (context, outcome) =
            attempt(self.linked, self.goal, self.input, self.context(), self.stop_at(Instant::now(), SLICE.min(limit)));
        match outcome {
            Err(Failure::Waiting) => Box::pin(self.resume(context, 0)).await,
            _ if ran_out(&outcome) => Box::pin(self.resume(context, 1)).await,
            _ => self.finish(&context, outcome),
        }
    }

    async fn resume(self, mut context: Context, mut overruns: u32) -> Evaluated {
        let mut left = self.environment.limits.time;
        loop {
            match self.call.deadline {
                Some(deadline) => {
                    tokio::time::timeout_at(deadline.into(), context.settle()).await.map_err(|_| EvalError::Deadline)?
                }
                None => context.settle().await,
            }
            let (started, outcome);
            let in_place = overruns < TRIES_IN_PLACE;
            if in_place {
                started = Instant::now();
                (context, outcome) =
                    attempt(self.linked, self.goal, self.input, context, self.stop_at(started, SLICE.min(left)));
            } else {
                let turn = tokio::time::timeout_at(self.stop_at(Instant::now(), left).into(), SLOW.acquire()).await;
                let turn =
                    turn.map_err(|_| if self.is_late() { EvalError::Deadline } else { EvalError::Overloaded })?;
                started = Instant::now();
                let (linked, goal, input) = (self.linked.clone(), self.goal.clone(), self.input.clone());
                let stop_at = self.stop_at(started, left);
                let ran =
                    tokio::task::spawn_blocking(move || (attempt(&linked, &goal, &input, context, stop_at), turn).0);
                (context, outcome) = ran.await.map_err(|error| EvalError::Internal(error.to_string()))?;
            }
            left = left.saturating_sub(started.elapsed());
            match outcome {
                Err(Failure::Waiting) if left.is_zero() => {
                    return Err(EvalError::TimeLimit(self.environment.limits.time));
                }
                Err(Failure::Waiting) => {}
                _ if ran_out(&outcome) && in_place && !self.is_late() => overruns += 1,
                _ => return self.finish(&context, outcome),
            }
        }
    }

    pub fn run_here(self) -> Evaluated {
        let (mut context, mut left) = (self.context(), self.environment.limits.time);
        loop {
            let started = Instant::now();
            let outcome;
            (context, outcome) = attempt(self.linked, self.goal, self.input, context, self.stop_at(started, left));
            left = left.saturating_sub(started.elapsed());
            match (&outcome, tokio::runtime::Handle::try_current()) {
                (Err(Failure::Waiting), Ok(runtime)) => runtime.block_on(context.settle()),
                _ => return self.finish(&context, outcome),
            }
        }
    }

    fn finish(&self, context: &Context, outcome: Outcome) -> Evaluated {
        if let Some(printer) = &self.environment.printer {
            context.take_printed().iter().for_each(|(place, line)| printer(place, line));
        }
        match outcome {
            _ if ran_out(&outcome) && self.is_late() => Err(EvalError::Deadline),
            Ok(value) => Ok(value::defined(value)),
            Err(Failure::Halt(error)) => Err(*error),
            Err(Failure::Undefined(_)) => Ok(None),
            Err(Failure::Waiting) => Err(EvalError::Offline("a builtin that waits")),
        }
    }
}

fn ran_out(outcome: &Outcome) -> bool {
    matches!(outcome, Err(Failure::Halt(error)) if matches!(**error, EvalError::TimeLimit(_)))
}
