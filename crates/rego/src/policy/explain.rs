//! Why a document has the value that it has, in the user's own source.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::builtins::context::{Call, Environment};
use crate::diagnostics::error::{EvalError, Place};
use crate::diagnostics::source::Span;
use crate::ir::table::RuleId;
use crate::policy::attempt::Evaluated;
use crate::policy::compile::Entry;
use crate::trace::{Bodies, Probing, Reached, Trace, Tried};
use crate::value::{self, Value};
use crate::vm::{Goal, Linked};

/// How much of a value or of an expression is shown, in characters.
const MAX_SHOWN: usize = 200;

/// An evaluation's result with its reasons. It displays as an indented tree.
#[derive(Debug, Clone, Serialize)]
pub struct Explanation {
    /// The same as an ordinary evaluation gives.
    #[serde(skip)]
    pub outcome: Evaluated,
    /// For an allow, the bodies that held. Otherwise those that failed as well.
    pub reasons: Vec<Reason>,
}

/// How one body of a rule fared.
#[derive(Debug, Clone, Serialize)]
pub struct Reason {
    /// Such as `data.authz.allow`.
    pub rule: String,
    /// Whether the body held.
    pub verdict: Verdict,
    /// Of the body or, if it failed, of the expression that did.
    #[serde(flatten)]
    pub place: Place,
    /// The expression that failed, or else the value given.
    pub text: String,
    /// The terms of the expression that failed, each with the values that it had. With none it was undefined.
    pub saw: Vec<Seen>,
    /// The error of a builtin in the expression that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The rules that led to this. Each is shown only where it is first met.
    pub because: Vec<Reason>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Held,
    Failed,
    Default,
}

#[derive(Debug, Clone, Serialize)]
pub struct Seen {
    pub term: String,
    pub values: Vec<String>,
}

impl Entry {
    /// Compiles the policy again, with probes, and evaluates that as [`Entry::evaluate_here`] does.
    pub fn explain(&self, input: &Value, environment: &Arc<Environment>, call: Call) -> Explanation {
        let traced = match self.traced(Probing::Values) {
            Ok(traced) => traced,
            Err(errors) => {
                return Explanation { outcome: Err(EvalError::Unsupported(errors.to_string())), reasons: Vec::new() };
            }
        };
        let outcome = match traced.evaluate_here(input, environment, call) {
            // The traced copy runs steps in the order written, and can meet a conflict that the served copy skips.
            Err(EvalError::Conflict { .. }) => self.evaluate_here(input, environment, call),
            outcome => outcome,
        };
        let linked = &*traced.linked;
        let is_query = matches!(*traced.goal, Goal::Unit(_));
        let value = outcome.as_ref().ok().and_then(Option::as_ref).unwrap_or(&Value::Undefined);
        // Of a query, the decision is the first expression's value in the first solution.
        let allowed = is_allow(if is_query { &value[0_usize][0_usize][0_usize] } else { value });
        let mut explainer = Explainer { linked, bodies: &linked.take_bodies(), allowed, explained: BTreeSet::new() };
        let reasons = match explainer.bodies.get(&None).and_then(|query| query.first()) {
            Some(query) => explainer.causes(&query.reached),
            None => traced.roots().into_iter().flat_map(|rule| explainer.rule(rule)).collect(),
        };
        Explanation { outcome, reasons }
    }
}

impl Linked {
    /// Reads the trace, if the program has probes.
    pub(super) fn read_trace<T: Default>(&self, read: impl FnOnce(&mut Trace) -> T) -> T {
        let trace = self.trace.as_ref().and_then(|trace| trace.lock().ok());
        trace.map(|mut trace| read(&mut trace)).unwrap_or_default()
    }

    /// How each body fared in the evaluation that has just ended.
    pub(super) fn take_bodies(&self) -> Bodies {
        self.read_trace(|trace| trace.finish(&self.program.tree))
    }

    /// Why the test with these bodies, which has just run, did not pass.
    pub(super) fn explain_test(&self, test: RuleId) -> Vec<Reason> {
        let bodies = self.take_bodies();
        let mut explainer = Explainer { linked: self, bodies: &bodies, allowed: false, explained: BTreeSet::new() };
        let reasons = bodies.get(&Some(test)).into_iter().flatten().filter_map(|body| match &body.missed {
            // The rules that it used have run again since, for other cases.
            Some(failed_case) => Some(explainer.failure(test, failed_case)),
            None => explainer.body(body),
        });
        reasons.collect()
    }
}

/// Whether a decision is `true`, or an object whose `allowed` is.
pub fn is_allow(decision: &Value) -> bool {
    *decision == Value::Bool(true) || decision["allowed"] == Value::Bool(true)
}

struct Explainer<'a> {
    linked: &'a Linked,
    bodies: &'a Bodies,
    allowed: bool,
    explained: BTreeSet<RuleId>,
}

