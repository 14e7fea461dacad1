//! The test gate: a policy that fails its own `test_` rules is not loaded.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::test_gate::TestGate;
use crate::rego::{Call, Environment, EvalError, Limits, Policy, TestOutcome, TestResult};

const MAX_LISTED: usize = 10;

/// The tests see no network and no environment, so they end the same wherever they run.
#[derive(Debug, Clone, Copy)]
pub struct Gate {
    /// For all tests together.
    pub time: Duration,
    /// For each test.
    pub memory: usize,
    /// The setting that turns the gate off, for the refusal to name.
    pub off_switch: Option<&'static str>,
}

impl Default for Gate {
    fn default() -> Self {
        Self { time: Duration::from_secs(30), memory: 256 << 20, off_switch: None }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub struct FailedTests {
    /// The first few, each by its name and a line that says where it is and what became of it.
    listed: Vec<(String, String)>,
    unlisted: usize,
    off_switch: Option<&'static str>,
}

impl Gate {
    /// `None` if the gate is off.
    pub fn configured(settings: &TestGate) -> Option<Self> {
        let gate = Self { off_switch: Some("test_gate.enabled=false"), ..Self::default() };
        settings.enabled.then_some(Self { time: settings.time.unwrap_or(gate.time), ..gate })
    }

    pub fn check(&self, policy: &Policy) -> Result<(), FailedTests> {
        let limits = Limits { time: self.time, memory: self.memory };
        let environment = Arc::new(Environment { limits, ..Environment::default() });
        let results =
            policy.test(&environment, Call { deadline: Some(Instant::now() + self.time), now_ns: None }, |_| true);
        let mut failed = Vec::new();
        for result in results {
            let Some(verdict) = self.verdict(&result) else { continue };
            failed.push((result.name.clone(), format!("{}: {} {verdict}", result.place, result.name)));
            if is_late(&result.outcome) {
                break;
            }
        }
        let unlisted = failed.len().saturating_sub(MAX_LISTED);
        failed.truncate(MAX_LISTED);
        if failed.is_empty() {
            Ok(())
        } else {
            Err(FailedTests { listed: failed, unlisted, off_switch: self.off_switch })
        }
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

impl FailedTests {
    /// At most ten.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.listed.iter().map(|(name, _)| name.as_str())
    }
}

impl fmt::Display for FailedTests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<String> = self.listed.iter().map(|(_, line)| line.clone()).collect();
        lines.extend((self.unlisted > 0).then(|| format!("and {} more tests failed", self.unlisted)));
        lines.extend(self.off_switch.map(|setting| format!("to load a policy whose tests fail, set {setting}")));
        f.write_str(&lines.join("\n"))
    }
}
