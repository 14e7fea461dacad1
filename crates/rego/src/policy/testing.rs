//! A policy's own tests: rules whose names start with `test_`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::builtins::context::{Call, Environment};
use crate::diagnostics::error::{EvalError, LoadErrors, Place};
use crate::ir::table::{RuleId, UnitId};
use crate::ir::tree::{RuleKind, show_path};
use crate::policy::compile::{Entry, Policy};
use crate::policy::explain::Reason;
use crate::trace::Probing;
use crate::value::{self, Value, as_str};
use crate::vm::{Bodies, Goal};

/// How one test went.
#[derive(Debug, Clone)]
pub struct TestResult {
    /// Such as `data.authz.test_admin`. A second test of the same name ends in `#01`.
    pub name: String,
    /// Where it is defined.
    pub place: Place,
    /// Whether it passed.
    pub outcome: TestOutcome,
    /// Of a test such as `test_a[name]`: each case, and whether it passed.
    pub cases: Vec<(String, bool)>,
    /// The lines that it printed.
    pub printed: Vec<String>,
    /// How long it ran.
    pub took: Duration,
    /// Of a test that failed.
    pub dependencies: Option<TestDependencies>,
    /// Where it failed, and with which values. Only [`Policy::explain_tests`] finds that out.
    pub reasons: Vec<Reason>,
}

/// What a test's outcome can depend on.
#[derive(Debug, Clone)]
pub struct TestDependencies {
    /// Whether any rule that it can reach reads base data.
    pub reads_data: bool,
    /// The files of all the rules that it can reach, its own among them.
    pub files: BTreeSet<String>,
}

/// Whether a test passed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TestOutcome {
    /// It is true, in every case that it has.
    Passed,
    /// It is undefined, or something other than true.
    Failed,
    /// A `todo_test_` rule.
    Skipped,
    /// Its evaluation stopped.
    Error(EvalError),
}

impl Policy {
    /// Runs the tests whose full name `wanted` accepts, in source order. Each definition is a test of its own.
    /// `call` holds for all of them, so its deadline bounds the whole run.
    pub fn test(&self, environment: &Arc<Environment>, call: Call, wanted: impl Fn(&str) -> bool) -> Vec<TestResult> {
        self.prepare_tests();
        self.whole().test(environment, call, wanted)
    }

    /// As [`Policy::test`], in a copy of the policy that has probes, so that each failure has its reasons.
    pub fn explain_tests(
        &self,
        environment: &Arc<Environment>,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<TestResult>, LoadErrors> {
        Ok(self.whole().traced(Probing::Values)?.test(environment, Call::default(), wanted))
    }

    /// All of `data`.
    pub(super) fn whole(&self) -> Entry {
        self.goal(Goal::Document(Vec::new()))
    }
}

impl Entry {
    /// Runs the tests of the policy that this document is part of.
    pub(super) fn test(
        &self,
        environment: &Arc<Environment>,
        call: Call,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<TestResult> {
        let mut tests = Vec::new();
        for (rule, head) in self.linked.program.tree.rules.iter() {
            let named = |prefix| head.is_named(prefix);
            let is_test = named("test_") || named("todo_test_");
            if !is_test || matches!(head.kind, RuleKind::Function(_)) {
                continue;
            }
            let span = |definition: &Bodies| definition.units.first().map_or(head.span, |unit| self.linked.span(*unit));
            let written: BTreeMap<_, _> =
                self.linked.rules[rule].definitions.iter().map(|one| (span(one), one)).collect();
            for (repeat, (span, definition)) in written.into_iter().enumerate() {
                let suffix = if repeat == 0 { String::new() } else { format!("#{repeat:02}") };
                tests.push((
                    span,
                    format!("{}{suffix}", show_path("data", &head.path)),
                    rule,
                    definition,
                    !named("test_"),
                ));
            }
        }
        tests.sort_by_key(|(span, ..)| *span);
        let run = |(span, name, rule, definition, skipped): (_, _, _, _, bool)| {
            let started = Instant::now();
            let printed = Arc::new(Mutex::new(Vec::new()));
            let lines = printed.clone();
            let keep = move |_: &Place, line: &str| {
                if let Ok(mut lines) = lines.lock() {
                    lines.push(line.to_owned());
                }
            };
            let environment =
                Arc::new(Environment { printer: Some(Arc::new(keep)), ..Environment::clone(environment) });
            let (outcome, cases) = match (!skipped).then(|| self.run_test(definition, &environment, call)) {
                None => (TestOutcome::Skipped, Vec::new()),
                Some(Ok((true, cases))) => (TestOutcome::Passed, cases),
                Some(Ok((false, cases))) => (TestOutcome::Failed, cases),
                Some(Err(error)) => (TestOutcome::Error(error), Vec::new()),
            };
            let printed = printed.lock().map(|lines| lines.clone()).unwrap_or_default();
            let took = started.elapsed();
            let has_failed = matches!(outcome, TestOutcome::Failed | TestOutcome::Error(_));
            let dependencies = has_failed.then(|| self.dependencies(rule));
            let mut reasons = self.linked.explain_test(rule);
            reasons.retain(|_| outcome == TestOutcome::Failed);
            let place = self.linked.files.place(span);
            TestResult { name, place, outcome, cases, printed, took, dependencies, reasons }
        };
        tests.into_iter().filter(|(_, name, ..)| wanted(name)).map(run).collect()
    }

    fn dependencies(&self, test: RuleId) -> TestDependencies {
        let program = &self.linked.program;
        let rules = program.graph.closure(vec![test]);
        let bodies = rules.iter().flat_map(|rule| program.bodies(*rule));
        TestDependencies {
            reads_data: rules.iter().any(|rule| !program.data_reads(*rule).is_empty()),
            files: bodies.map(|body| self.linked.files.name(body.span).into()).collect(),
        }
    }

    fn run_test(
        &self,
        test: &Bodies,
        environment: &Arc<Environment>,
        call: Call,
    ) -> Result<(bool, Vec<(String, bool)>), EvalError> {
        let values = |unit: &UnitId, environment| {
            let mut body = self.clone();
            body.goal = Arc::new(Goal::Unit(*unit));
            let value = body.evaluate_here(&Value::Undefined, environment, call)?;
            Ok::<_, EvalError>(self.linked.solutions(*unit, value))
        };
        let truth = Value::Bool(true);
        let Some(cases) = &test.cases else {
            for unit in &test.units {
                let values = values(unit, environment)?;
                if !values.is_empty() {
                    return Ok((!test.contains && values.iter().all(|value| *value == truth), Vec::new()));
                }
            }
            return Ok((false, Vec::new()));
        };
        let quiet = Arc::new(Environment { printer: None, ..Environment::clone(environment) });
        let mut solutions = values(cases, &quiet)?;
        for unit in &test.units {
            solutions.extend(values(unit, environment)?);
        }
        let passed: BTreeMap<String, bool> = solutions
            .iter()
            .map(|solution| {
                let mut parts: Vec<&Value> = value::items(solution).map(|(_, part)| part).collect();
                let passed = parts.pop() == Some(&truth);
                let names: Vec<String> =
                    parts.into_iter().map(|key| as_str(key).map_or_else(|| value::to_rego(key), Into::into)).collect();
                (names.join("/"), passed)
            })
            .collect();
        Ok((passed.values().all(|passed| *passed), passed.into_iter().collect()))
    }
}
