//! One run of an evaluation on the calling thread. Whoever drives the evaluation decides where and when to run again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::builtins::{BuiltinError, BuiltinResult, Context};
use crate::diagnostics::error::EvalError;
use crate::value::{self, Value};
use crate::vm::{self, Goal, Linked};

/// The value of a document, or `None` if it is undefined.
pub type Evaluated = Result<Option<Value>, EvalError>;

/// An evaluation that has run until it ended, had to wait, or used up the time that it was given.
///
/// One that has not ended is run again from the top. Rego has no state, and the clock and each answer from outside
/// are kept, so the next run takes the same path and gets further.
#[must_use]
pub struct Attempt {
    context: Context,
    deadline: Option<Instant>,
    outcome: BuiltinResult,
}

impl Attempt {
    #[inline]
    pub(crate) fn run(
        linked: &Arc<Linked>,
        goal: &Goal,
        input: &Value,
        context: Context,
        deadline: Option<Instant>,
        time: Duration,
    ) -> Self {
        let out_of_time_at = Instant::now() + time;
        let stop_at = deadline.map_or(out_of_time_at, |deadline| deadline.min(out_of_time_at));
        let (context, outcome) = vm::attempt(linked, goal, input, context, stop_at);
        Self { context, deadline, outcome }
    }

    pub(crate) fn run_again(self, linked: &Arc<Linked>, goal: &Goal, input: &Value, time: Duration) -> Self {
        Self::run(linked, goal, input, self.context, self.deadline, time)
    }

    /// Whether it stopped for an answer from the network, which [`Attempt::settle`] waits for.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        matches!(self.outcome, Err(BuiltinError::Waiting))
    }

    /// Whether it stopped at the time that it was given, or at the caller's deadline.
    #[inline]
    pub fn ran_out_of_time(&self) -> bool {
        matches!(&self.outcome, Err(BuiltinError::Halt(error)) if matches!(**error, EvalError::TimeLimit(_)))
    }

    /// Whether the caller's deadline has passed.
    pub fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// Waits for what it stopped for, if anything, so that the next run finds the answer.
    pub async fn settle(&mut self) {
        self.context.settle().await;
    }

    /// Ends the evaluation with what this run found, and hands over the lines that it printed.
    pub fn finish(self) -> Evaluated {
        if let Some(printer) = &self.context.environment().printer {
            self.context.take_printed().iter().for_each(|(place, line)| printer(place, line));
        }
        if self.ran_out_of_time() && self.is_late() {
            return Err(EvalError::Deadline);
        }
        match self.outcome {
            Ok(value) => Ok(value::defined(value)),
            Err(BuiltinError::Halt(error)) => Err(*error),
            Err(BuiltinError::Undefined(_)) => Ok(None),
            Err(BuiltinError::Waiting) => Err(EvalError::Offline("a builtin that waits")),
        }
    }
}
