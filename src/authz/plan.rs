//! What is worked out once for each policy and configuration, so that a Check need not.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwap;
use prost_reflect::DescriptorPool;
use regogate_rego::lint::Linter;
use regogate_rego::{DenialExplainer, Entry, Policy};
use regogate_runtime::audit::LogRules;
use regogate_runtime::config::{Config, ConfigSource, DecisionLogs, DecisionSettings};
use regogate_runtime::policy;
use regogate_runtime::watch::{LoadedFile, ReadError};
use tokio::sync::watch;

use super::Platform;
use super::input::{self, InputBuilder};
use super::mistakes::MistakeLog;

pub struct CheckPlan {
    pub settings: DecisionSettings,
    pub entry: Entry,
    pub input: InputBuilder,
    pub logs_decisions: bool,
    pub log_rules: LogRules,
    /// Compiled off the request path when the first denial needs it, and freed with the policy.
    pub explainer: Mutex<Option<DenialExplainer>>,
    /// The policy is an empty one, which stands in until every bundle has loaded.
    pub is_waiting: bool,
    pub platform: Arc<Platform>,
    /// Of the configuration file that is in force. An edit that changes no setting changes it with no new plan.
    pub config_digest: Arc<ArcSwap<String>>,
}

impl CheckPlan {
    /// The same decision of another policy.
    pub fn for_policy(&self, policy: &Policy) -> anyhow::Result<Self> {
        let entry = find_decision(policy, &self.settings)?;
        let input = InputBuilder::for_entry(&entry, self.input.options().clone());
        Ok(Self {
            settings: self.settings.clone(),
            entry,
            input,
            logs_decisions: self.logs_decisions,
            log_rules: self.log_rules.clone(),
            explainer: Mutex::default(),
            is_waiting: false,
            platform: self.platform.clone(),
            config_digest: self.config_digest.clone(),
        })
    }
}

/// Plans each policy for Checks, and follows the configuration file.
pub struct CheckPlanner {
    origin: ConfigSource,
    started_with: Config,
    /// The latest that were read.
    settings: DecisionSettings,
    /// Those of the latest plan.
    in_force: Option<DecisionSettings>,
    decision_logs: watch::Sender<DecisionLogs>,
    descriptors: Option<DescriptorPool>,
    mistakes: MistakeLog,
    last_read: Option<Result<Vec<LoadedFile>, ReadError>>,
    platform: Arc<Platform>,
    config_digest: Arc<ArcSwap<String>>,
    /// The decision may be written later, so a policy without it is not refused.
    expects_writes: bool,
    /// Of the file that `settings` are from, until a plan has them.
    next_config_digest: Option<String>,
}

impl CheckPlanner {
    /// `config` is what `origin` held at the start.
    pub fn new(origin: ConfigSource, config: Config) -> anyhow::Result<Self> {
        let descriptors = config.serving.proto_descriptor.as_deref().map(read_descriptors).transpose()?;
        Ok(Self {
            origin,
            settings: config.deciding.clone(),
            in_force: None,
            decision_logs: watch::Sender::new(config.decision_logs.clone()),
            mistakes: MistakeLog::new(&config.deciding.path),
            started_with: config,
            descriptors,
            last_read: None,
            platform: Arc::default(),
            config_digest: Arc::default(),
            expects_writes: false,
            next_config_digest: None,
        })
    }

    /// Its plans are subject to this baseline and mode.
    pub(crate) fn under(self, platform: Arc<Platform>) -> Self {
        Self { platform, ..self }
    }

    /// With writes, a policy that lacks the decision loads, and denies every Check.
    pub(crate) fn expecting_writes(self, expects_writes: bool) -> Self {
        Self { expects_writes, ..self }
    }

    /// The settings of the decision log, now and as the file changes.
    pub fn decision_logs(&self) -> watch::Receiver<DecisionLogs> {
        self.decision_logs.subscribe()
    }

    /// True if the decision log's settings have changed.
    fn follow_decision_logs(&self, config: &Config) -> bool {
        if *self.decision_logs.borrow() == config.decision_logs {
            return false;
        }
        // Events would otherwise be written with what the file now asks to leave out.
        if config.decision_logs.has_sink() && config.redaction != self.started_with.redaction {
            tracing::warn!(
                "The changed decision_logs are not in force, since redaction has changed and needs a restart."
            );
            return false;
        }
        self.decision_logs.send_replace(config.decision_logs.clone());
        true
    }

