//! What evaluations reach: the source that tests cover, and the calls of builtins that give errors.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::builtins::context::{Call, Environment};
use crate::diagnostics::error::{LoadErrors, Place};
use crate::diagnostics::source::Span;
use crate::policy::attempt::Evaluated;
use crate::policy::compile::{Entry, Policy};
use crate::policy::testing::TestResult;
use crate::trace::{Probing, Trace};
use crate::value::Value;

/// The expressions and rule heads of each file, by the file's name and in source order.
pub type Coverage = BTreeMap<String, Vec<CoveredRange>>;

/// One expression, or the head of one rule.
#[derive(Debug, Clone)]
pub struct CoveredRange {
    /// Of its first character.
    pub start: Place,
    /// Just past its last character.
    pub end: Place,
    /// Whether a test evaluated the expression, or made the rule hold.
    pub is_covered: bool,
}

/// A call of a builtin that gave an error, which made its expression undefined.
#[derive(Debug, Clone)]
pub struct CallError {
    /// Of the call.
    pub place: Place,
    /// Such as `to_number`.
    pub builtin: &'static str,
    /// It may quote the arguments.
    pub message: String,
}

impl Policy {
    /// As [`Policy::test`], and also says which source the tests reached.
    pub fn cover_tests(
        &self,
        environment: &Arc<Environment>,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(Vec<TestResult>, Coverage), LoadErrors> {
        let traced = self.whole().traced(Probing::Reach)?;
        let results = traced.test(environment, Call::default(), wanted);
        let files = &traced.linked.files;
        let mut coverage: Coverage = files.sources().into_iter().map(|source| (source.name, Vec::new())).collect();
        for (span, is_covered) in traced.linked.read_trace(|trace| trace.visits()) {
            let start = files.place(span);
            let end = files.place(Span { start: span.end, ..span });
            coverage.entry(start.file.clone()).or_default().push(CoveredRange { start, end, is_covered });
        }
        Ok((results, coverage))
    }
}

impl Entry {
    /// As [`Entry::evaluate_here`], and also gives the first thousand errors of builtins, in the order met.
    pub fn evaluate_noting_errors(
        &self,
        input: &Value,
        environment: &Arc<Environment>,
    ) -> Result<(Evaluated, Vec<CallError>), LoadErrors> {
        let traced = self.traced(Probing::Reach)?;
        let outcome = traced.evaluate_here(input, environment, Call::default());
        let located = |(span, builtin, message)| CallError { place: traced.linked.files.place(span), builtin, message };
        Ok((outcome, traced.linked.read_trace(Trace::take_errors).into_iter().map(located).collect()))
    }
}
