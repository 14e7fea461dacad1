//! `regogate test`: a policy's `test_` rules, with the report and exit codes of `opa test`.

mod coverage;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use coverage::CoverageReport;
use data_encoding::BASE64;
use regex::Regex;
use regogate_rego::{Call, Environment, Policy, TestOutcome, TestResult};
use regogate_runtime::policy::Baseline;
use serde_json::json;

use super::loading::{PolicyArgs, duration, online};
use super::output::{ReportFormat, describe, location, print, print_json, report_refusal};

/// OPA's exit code for tests that ran and did not all pass. 1 is for a policy that does not load.
const FAILED: u8 = 2;

#[derive(Args)]
pub struct TestArgs {
    /// List the tests that pass too
    #[arg(long, short)]
    verbose: bool,
    /// Run only the tests whose full name matches
    #[arg(long, short, value_name = "REGEX")]
    run: Option<Regex>,
    #[arg(long, short, value_enum, default_value = "pretty")]
    format: ReportFormat,
    /// Exit 0 although there are todo_test_ rules
    #[arg(long, short = 'z')]
    exit_zero_on_skipped: bool,
    /// Exit 1 if there is no test to run
    #[arg(long)]
    fail_on_empty: bool,
    /// How long each test may compute
    #[arg(long, default_value = "5s", value_parser = duration)]
    timeout: Duration,
    /// Print which lines the tests reach, as JSON
    #[arg(long, short)]
    coverage: bool,
    /// As --coverage, and exit 2 if less than this share of the lines is reached
    #[arg(long, default_value_t = 0.0, value_name = "PERCENT", allow_negative_numbers = true)]
    threshold: f64,
    /// Accepted for OPA's sake: a failure always shows its values
    #[arg(long, hide = true)]
    var_values: bool,
    /// Accepted for OPA's sake: tests run one at a time
    #[arg(long, short, hide = true)]
    parallel: Option<usize>,
    #[command(flatten)]
    arguments: PolicyArgs,
}

fn verdict(outcome: &TestOutcome) -> &'static str {
    match outcome {
        TestOutcome::Passed => "PASS",
        TestOutcome::Failed => "FAIL",
        TestOutcome::Skipped => "SKIPPED",
        TestOutcome::Error(_) => "ERROR",
    }
}

fn case_verdict(passed: bool) -> &'static str {
    verdict(if passed { &TestOutcome::Passed } else { &TestOutcome::Failed })
}