    fn assemble(&self, policy: &Policy, settings: DecisionSettings, entry: Entry) -> CheckPlan {
        let options = input::InputOptions {
            skip_body_parse: settings.skip_body_parse,
            allow_dot_segments: settings.allow_dot_segments,
            envoy_sends_bodies: settings.envoy_sends_bodies,
            descriptors: self.descriptors.clone(),
        };
        let decision_logs = self.decision_logs.borrow().clone();
        CheckPlan {
            input: InputBuilder::for_entry(&entry, options),
            entry,
            settings,
            logs_decisions: decision_logs.has_sink(),
            log_rules: LogRules::of(policy, &decision_logs),
            explainer: Mutex::default(),
            is_waiting: false,
            platform: self.platform.clone(),
            config_digest: self.config_digest.clone(),
        }
    }
}

fn read_descriptors(path: &Path) -> anyhow::Result<DescriptorPool> {
    let bytes = std::fs::read(path).with_context(|| format!("proto-descriptor {}", path.display()))?;
    DescriptorPool::decode(bytes.as_slice()).with_context(|| {
        format!("proto-descriptor {} is not the output of `protoc --include_imports -o`", path.display())
    })
}

fn find_decision(policy: &Policy, settings: &DecisionSettings) -> anyhow::Result<Entry> {
    let entry = policy.prepare(&settings.path)?;
    ensure!(
        entry.exists(),
        "the decision path {:?} names no rule in the loaded files, so every request would be denied: \
         define data.{} or set plugins.envoy_ext_authz_grpc.path",
        settings.path.join("/"),
        settings.path.join("."),
    );
    Ok(entry)
}

/// Empty if there is no file.
fn digest_of(files: &Result<Vec<LoadedFile>, ReadError>) -> String {
    let Ok([file]) = files.as_deref() else { return String::new() };
    policy::Files::digest([("config.yaml", file.bytes.as_slice())])
}

fn report(error: anyhow::Error) {
    tracing::error!(err = %error, "The new configuration did not load; the last good one keeps serving.");
}

impl policy::Planner for CheckPlanner {
    type Plan = CheckPlan;

    fn plan(&mut self, policy: &Policy) -> anyhow::Result<CheckPlan> {
        let (settings, entry) = match (find_decision(policy, &self.settings), &self.in_force) {
            (Ok(entry), _) => (self.settings.clone(), entry),
            // A mistyped path must not also hold back every later edit to the policy.
            (Err(error), Some(last_good)) if let Ok(entry) = find_decision(policy, last_good) => {
                report(error);
                (last_good.clone(), entry)
            }
            _ if self.expects_writes && !policy.document(&self.settings.path).exists() => {
                return self.plan_waiting(policy);
            }
            (Err(error), _) => return Err(error),
        };
        self.in_force = Some(settings.clone());
        if let Some(digest) = self.next_config_digest.take_if(|_| settings == self.settings) {
            // Only plans with these settings may show it.
            self.config_digest = Arc::new(ArcSwap::from_pointee(digest));
        }
        self.mistakes.report(policy, &settings.path, &self.started_with, self.expects_writes);
        Ok(self.assemble(policy, settings, entry))
    }

    fn plan_waiting(&mut self, empty: &Policy) -> anyhow::Result<CheckPlan> {
        Ok(CheckPlan {
            is_waiting: true,
            ..self.assemble(empty, self.settings.clone(), empty.entry(&self.settings.path))
        })
    }

    fn linter(&self) -> Option<Linter> {
        Some(self.mistakes.linter.clone())
    }

    fn settings_files(&self) -> Vec<PathBuf> {
        self.origin.file.iter().cloned().collect()
    }

    fn reconfigure(&mut self, files: Result<Vec<LoadedFile>, ReadError>) -> bool {
        if self.last_read.as_ref() == Some(&files) {
            return false;
        }
        let loaded = self.origin.interpret(&files);
        let is_empty = files.iter().flatten().any(|file| file.bytes.trim_ascii().is_empty());
        let digest = digest_of(&files);
        let is_first = self.last_read.replace(files).is_none();
        if is_first && self.origin.does_without_file() {
            return false;
        }
        let loaded = if is_empty && !is_first { Err(anyhow!("the file is empty")) } else { loaded.map_err(Into::into) };
        let Ok(config) = loaded.map_err(report) else { return false };
        if !is_first {
            config.log_warnings();
        }
        let needs_restart = config.needs_restart(&self.started_with);
        self.next_config_digest = needs_restart.is_empty().then_some(digest);
        for setting in needs_restart {
            tracing::warn!(setting, "A changed setting needs a restart to take effect.");
        }
        let logs_changed = self.follow_decision_logs(&config);
        if config.deciding == self.settings && !logs_changed {
            let is_in_force = self.in_force.as_ref() == Some(&self.settings);
            if let Some(digest) = self.next_config_digest.take_if(|_| is_in_force) {
                self.config_digest.store(digest.into());
            }
            return false;
        }
        self.settings = config.deciding;
        tracing::info!(
            path = self.settings.path.join("/"),
            "dry-run" = self.settings.dry_run,
            decision_logs = self.decision_logs.borrow().has_sink(),
            "Configuration changed."
        );
        true
    }
}
