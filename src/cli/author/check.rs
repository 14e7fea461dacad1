//! `regogate check`: does a policy load, and what is made of it?

use std::fmt::Write;
use std::process::ExitCode;

use clap::Args;
use regogate_rego::{DocumentPlan, RulePlan};

use super::loading::PolicyArgs;
use super::output::{ReportFormat, print, report_refusal};

/// How many of a rule's unindexed definitions are listed.
const MAX_LISTED: usize = 10;

#[derive(Args)]
pub struct CheckArgs {
    /// Show the engine, the input that is read, and which rules are indexed or computed at load
    #[arg(long)]
    plan: bool,
    /// The decision to plan for [default: istio/authz/allow or envoy/authz/allow, else every rule]
    #[arg(long, requires = "plan")]
    path: Option<String>,
    /// How errors are shown
    #[arg(long, short, value_enum, default_value = "pretty")]
    format: ReportFormat,
    #[command(flatten)]
    arguments: PolicyArgs,
}

impl CheckArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let policy = match self.arguments.compile() {
            Ok(policy) => policy,
            Err(error) => return report_refusal(&error, self.format == ReportFormat::Json).map(|()| ExitCode::FAILURE),
        };
        for warning in policy.warnings() {
            eprintln!("warning: {warning}");
        }
        if self.plan {
            let usual = ["istio/authz/allow", "envoy/authz/allow", ""].to_vec();
            let paths = self.path.as_deref().map_or(usual, |path| vec![path]).into_iter();
            let mut paths = paths.map(|path| path.split('/').filter(|key| !key.is_empty()).collect::<Vec<_>>());
            let path = paths
                .find(|path| policy.document(path).exists())
                .ok_or_else(|| anyhow::anyhow!("no rule is at that path"))?;
            let decision = [&["data"], path.as_slice()].concat().join(".");
            let description = describe(&decision, &policy.document(&path).plan())?;
            print(description.trim_end())?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn describe(decision: &str, plan: &DocumentPlan) -> Result<String, std::fmt::Error> {
    let mut text = format!("Decision: {decision}\nEngine:   regorus RVM, for every rule\n\nInput that is built:\n");
    if plan.input.is_empty() {
        writeln!(text, "  no value in full")?;
    }
    for (path, place) in &plan.input {
        let note = if path == "input" { ", which keeps any of it from being left out" } else { "" };
        writeln!(text, "  {path}  (read whole at {place}{note})")?;
    }
    writeln!(text, "\nRules:")?;
    plan.rules.iter().try_for_each(|rule| describe_rule(&mut text, rule))?;
    Ok(text)
}

fn describe_rule(text: &mut String, rule: &RulePlan) -> std::fmt::Result {
    writeln!(text, "  {}", rule.name)?;
    match &rule.varies {
        _ if rule.function => writeln!(text, "    runs at each call")?,
        Some((place, source)) => writeln!(text, "    runs for each request, because of {source} at {place}")?,
        None => return writeln!(text, "    computed once, at load"),
    }
    if !rule.indexed_by.is_empty() {
        let indexed = rule.definitions - rule.unindexed.len();
        writeln!(text, "    {indexed} of {} definitions indexed by {}", rule.definitions, rule.indexed_by.join(", "))?;
    }
    for (place, why) in rule.unindexed.iter().take(MAX_LISTED) {
        writeln!(text, "    not indexed at {place}: {why}")?;
    }
    match rule.unindexed.len().saturating_sub(MAX_LISTED) {
        0 => Ok(()),
        more => writeln!(text, "    and {more} more not indexed"),
    }
}