impl<'a> Explainer<'a> {
    fn rule(&mut self, rule: RuleId) -> Vec<Reason> {
        if !self.explained.insert(rule) {
            return Vec::new();
        }
        let mut bodies: Vec<&Tried> = self.bodies.get(&Some(rule)).into_iter().flatten().collect();
        bodies.sort_by_key(|body| body.span);
        let mut reasons: Vec<Reason> = bodies.iter().filter_map(|body| self.body(body)).collect();
        let definitions = &self.linked.program.definitions[rule];
        let default = definitions.iter().find(|one| one.default).and_then(|default| default.branches.first());
        let was_needed =
            bodies.iter().all(|body| body.held.is_none()) && (!bodies.is_empty() || definitions.len() == 1);
        if let Some(default) = default.filter(|_| was_needed) {
            let text = default.value.constant().map(value::to_rego).unwrap_or_default();
            reasons.push(self.reason(rule, Verdict::Default, default.span, &text));
        }
        reasons
    }

    fn body(&mut self, body: &'a Tried) -> Option<Reason> {
        let rule = body.rule?;
        let reason = match (&body.held, body.reached.last()) {
            (Some(value), _) => self.reason(rule, Verdict::Held, body.span, &value::to_rego(value)),
            (None, Some(failed)) if !self.allowed => self.failure(rule, failed),
            (None, _) => return None,
        };
        Some(Reason { because: self.causes(&body.reached), ..reason })
    }

    fn failure(&self, rule: RuleId, failed: &Reached) -> Reason {
        let source = self.linked.files.text(failed.expression.span);
        // That the expression itself was false or undefined goes without saying.
        let says_more = |(term, values): &&(String, Vec<Value>)| term != source || values.is_empty();
        let seen = |(term, values): &(String, Vec<Value>)| Seen {
            term: shorten(term),
            values: values.iter().map(|value| shorten(&value::to_rego(value))).collect(),
        };
        let saw = failed.saw.iter().filter(says_more).map(seen).collect();
        let error = failed.error.as_ref().map(|(builtin, message)| shorten(&format!("{builtin}: {message}")));
        Reason { saw, error, ..self.reason(rule, Verdict::Failed, failed.expression.span, source) }
    }

    fn causes(&mut self, reached: &'a [Reached]) -> Vec<Reason> {
        let mut causes = Vec::new();
        for Reached { rules, calls, .. } in reached {
            for rule in rules {
                // A rule with no conditions, such as `admins := {"ann"}`, explains nothing.
                // What was looked up in it is shown.
                let is_table = |body: &Tried| body.reached.is_empty();
                if !self.bodies.get(&Some(*rule)).is_some_and(|bodies| bodies.iter().all(is_table)) {
                    causes.extend(self.rule(*rule));
                }
            }
            causes.extend(calls.iter().filter_map(|call| self.body(call)));
        }
        causes
    }

    fn reason(&self, rule: RuleId, verdict: Verdict, span: Span, text: &str) -> Reason {
        let rule = self.linked.program.tree.name(rule);
        let place = self.linked.files.place(span);
        Reason { rule, verdict, place, text: shorten(text), saw: Vec::new(), error: None, because: Vec::new() }
    }
}

/// On one line, and cut short if it is long.
fn shorten(text: &str) -> String {
    let line = text.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(MAX_SHOWN) {
        Some((end, _)) => format!("{}…", line.get(..end).unwrap_or_default()),
        None => line,
    }
}

impl Reason {
    fn write(&self, f: &mut fmt::Formatter<'_>, depth: usize) -> fmt::Result {
        let Self { rule, place, text, .. } = self;
        let indent = "    ".repeat(depth);
        match self.verdict {
            Verdict::Held => writeln!(f, "{indent}{place}: {rule} held, giving {text}"),
            Verdict::Failed => writeln!(f, "{indent}{place}: {rule} failed at: {text}"),
            Verdict::Default => writeln!(f, "{indent}{place}: {rule} took its default, {text}"),
        }?;
        for Seen { term, values } in &self.saw {
            let values = if values.is_empty() { "undefined".into() } else { values.join(", then ") };
            writeln!(f, "{indent}    {term} is {values}")?;
        }
        if let Some(error) = &self.error {
            writeln!(f, "{indent}    error in {error}")?;
        }
        self.because.iter().try_for_each(|reason| reason.write(f, depth + 1))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reasons.iter().try_for_each(|reason| reason.write(f, 0))?;
        match &self.outcome {
            Err(error) => writeln!(f, "the evaluation stopped: {error}"),
            Ok(_) if self.reasons.is_empty() => writeln!(f, "no rule was evaluated"),
            Ok(_) => Ok(()),
        }
    }
}
