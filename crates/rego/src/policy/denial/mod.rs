//! Why a request was denied, in words that are fit for a log: the policy's own source, and no value.

mod bodies;
mod causes;
mod message;

use std::rc::Rc;
use std::sync::Arc;

pub use message::MessagePart;

use crate::builtins::context::{Answer, Environment, EvalLimits, Observed, PendingAnswer, Scheduler};
use crate::diagnostics::error::{EvalError, LoadErrors, Place};
use crate::policy::attempt::Evaluated;
use crate::policy::compile::Entry;
use crate::trace::Probing;
use crate::value::Value;

/// The error of a call to the outside that the first evaluation did not make.
const NOT_ASKED: &str = "the request was decided without this call";

/// One body of a rule that has a part in a denial.
#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    /// Without its package.
    pub rule: String,
    /// Of the body or, if it failed, of the expression that did.
    pub place: Place,
    /// How the body fared.
    pub finding: Finding,
    /// The earlier expressions of the body that gave values to the one that failed.
    pub fed_by: String,
    /// What led to that.
    pub because: Vec<Cause>,
}

/// How a body fared.
#[derive(Debug, Clone, PartialEq)]
pub enum Finding {
    /// It got no further than an expression.
    Failed {
        /// As it is written.
        expression: String,
        /// A builtin in it that gave an error.
        builtin: Option<&'static str>,
    },
    /// It held, and that stood in the request's way.
    Held,
    /// It gave a denial, or a message for one. With no parts, it has no message that may be shown.
    Denied(Vec<MessagePart>),
}

/// A copy of a decision that can say why it denied.
pub struct DenialExplainer {
    traced: Entry,
}

impl Entry {
    /// Compiles the policy again, with probes.
    pub fn denial_explainer(&self) -> Result<DenialExplainer, LoadErrors> {
        Ok(DenialExplainer { traced: self.traced(Probing::Progress)? })
    }

    /// The size of the policy's Rego files.
    pub fn source_bytes(&self) -> usize {
        self.linked.files.texts().map(|(_, text)| text.len()).sum()
    }
}

impl DenialExplainer {
    /// Evaluates again with the clock and the answers that the first evaluation `observed`, and waits for no others.
    /// It stops once `is_out_of_time` says so. Of the values in a message, only those among `shown` are given.
    pub fn explain(
        &mut self,
        input: &Value,
        environment: &Arc<Environment>,
        observed: Observed,
        shown: &[&str],
        is_out_of_time: impl Fn() -> bool + 'static,
    ) -> (Evaluated, Vec<Cause>) {
        let scheduler = Rc::new(Rerun { limits: environment.limits, is_out_of_time });
        let outcome = self.traced.attempt(input, environment, observed, scheduler).outcome;
        let bodies = self.traced.linked.take_bodies();
        let causes = if outcome.is_ok() { causes::find(&self.traced, &bodies, shown) } else { Vec::new() };
        (outcome, causes)
    }
}

struct Rerun<F> {
    limits: EvalLimits,
    is_out_of_time: F,
}

impl<F: Fn() -> bool> Scheduler for Rerun<F> {
    fn poll(&self) -> Result<(), EvalError> {
        if (self.is_out_of_time)() { Err(EvalError::Deadline) } else { Ok(()) }
    }

    fn grant(&self, bytes: usize) -> Result<usize, EvalError> {
        Some(self.limits.memory).filter(|limit| bytes <= *limit).ok_or(EvalError::MemoryLimit(self.limits.memory))
    }

    /// The copy runs bodies that the rule index passed over. A call in one is dropped before it has begun.
    fn wait(&self, _: &Value, _: PendingAnswer) -> Result<Answer, EvalError> {
        Ok(Err(NOT_ASKED.into()))
    }
}
