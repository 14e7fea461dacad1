//! The child process: loads a policy and its configuration as a sidecar would, and says what it found.

use std::io;

use anyhow::{Context, anyhow, bail, ensure};
use regogate_rego::lint::{Contract, Linter};
use regogate_rego::{CompileOptions, Policy};
use regogate_runtime::BundleVerifier;
use regogate_runtime::audit::SecretDetector;
use regogate_runtime::config::{BODY_PATHS, Config, ConfigSource, PLUGIN_NAME};
use regogate_runtime::policy::{Baseline, FailedTest, FailedTestsError, Files, Gate};
use regogate_runtime::watch::LoadedFile;
use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

use super::check_baseline;
use super::job::{
    CheckJob, CheckLimits, ConfigMap, Content, DECISION_ANNOTATION, Finding, Job, MAX_MISTAKES, NO_DECISION,
    OVERRIDE_ANNOTATION, PolicyMap, Role,
};
use crate::mesh::CONFIG_KEY;
use crate::webhook::inject::default_config;

/// Where the sidecar and the authorizer mount the configuration.
const CONFIG_MOUNT: &str = "/config/";
/// How the names of the settings that take a file end.
const FILE_SETTINGS: [&str; 5] = ["file", "cert", "_key", "_path", "descriptor"];

/// The place of the decision under `data`. `None` where the policy ConfigMap need not hold it.
type DecisionPath = Option<Vec<String>>;

struct LoadCheck<'a> {
    job: &'a CheckJob,
    envoy: &'a Contract,
    baseline: Option<Baseline>,
    /// Whether the configuration has bundles, which could supply any part of `data`.
    has_bundles: bool,
    warnings: Vec<String>,
}

fn decision_at(path: &str) -> DecisionPath {
    (path != NO_DECISION).then(|| path.split('/').filter(|key| !key.is_empty()).map(String::from).collect())
}

fn defines(policy: &Policy, decision: &DecisionPath) -> bool {
    decision.as_ref().is_none_or(|path| policy.document(path).exists())
}

fn undefined(decision: &DecisionPath) -> String {
    format!("data.{} is not defined", decision.as_deref().unwrap_or_default().join("."))
}

/// Each setting that names a file in the configuration's own ConfigMap, and that file's key.
fn mounted_files<'a>(name: &'a str, setting: &'a Value) -> Vec<(&'a str, &'a str)> {
    match setting {
        Value::Object(members) => members.iter().flat_map(|(name, member)| mounted_files(name, member)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| mounted_files(name, item)).collect(),
        Value::String(text) => {
            let is_file = FILE_SETTINGS.iter().any(|end| name.ends_with(end));
            let path = text.strip_prefix("file://").or(is_file.then_some(text));
            let key = path.and_then(|path| path.strip_prefix(CONFIG_MOUNT)).filter(|key| !key.is_empty());
            Vec::from_iter(key.map(|key| (name, key)))
        }
        _ => Vec::new(),
    }
}

