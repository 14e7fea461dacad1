//! Follows the baseline's folder and the mode's file, on a thread that never waits long for a team's policy to load.

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use regogate_rego::CompileOptions;
use regogate_runtime::audit::SecretDetector;
use regogate_runtime::config::Config;
use regogate_runtime::lifecycle::yield_to_requests;
use regogate_runtime::policy::{Baseline, LivePolicy, PolicyError};
use regogate_runtime::watch::{Generation, LoadedFile, ReadError, WatchRoot, Watched};

use super::baseline::BaselineSettings;
use super::{BaselinePlan, Mode, Platform, PlatformFiles};
use crate::authz::{CheckPlan, input};

/// How long a new baseline waits for the team's policy to compile with it, before it takes effect alone.
const TEAM_LOAD_LIMIT: Duration = Duration::from_secs(1);

type Found = Result<Vec<LoadedFile>, ReadError>;

/// The files are followed until this is dropped.
pub struct PlatformFollower {
    _watched: Option<Watched<()>>,
}

impl PlatformFollower {
    /// Reads the files on this thread. It fails if the team's own files do not load with the first baseline.
    pub fn start(
        files: &PlatformFiles,
        policy: &LivePolicy<CheckPlan>,
        config: &Config,
        secrets: Arc<SecretDetector>,
    ) -> anyhow::Result<Self> {
        let folder = files.baseline.iter().map(|folder| Baseline::watch_root(folder));
        let roots: Vec<_> = folder.chain(files.mode.iter().map(WatchRoot::file)).collect();
        if roots.is_empty() {
            return Ok(Self { _watched: None });
        }
        let plan = &policy.snapshot().plan;
        let withholdable = input::withholdable(config.source_principal.required);
        let compiling = CompileOptions { withholdable, ..CompileOptions::default() };
        let loader = PlatformLoader {
            files: files.clone(),
            platform: plan.platform.clone(),
            settings: BaselineSettings { compiling, input: plan.input.options().clone(), secrets },
            library: files.baseline.as_ref().map(|_| LibraryUpdates::start(policy.clone())).transpose()?,
            policy: policy.clone(),
            is_first: AtomicBool::new(true),
        };
        let watched = Watched::start(roots, move |generation| loader.load(generation), |(), _| {}, || None, drop)?;
        Ok(Self { _watched: Some(watched) })
    }
}

struct PlatformLoader {
    files: PlatformFiles,
    platform: Arc<Platform>,
    settings: BaselineSettings,
    library: Option<LibraryUpdates>,
    policy: LivePolicy<CheckPlan>,
    is_first: AtomicBool,
}

impl PlatformLoader {
    /// An error at the start is fatal. A later one has been logged, and has the files read again when memory frees up.
    fn load(&self, mut generation: Generation) -> Result<(), PolicyError> {
        let is_first = self.is_first.swap(false, Relaxed);
        if let Some(file) = &self.files.mode
            && let Some(found) = generation.pop()
        {
            self.load_mode(file, found);
        }
        let Some((folder, found)) = self.files.baseline.as_ref().zip(generation.pop()) else { return Ok(()) };
        match found.map_err(PolicyError::from).and_then(|found| BaselinePlan::load(folder, found, &self.settings)) {
            Ok(plan) if is_first => self.start_with(Arc::new(plan)),
            Ok(plan) => {
                self.change_to(Arc::new(plan));
                Ok(())
            }
            Err(error) => {
                self.refuse(&error);
                if is_first { Ok(()) } else { Err(error) }
            }
        }
    }

    fn load_mode(&self, file: &Path, found: Found) {
        let read = match found.as_deref() {
            Ok([file, ..]) => Mode::parse(file),
            Err(error) if !matches!(file.try_exists(), Ok(false)) => Err(error.clone().into()),
            _ => Ok(Mode::Enforce),
        };
        let mode = read.unwrap_or_else(|error| {
            tracing::error!(err = %error, "The mode is not known, so it is taken to be locked.");
            Mode::Locked
        });
        if self.platform.set_mode(mode) {
            let effect = match mode {
                Mode::Audit => "no request is blocked",
                Mode::Enforce => "denials block requests, unless a dry run lets the policy's own through",
                Mode::Locked => "denials block requests, and a dry run has no effect",
            };
            tracing::info!(mode = mode.name(), "The mode is {}: {effect}.", mode.name());
        }
    }

    fn start_with(&self, plan: Arc<BaselinePlan>) -> Result<(), PolicyError> {
        let loaded = self.policy.take_baseline(plan.baseline.clone());
        self.enforce(plan);
        match loaded {
            // The next download may put it right.
            Err(error) if !self.policy.status().bundles.is_empty() => report_team_failure(&error),
            other => other?,
        }
        Ok(())
    }

    fn change_to(&self, plan: Arc<BaselinePlan>) {
        let current = self.platform.baseline();
        let is_new = current.as_ref().is_none_or(|current| current.baseline.digest != plan.baseline.digest);
        self.platform.set_baselines(current, is_new.then(|| plan.clone()));
        // Also for the same version, since a refused edit may just have been undone.
        self.library.iter().for_each(|library| library.offer(plan.baseline.clone()));
        if is_new {
            self.enforce(plan);
        }
    }

    fn enforce(&self, plan: Arc<BaselinePlan>) {
        let digest = plan.baseline.digest.clone();
        self.platform.set_baselines(Some(plan), None);
        tracing::info!(digest, "Baseline loaded.");
    }

    fn refuse(&self, error: &PolicyError) {
        self.policy.refuse_baseline(error);
        let outcome = match self.platform.lacks_baseline() {
            true => "every request is denied until it does",
            false => "the last good one stays in force",
        };
        tracing::error!(err = %error, "The baseline did not load; {outcome}.");
    }
}

fn report_team_failure(error: &PolicyError) {
    tracing::error!(err = %error, "The policy does not load with this baseline, which is in force all the same.");
}

/// A thread that compiles the team's policy with each new baseline. A team's tests can keep it busy for long.
struct LibraryUpdates(mpsc::Sender<(Arc<Baseline>, mpsc::Sender<()>)>);

impl LibraryUpdates {
    fn start(policy: LivePolicy<CheckPlan>) -> io::Result<Self> {
        let (sender, offers) = mpsc::channel::<(_, mpsc::Sender<()>)>();
        let work = move || {
            yield_to_requests();
            while let Ok(oldest) = offers.recv() {
                let (baseline, done) = offers.try_iter().last().unwrap_or(oldest);
                if let Err(error) = policy.take_baseline(baseline) {
                    report_team_failure(&error);
                }
                _ = done.send(());
            }
        };
        std::thread::Builder::new().name("baseline".into()).spawn(work)?;
        Ok(Self(sender))
    }

    /// Returns once the team's policy has it, has failed with it, or has taken too long.
    fn offer(&self, baseline: Arc<Baseline>) {
        let (done, is_done) = mpsc::channel();
        _ = self.0.send((baseline, done));
        _ = is_done.recv_timeout(TEAM_LOAD_LIMIT);
    }
}
