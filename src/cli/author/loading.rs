//! How the author's commands load a policy, and what it runs in.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use regogate_rego::{CompileOptions, Environment, EvalLimits, Place, Policy};
use regogate_runtime::opa_flags::Compatibility;
use regogate_runtime::policy::{PolicyError, PolicyPaths};

#[derive(Args)]
pub struct LoadArgs {
    /// Leave out files and folders whose name matches
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    ignore: Vec<String>,
    /// The folder of the baseline, for the policy to call
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    compatibility: Compatibility,
}

impl LoadArgs {
    pub fn compile(
        &self,
        paths: &[String],
        bundles: &[String],
        options: &CompileOptions,
    ) -> Result<Policy, PolicyError> {
        let version = self.compatibility.rego_version();
        let paths = PolicyPaths { paths: paths.to_vec(), ignore: self.ignore.clone(), version };
        paths.compile_with_baseline(bundles, self.baseline.as_deref(), options)
    }
}

/// What `check` and `test` load.
#[derive(Args)]
pub struct PolicyArgs {
    /// Policy and data files, or folders of them. With none, it is the baseline that is checked or tested
    #[arg(required_unless_present = "baseline")]
    paths: Vec<String>,
    /// Load each path as a bundle: a folder or a .tar.gz file
    #[arg(long, short)]
    bundle: bool,
    /// Accepted for OPA's sake, and changes nothing
    #[arg(long, short, hide = true, allow_negative_numbers = true)]
    max_errors: Option<i64>,
    #[command(flatten)]
    loading: LoadArgs,
}

impl PolicyArgs {
    pub fn are_bundles(&self) -> bool {
        self.bundle
    }

    /// Whether the baseline is only there to be called, so that its own tests and mistakes are left out.
    pub fn borrows_baseline(&self) -> bool {
        self.loading.baseline.is_some() && !self.paths.is_empty()
    }

    /// False for a file of a borrowed baseline.
    pub fn is_own_file(&self, name: &str) -> bool {
        let is_in = |folder: &PathBuf| Path::new(name).starts_with(folder);
        !(self.borrows_baseline() && self.loading.baseline.as_ref().is_some_and(is_in))
    }

    pub fn compile(&self) -> Result<Policy, PolicyError> {
        let options = CompileOptions::default();
        if self.bundle {
            self.loading.compile(&[], &self.paths, &options)
        } else {
            self.loading.compile(&self.paths, &[], &options)
        }
    }
}

/// Runs `work` where a policy can reach the network, read the environment and print.
pub fn online<T>(time: Duration, work: impl FnOnce(&Arc<Environment>) -> T) -> anyhow::Result<T> {
    let network = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let _entered = network.enter();
    let trusted = regogate_rego_io::trusted_environment(None, Arc::new(|_: &Place, line: &str| eprintln!("{line}")));
    Ok(work(&Arc::new(Environment { limits: EvalLimits { time, memory: 1 << 30 }, ..trusted })))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let signed: jiff::SignedDuration = text.parse().map_err(|_| "expected a duration such as 30s or 500ms")?;
    // A year stands for no limit, and leaves room to add it to the clock.
    let forever = Duration::from_secs(365 * 24 * 3600);
    Ok(Some(signed.unsigned_abs().min(forever)).filter(|limit| !limit.is_zero()).unwrap_or(forever))
}
