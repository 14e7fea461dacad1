//! A compiled policy, and the documents in it that can be evaluated.

use std::sync::Arc;
use std::time::Duration;

use super::context::{Call, Environment};
use super::error::{Code, EvalError, LoadError, LoadErrors, Place};
use super::reads::Reads;
use super::value::Value;

/// One Rego file. `name` is what messages call it.
#[derive(Debug, Clone)]
pub struct Source {
    pub name: String,
    pub text: String,
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Turns off the rule index, precomputed rules and input pruning. Answers are the same.
    pub unplanned: bool,
}

/// Rego files and their data, compiled. Cheap to clone.
#[derive(Clone)]
pub struct Policy;

impl Policy {
    /// `data` is the base document: an object.
    pub fn compile(sources: &[Source], _data: Value, _options: &Options) -> Result<Self, LoadErrors> {
        let refuse = |source: &Source| LoadError {
            code: Code::Unsupported,
            message: "this build has no compiler".into(),
            place: Place { file: source.name.clone(), line: 1, column: 1 },
            excerpt: (String::new(), 0..0),
        };
        if sources.is_empty() { Ok(Self) } else { Err(LoadErrors(sources.iter().map(refuse).collect())) }
    }

    /// Plans the document at `path` under `data`, and computes the rules in it that read no input.
    pub fn entry(&self, _path: &[impl AsRef<str>]) -> Entry {
        Entry(Reads::All)
    }

    /// The document at `path` with nothing planned, for a path that is asked for once.
    pub fn document(&self, _path: &[impl AsRef<str>]) -> Entry {
        Entry(Reads::All)
    }

    /// Runs the `test_` rules whose full name (`data.a.test_b`) `wanted` accepts, in source order.
    pub fn test(&self, _environment: &Arc<Environment>, _wanted: impl Fn(&str) -> bool) -> Vec<TestResult> {
        Vec::new()
    }
}

/// One document of a policy, ready to evaluate. Cheap to clone.
#[derive(Clone)]
pub struct Entry(Reads);

impl Entry {
    /// Whether any rule or data could give this document a value.
    pub fn exists(&self) -> bool {
        false
    }

    pub fn reads(&self) -> &Reads {
        &self.0
    }

    /// Whether a rule under this document can read base data at or under `path`.
    pub fn reads_data(&self, _path: &[&str]) -> bool {
        true
    }

    /// `None` is undefined; `input` may be `Value::Undefined`. A quick evaluation runs in place. A slow one
    /// moves to another thread, and one that waits on the network holds none. A panic becomes an error.
    pub async fn evaluate(
        &self,
        input: &Value,
        environment: &Arc<Environment>,
        call: Call,
    ) -> Result<Option<Value>, EvalError> {
        self.evaluate_here(input, environment, call)
    }

    /// Evaluates on this thread, up to the limits. Anything that would wait on the network is an error.
    pub fn evaluate_here(
        &self,
        _input: &Value,
        _environment: &Arc<Environment>,
        _call: Call,
    ) -> Result<Option<Value>, EvalError> {
        Ok(None)
    }
}

#[derive(Debug, Clone)]
pub struct TestResult {
    /// Such as `data.authz.test_admin`.
    pub name: String,
    pub place: Place,
    pub outcome: TestOutcome,
    pub printed: Vec<String>,
    pub took: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TestOutcome {
    Passed,
    Failed,
    /// A `todo_test_` rule.
    Skipped,
    Error(EvalError),
}
