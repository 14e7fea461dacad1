//! One run of an evaluation on the calling thread, under a scheduler.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use crate::builtins::context::{BlockingScheduler, Call, Environment, Observed, Scheduler};
use crate::builtins::{BuiltinError, Context};
use crate::diagnostics::error::{EvalError, Place};
use crate::policy::compile::Entry;
use crate::value::{self, Value};
use crate::vm;

/// The value of a document, or `None` if it is undefined.
pub type Evaluated = Result<Option<Value>, EvalError>;

/// An evaluation that has ended, or that its scheduler has stopped.
#[must_use]
pub struct Attempt {
    /// The value, or why there is none.
    pub outcome: Evaluated,
    /// The clock and the answers from outside.
    pub observed: Observed,
    printed: Vec<(Place, String)>,
}

impl Attempt {
    /// Takes this run as the evaluation's last, and hands over the lines that it printed.
    #[inline]
    pub fn finish(self, environment: &Environment) -> (Evaluated, Observed) {
        if let Some(printer) = &environment.printer {
            self.printed.iter().for_each(|(place, line)| printer(place, line));
        }
        (self.outcome, self.observed)
    }
}

impl Entry {
    /// Evaluates on this thread for as long as `scheduler` lets it. `input` may be `Value::Undefined`.
    /// A panic becomes an error.
    #[inline]
    pub fn attempt(
        &self,
        input: &Value,
        environment: &Arc<Environment>,
        observed: Observed,
        scheduler: Rc<dyn Scheduler>,
    ) -> Attempt {
        let context = Context::scheduled(self.linked.host.held_by_thread, environment.clone(), observed, scheduler);
        let (outcome, printed, observed) = vm::attempt(&self.linked, &self.goal, input, context);
        let outcome = match outcome {
            Ok(value) => Ok(value::defined(value)),
            Err(BuiltinError::Halt(error)) => Err(*error),
            Err(BuiltinError::Undefined(_)) => Ok(None),
        };
        Attempt { outcome, observed, printed }
    }

    /// Evaluates on this thread, up to the limits. To wait on the network it blocks, through
    /// [`Network::block_on`](crate::Network::block_on).
    pub fn evaluate_here(&self, input: &Value, environment: &Arc<Environment>, call: Call) -> Evaluated {
        self.evaluate_from(call.into(), input, environment, call.deadline)
    }

    /// As [`Entry::evaluate_here`], starting from what an earlier evaluation has `observed`.
    pub fn evaluate_from(
        &self,
        observed: Observed,
        input: &Value,
        environment: &Arc<Environment>,
        deadline: Option<Instant>,
    ) -> Evaluated {
        let scheduler = Rc::new(BlockingScheduler::new(environment, deadline).on(self.linked.host));
        let (outcome, _) = self.attempt(input, environment, observed, scheduler).finish(environment);
        outcome
    }
}