impl LoadCheck<'_> {
    fn run(&mut self) -> anyhow::Result<()> {
        self.baseline = self.job.baseline.as_ref().and_then(|content| check_baseline::load(content).ok());
        let configured = match &self.job.config {
            Some(config) => self.configured_decision(config)?,
            None => self.default_decision(),
        };
        match &self.job.policy {
            Some(policy @ PolicyMap { role: Role::Stored, .. }) => self.stored_policy(policy, &configured),
            Some(policy) => self.applied_policy(policy, &configured),
            None => Ok(()),
        }
    }

    fn compile(&self, content: &Content) -> anyhow::Result<Policy> {
        let mut files = Files::from_memory(content.files()?)?;
        match &self.baseline {
            Some(baseline) => files = baseline.add_to(files)?,
            None if self.job.baseline.is_some() => Baseline::check_untouched_by(&files)?,
            None => {}
        }
        Ok(files.compile(&CompileOptions::default())?)
    }

    fn is_baselines(&self, file: &str) -> bool {
        self.baseline.as_ref().is_some_and(|baseline| baseline.has_file(file))
    }

    /// That of a sidecar with no configuration of its own.
    fn default_decision(&mut self) -> DecisionPath {
        match self.load_config(b"", &[]) {
            Ok(config) => self.decision_of(config),
            Err(_) => decision_at(&self.job.default_decision),
        }
    }

    fn decision_of(&mut self, config: Config) -> DecisionPath {
        self.has_bundles = config.expects_remote_policy();
        let is_elsewhere = self.job.default_decision == NO_DECISION || self.has_bundles;
        (!is_elsewhere).then_some(config.deciding.path)
    }

    fn configured_decision(&mut self, map: &ConfigMap) -> anyhow::Result<DecisionPath> {
        let default = self.default_decision();
        let files = map.content.files()?;
        let Some((_, bytes)) = files.iter().find(|(key, _)| key == CONFIG_KEY) else {
            if map.is_applied {
                self.warnings.push(format!("the ConfigMap has no key {CONFIG_KEY}, so none of it has any effect"));
            }
            return Ok(default);
        };
        let config = match self.load_config(bytes, &files) {
            Ok(config) => config,
            // Whoever applies the policy may have no right to read the configuration, so nothing of it is quoted.
            Err(_) if !map.is_applied => {
                self.warnings
                    .push(format!("the configuration in {} does not load: apply it again to see why", map.name));
                return Ok(default);
            }
            // Only a hand-written sidecar has variables of its own, and they are not known here.
            Err(error) if bytes.windows(2).any(|pair| pair == b"${") => bail!(
                "{error:#}\nIf the sidecar has variables of its own that put this right, label the ConfigMap \
                 regogate.io/policy=false"
            ),
            Err(error) => return Err(error),
        };
        if map.is_applied {
            self.warnings.extend(config.warnings.clone());
        }
        Ok(self.decision_of(config))
    }

    /// With the flags that the injected sidecar has, and every check of its start that needs no other file.
    fn load_config(&self, bytes: &[u8], mounted: &[(String, Vec<u8>)]) -> anyhow::Result<Config> {
        let origin = ConfigSource {
            file: Some(CONFIG_KEY.into()),
            default: Some(default_config(&self.job.default_config, &self.job.default_decision)),
            set: vec![format!("plugins.{PLUGIN_NAME}.addr=127.0.0.1:9191")],
            ..ConfigSource::default()
        };
        let config = origin.interpret(&Ok(vec![LoadedFile { path: CONFIG_KEY.into(), bytes: bytes.into() }]))?;
        SecretDetector::new(&config.redaction).context("redaction")?;
        for bundle in &config.bundles.sources {
            BundleVerifier::new(&bundle.signing).with_context(|| format!("bundle {}", bundle.name))?;
        }
        for (setting, key) in mounted_files("", &config.document) {
            let is_mounted = mounted.iter().any(|(name, _)| key == name);
            ensure!(is_mounted, "{setting} names {key}, which is not a key of the ConfigMap");
        }
        Ok(config)
    }

    fn stored_policy(&mut self, map: &PolicyMap, configured: &DecisionPath) -> anyhow::Result<()> {
        if configured.is_none() || map.decision.as_deref() == Some(NO_DECISION) {
            return Ok(());
        }
        let Ok(policy) = self.compile(&map.content) else {
            self.warnings.push(format!("the policy in {} does not load: apply it again to see why", map.name));
            return Ok(());
        };
        ensure!(
            defines(&policy, configured),
            "{} in the ConfigMap {}. A configuration with a `plugins` section must name the decision, as in \
             `plugins.{PLUGIN_NAME}.path: {}`. To move to a new decision, add it to the policy first",
            undefined(configured),
            map.name,
            self.job.default_decision,
        );
        Ok(())
    }

    fn applied_policy(&mut self, map: &PolicyMap, configured: &DecisionPath) -> anyhow::Result<()> {
        let annotated = map.decision.as_deref().map(decision_at);
        let is_empty = annotated.as_ref().is_some_and(|decision| decision.as_ref().is_some_and(Vec::is_empty));
        ensure!(!is_empty, "{DECISION_ANNOTATION} is empty: set it to a path such as istio/authz/allow");
        let lacks_baseline = self.job.baseline.is_some() && self.baseline.is_none();
        let policy = self.compile(&map.content).map_err(|error| match lacks_baseline {
            true => anyhow!("{error:#}\nThe baseline is missing or does not load, so it cannot be called."),
            false => error,
        })?;
        let mut warnings = policy.warnings();
        warnings.retain(|warning| !self.is_baselines(&warning.place.file));
        self.warnings.extend(warnings.iter().map(ToString::to_string));
        self.run_tests(&policy, map.allows_failing_tests)?;

        // Any of these will do. Only the usual policy is known to be loaded with the usual configuration.
        let decisions = match (annotated, &map.role) {
            (Some(annotated), _) => vec![annotated],
            (None, Role::Usual) => vec![configured.clone()],
            (None, _) => vec![configured.clone(), decision_at(&self.job.default_decision)],
        };
        let decision_of = |policy: &Policy| decisions.iter().find(|decision| defines(policy, decision));
        self.warn_of_mistakes(&policy, decision_of(&policy).and_then(Option::as_deref));
        if let Some(decision) = decision_of(&policy) {
            self.warn_of_bodies(&policy, decision);
            return Ok(());
        }
        let cause = format!(
            "{}: check the names of the package and the rule. If the sidecar asks for another decision, annotate the \
             ConfigMap {DECISION_ANNOTATION}=ITS/PATH, or ={NO_DECISION} if a bundle holds it",
            undefined(decisions.first().unwrap_or(configured)),
        );
        let is_needed = match &map.role {
            Role::Guessed { replaced } => self.compile(replaced).is_ok_and(|replaced| decision_of(&replaced).is_some()),
            _ => true,
        };
        ensure!(!is_needed, cause);
        self.warnings.push(cause);
        Ok(())
    }

    fn run_tests(&mut self, policy: &Policy, allows_failing_tests: bool) -> anyhow::Result<()> {
        let mut failed = FailedTestsError::from(Gate::default().run(policy));
        failed.tests.retain(|test| !self.is_baselines(&test.file));
        if failed.tests.is_empty() {
            return Ok(());
        }
        // A sidecar starts despite these, and serves the data.
        let depends_on_others = |FailedTest { dependencies, .. }: &FailedTest| {
            dependencies.reads_data || dependencies.files.iter().any(|file| self.is_baselines(file))
        };
        match (failed.tests.iter().all(depends_on_others), allows_failing_tests) {
            (false, _) => bail!("{failed}"),
            (true, false) => bail!(
                "{failed}\nTo apply an urgent change of data all the same, annotate the ConfigMap {OVERRIDE_ANNOTATION}=true."
            ),
            (true, true) => self.warnings.extend([
                failed.to_string(),
                format!("running sidecars take the new data, but no new Rego: mend the tests and remove {OVERRIDE_ANNOTATION}"),
            ]),
        }
        Ok(())
    }

    fn warn_of_mistakes(&mut self, policy: &Policy, decision: Option<&[String]>) {
        // Where the decision is not in the ConfigMap, the data need not be either.
        let has_other_sources = self.has_bundles || decision.is_none();
        let default = decision_at(&self.job.default_decision);
        let linter = Linter::new(self.envoy.clone(), decision.or(default.as_deref()));
        let mut mistakes = linter.warnings(policy, &|_| has_other_sources);
        mistakes.retain(|mistake| !self.is_baselines(&mistake.place.file));
        self.warnings.extend(mistakes.iter().take(MAX_MISTAKES).map(ToString::to_string));
        if let more @ 1.. = mistakes.len().saturating_sub(MAX_MISTAKES) {
            self.warnings.push(format!("the policy has {more} more warnings: `regogate check` prints them all"));
        }
    }

    fn warn_of_bodies(&mut self, policy: &Policy, decision: &DecisionPath) {
        let Some(advice) = &self.job.body_advice else { return };
        let Some(path) = decision else { return };
        let reads = policy.document(path).reads_to_decide();
        if BODY_PATHS.iter().any(|member| reads.touches(member)) {
            let warning = "the policy reads request bodies, and a request is denied if its body is read but not sent";
            self.warnings.push(format!("{warning}: {advice}"));
        }
    }
}

/// Reads [`CheckLimits`] and a [`Job`], and prints a [`Finding`]. Call it on a large stack.
pub fn check_standard_input(envoy: &Contract) -> anyhow::Result<()> {
    let (limits, job): (CheckLimits, Job) = serde_json::from_reader(io::stdin().lock())?;
    for (resource, limit) in [
        (Resource::Data, limits.mebibytes << 20),
        // Ends a child whose parent was killed.
        (Resource::Cpu, limits.time.as_secs() + 2),
        (Resource::Core, 0),
        // The test gate already keeps Rego off the network. From here on no socket or file can be opened at all.
        (Resource::Nofile, 0),
    ] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
    }
    let checked = match &job {
        Job::Team(job) => {
            let mut check = LoadCheck { job, envoy, baseline: None, has_bundles: false, warnings: Vec::new() };
            check.run().map(|()| Finding { warnings: check.warnings, ..Finding::default() })
        }
        Job::Baseline(job) => check_baseline::check_alone(job, envoy),
        Job::Callers(job) => check_baseline::check_callers(job),
    };
    let finding = checked.unwrap_or_else(|error| Finding::refused(format!("{error:#}")));
    Ok(serde_json::to_writer(io::stdout().lock(), &finding)?)
}
