//! `regogate check`: does a policy load, what mistakes does it have, and what is made of it?

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;
use regogate_rego::lint::{Linter, check_strictly};
use regogate_rego::{DocumentPlan, LoadWarning, Place, Policy, RulePlan};
use regogate_runtime::config::{Config, ConfigSource};

use super::loading::PolicyArgs;
use super::output::{ReportFormat, print, report_refusal, report_strict_failure};
use crate::authz::mistakes::{BundleRoots, envoy_contract, usual_decision};

/// How many of a rule's unindexed definitions are listed.
const MAX_LISTED: usize = 10;

#[derive(Args)]
pub struct CheckArgs {
    /// Exit 1 on a mistake that is warned of, and on what `opa check --strict` refuses
    #[arg(long, short = 'S')]
    strict: bool,
    /// Show the engine, the input that is read, and which rules are indexed or computed at load
    #[arg(long)]
    plan: bool,
    /// The decision that Envoy asks for [default: istio/authz/allow or envoy/authz/allow]
    #[arg(long)]
    path: Option<String>,
    /// The sidecar's configuration, which names the decision and the bundles that supply data
    #[arg(long, short, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// How errors are shown
    #[arg(long, short, value_enum, default_value = "pretty")]
    format: ReportFormat,
    #[command(flatten)]
    arguments: PolicyArgs,
}

fn keys(path: &str) -> Vec<String> {
    path.split('/').filter(|key| !key.is_empty()).map(String::from).collect()
}

impl CheckArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let as_json = self.format == ReportFormat::Json;
        let load = |file: &PathBuf| ConfigSource { file: Some(file.clone()), ..ConfigSource::default() }.load();
        let config = self.config_file.as_ref().map(load).transpose()?;
        let policy = match self.arguments.compile() {
            Ok(policy) => policy,
            Err(error) => return report_refusal(&error, as_json).map(|()| ExitCode::FAILURE),
        };
        let decision = self.decision(&policy, config.as_ref())?;
        let is_own = |place: &Place| self.arguments.is_own_file(&place.file);
        let mut mistakes = self.mistakes(&policy, decision.as_deref(), config.as_ref());
        mistakes.retain(|mistake| is_own(&mistake.place));
        for warning in policy.warnings().iter().filter(|warning| is_own(&warning.place)).chain(&mistakes) {
            eprintln!("warning: {warning}");
        }
        if self.strict {
            let mut refused = check_strictly(&policy).err();
            refused.iter_mut().for_each(|errors| errors.0.retain(|error| is_own(&error.place)));
            let refused = refused.filter(|errors| !errors.0.is_empty());
            if refused.is_some() || !mistakes.is_empty() {
                return report_strict_failure(refused.as_ref(), &mistakes, as_json).map(|()| ExitCode::FAILURE);
            }
        }
        if self.plan {
            let path = decision.unwrap_or_default();
            let name = [&["data".to_owned()], path.as_slice()].concat().join(".");
            print(describe(&name, &policy.document(&path).plan())?.trim_end())?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn decision(&self, policy: &Policy, config: Option<&Config>) -> anyhow::Result<Option<Vec<String>>> {
        if let Some(path) = self.path.as_deref().map(keys) {
            ensure!(policy.document(&path).exists(), "no rule is at that path");
            return Ok(Some(path));
        }
        let configured = config.map(|config| config.deciding.path.clone());
        Ok(configured.filter(|path| policy.document(path).exists()).or_else(|| usual_decision(policy)))
    }

    fn mistakes(&self, policy: &Policy, decision: Option<&[String]>, config: Option<&Config>) -> Vec<LoadWarning> {
        // What a configured bundle owns is known only once it has loaded.
        let has_bundles = config.is_some_and(|config| config.expects_remote_policy());
        // A bundle that is checked leaves what is outside its roots to other bundles.
        let roots = BundleRoots::of(policy, |_| true);
        let may_be_supplied = |path: &[&str]| has_bundles || self.arguments.are_bundles() && !roots.hold(path);
        Linter::new(envoy_contract(), decision).warnings(policy, &may_be_supplied)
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