impl TestArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        if !(0.0..=100.0).contains(&self.threshold) {
            eprintln!("Code coverage threshold must be between 0 and 100");
            return Ok(ExitCode::FAILURE);
        }
        let policy = match self.arguments.compile() {
            Ok(policy) => policy,
            Err(error) => return report_refusal(&error, false).map(|()| ExitCode::FAILURE),
        };
        if self.coverage || self.threshold > 0.0 {
            return online(self.timeout, |environment| self.cover(&policy, environment))?;
        }
        let results = online(self.timeout, |environment| {
            let mut results = policy.test(environment, Call::default(), |name| self.wants(name));
            if self.format == ReportFormat::Pretty {
                add_reasons(&mut results, &policy, environment);
            }
            results
        })?;
        match self.format {
            ReportFormat::Json => print_json(&results.iter().map(as_json).collect::<Vec<_>>())?,
            ReportFormat::Pretty if results.is_empty() => eprintln!("no tests were run"),
            ReportFormat::Pretty => print(&self.report(&results).join("\n"))?,
        }
        Ok(self.exit_code(&results))
    }

    fn wants(&self, name: &str) -> bool {
        let is_borrowed = self.arguments.borrows_baseline() && name.split(['.', '[']).nth(1) == Some(Baseline::ROOT);
        !is_borrowed && self.run.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }

    /// As in OPA, tests that fail are shown in place of the coverage, and exit 1.
    fn cover(&self, policy: &Policy, environment: &Arc<Environment>) -> anyhow::Result<ExitCode> {
        let (mut results, mut coverage) = policy.cover_tests(environment, |name| self.wants(name))?;
        coverage.retain(|file, _| self.arguments.is_own_file(file));
        if results.iter().any(|result| matches!(result.outcome, TestOutcome::Failed | TestOutcome::Error(_))) {
            add_reasons(&mut results, policy, environment);
            return print(&self.report(&results).join("\n")).map(|()| ExitCode::FAILURE);
        }
        let report = CoverageReport::new(coverage);
        if report.coverage.0 < self.threshold {
            eprintln!("Code coverage threshold not met: got {:.2} instead of {:.2}", report.coverage.0, self.threshold);
            if self.verbose {
                eprintln!("Lines not covered:");
                report.gaps().iter().for_each(|gap| eprintln!("\t{gap}"));
            }
            return Ok(FAILED.into());
        }
        print_json(&report)?;
        Ok(self.exit_code(&results))
    }

    fn exit_code(&self, results: &[TestResult]) -> ExitCode {
        let fails = |result: &TestResult| match result.outcome {
            TestOutcome::Passed => false,
            TestOutcome::Skipped => !self.exit_zero_on_skipped,
            _ => true,
        };
        if results.iter().any(fails) {
            return FAILED.into();
        }
        if results.is_empty() && self.fail_on_empty { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    fn report(&self, results: &[TestResult]) -> Vec<String> {
        let mut lines = Vec::new();
        for result in results.iter().filter(|result| self.verbose || result.outcome != TestOutcome::Passed) {
            let took =
                if result.outcome == TestOutcome::Skipped { String::new() } else { format!(" ({:.1?})", result.took) };
            lines
                .extend([format!("{}:", result.place), format!("{}: {}{took}", result.name, verdict(&result.outcome))]);
            if let TestOutcome::Error(error) = &result.outcome {
                lines.push(format!("  {error}"));
            }
            let cases = result.cases.iter().filter(|(_, passed)| self.verbose || !passed);
            lines.extend(cases.map(|(name, passed)| format!("  {name}: {}", case_verdict(*passed))));
            let reasons: String = result.reasons.iter().map(ToString::to_string).collect();
            lines.extend(reasons.lines().map(|line| format!("  {line}")));
            lines.extend(result.printed.iter().map(|line| format!("  {line}")));
        }
        lines.extend((!lines.is_empty()).then(|| "-".repeat(80)));
        // A test with cases counts as that many tests.
        let verdicts = results.iter().flat_map(|result| {
            let cases = result.cases.iter().map(|(_, passed)| case_verdict(*passed));
            cases.chain(result.cases.is_empty().then(|| verdict(&result.outcome)))
        });
        let verdicts: Vec<&str> = verdicts.collect();
        for name in ["PASS", "FAIL", "SKIPPED", "ERROR"] {
            let count = verdicts.iter().filter(|verdict| **verdict == name).count();
            lines.extend((count > 0).then(|| format!("{name}: {count}/{}", verdicts.len())));
        }
        lines
    }
}

/// Runs the failed tests again, with probes. The first run's verdict stands, whatever the second finds.
fn add_reasons(results: &mut [TestResult], policy: &Policy, environment: &Arc<Environment>) {
    let failed = results.iter().filter(|result| result.outcome == TestOutcome::Failed);
    let failed: BTreeSet<String> = failed.map(|result| result.name.clone()).collect();
    if failed.is_empty() {
        return;
    }
    let explained = policy.explain_tests(environment, |name| failed.contains(name)).unwrap_or_default();
    // Both runs are in source order.
    for (result, again) in results.iter_mut().filter(|result| failed.contains(&result.name)).zip(explained) {
        result.reasons = again.reasons;
    }
}

fn as_json(result: &TestResult) -> serde_json::Value {
    let (package, name) = result.name.rsplit_once('.').unwrap_or_default();
    let outcome = match &result.outcome {
        TestOutcome::Passed => None,
        TestOutcome::Failed => Some(("fail", true.into())),
        TestOutcome::Skipped => Some(("skip", true.into())),
        TestOutcome::Error(error) => Some(("error", describe(error))),
    };
    let duration = json!(result.took.as_nanos() as u64);
    let always = [
        ("location", location(&result.place)),
        ("package", package.into()),
        ("name", name.into()),
        ("duration", duration),
    ];
    let case = |(name, passed): &(String, bool)| {
        (name.clone(), if *passed { json!({"name": name}) } else { json!({"name": name, "fail": true}) })
    };
    let cases = (!result.cases.is_empty()).then(|| ("sub_results", result.cases.iter().map(case).collect()));
    let printed: String = result.printed.iter().flat_map(|line| [line, "\n"]).collect();
    let output = (!printed.is_empty()).then(|| ("output", BASE64.encode(printed.as_bytes()).into()));
    always.into_iter().chain(outcome).chain(cases).chain(output).collect()
}
