//! The test gate: runs a policy's `test_` rules, and says which of those that fail may keep it from loading.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use regogate_rego::{Call, Environment, EvalError, EvalLimits, Policy, TestDependencies, TestOutcome, TestResult};
use regogate_rego_io::scheduler::thread_cpu_time;

use crate::config::test_gate::TestGate;
use crate::watch::Allowance;

const MAX_LISTED: usize = 10;
/// What is kept from requests while tests run.
const LIKELY_MEMORY: usize = 4 << 20;

/// The tests see no network and no environment, so they end the same wherever they run.
#[derive(Debug, Clone, Copy)]
pub struct Gate {
    /// For all tests together.
    pub time: Duration,
    /// For each test, if the process has that much left.
    pub memory: usize,
    /// The setting that turns the gate off, for the refusal to name.
    pub off_switch: Option<&'static str>,
}

impl Default for Gate {
    fn default() -> Self {
        Self { time: Duration::from_secs(30), memory: 256 << 20, off_switch: None }
    }
}

/// One test that did not pass.
#[derive(Debug, Clone)]
pub struct FailedTest {
    /// Such as `data.authz.test_admin`.
    pub name: String,
    /// The file that defines it.
    pub file: String,
    /// What it reads, which tells whose change may have broken it.
    pub dependencies: TestDependencies,
    /// Where it is, and what became of it.
    description: String,
}

/// It displays the first few, one to a line.
#[derive(Debug, Clone, Default, thiserror::Error)]
pub struct FailedTestsError {
    /// In the order in which they ran.
    pub tests: Vec<FailedTest>,
    off_switch: Option<&'static str>,
}

impl Gate {
    /// `None` if the gate is off.
    pub fn configured(settings: &TestGate) -> Option<Self> {
        let gate = Self { off_switch: Some("test_gate.enabled=false"), ..Self::default() };
        settings.enabled.then_some(Self { time: settings.time.unwrap_or(gate.time), ..gate })
    }

    /// The tests that fail.
    pub fn run(&self, policy: &Policy) -> Vec<FailedTest> {
        // Tables are built once for all tests, and serving needs them anyway, so they do not count as the tests' time.
        policy.prepare_tests();
        let mut allowance = Allowance::default();
        let memory = allowance.most_for(LIKELY_MEMORY).map_or(self.memory, |most| most.min(self.memory));
        let limits = EvalLimits { time: self.time, memory };
        let cpu_deadline = Some(thread_cpu_time().saturating_add(self.time));
        let environment = Arc::new(Environment { limits, cpu_deadline, ..Environment::default() });
        let mut failed = Vec::new();
        for result in policy.test(&environment, Call::default(), |_| true) {
            let Some(verdict) = self.verdict(&result) else { continue };
            let Some(dependencies) = result.dependencies else { continue };
            let description = format!("{}: {} {verdict}", result.place, result.name);
            failed.push(FailedTest { name: result.name, file: result.place.file, dependencies, description });
            if is_late(&result.outcome) {
                break;
            }
        }
        failed
    }

    /// Fails unless `tests` is empty.
    pub(super) fn refuse(&self, tests: Vec<FailedTest>) -> Result<(), FailedTestsError> {
        if tests.is_empty() { Ok(()) } else { Err(FailedTestsError { tests, off_switch: self.off_switch }) }
    }

    fn verdict(&self, result: &TestResult) -> Option<String> {
        let case = result.cases.iter().find(|(_, passed)| !passed);
        Some(match (&result.outcome, case) {
            (TestOutcome::Passed | TestOutcome::Skipped, _) => return None,
            (TestOutcome::Failed, None) => "failed".into(),
            (TestOutcome::Failed, Some((case, _))) => format!("failed in the case {case:.100?}"),
            (late, _) if is_late(late) => format!("did not end: all tests together may take {:?}", self.time),
            (TestOutcome::Error(error @ EvalError::Offline(_)), _) => format!("failed: {error}; mock it with `with`"),
            (TestOutcome::Error(error), _) => format!("failed: {error}"),
        })
    }
}

fn is_late(outcome: &TestOutcome) -> bool {
    matches!(outcome, TestOutcome::Error(EvalError::Deadline | EvalError::TimeLimit(_)))
}

impl From<Vec<FailedTest>> for FailedTestsError {
    fn from(tests: Vec<FailedTest>) -> Self {
        Self { tests, off_switch: None }
    }
}

impl FailedTestsError {
    /// At most ten.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.tests.iter().take(MAX_LISTED).map(|test| test.name.as_str())
    }
}

impl fmt::Display for FailedTestsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<String> = self.tests.iter().take(MAX_LISTED).map(|test| test.description.clone()).collect();
        let unlisted = self.tests.len().saturating_sub(MAX_LISTED);
        lines.extend((unlisted > 0).then(|| format!("and {unlisted} more tests failed")));
        lines.extend(self.off_switch.map(|setting| format!("to load a policy whose tests fail, set {setting}")));
        f.write_str(&lines.join("\n"))
    }
}
