//! `regogate replay`.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use regogate_rego::{Environment, Place};
use regogate_runtime::opa_flags::Compatibility;
use regogate_runtime::policy::PolicyPaths;

use crate::replay::{self, ReplayOptions};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Args)]
pub struct ReplayArgs {
    /// Decision logs: JSON lines among other lines, or uploads; gzipped or not. - is standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// The candidate: Rego, JSON and YAML files, or folders of them
    #[arg(long, short, value_name = "PATH", required_unless_present = "bundle")]
    policy: Vec<String>,
    /// The candidate, as a bundle's folder or tarball
    #[arg(long, short, value_name = "PATH")]
    bundle: Vec<String>,
    /// The folder of the baseline that the candidate calls
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Leave out files and folders whose name matches
    #[arg(long, value_delimiter = ',', value_name = "GLOB")]
    ignore: Vec<String>,
    /// The candidate's decision, such as istio/authz/allow [default: the one that each event names]
    #[arg(long, value_name = "DECISION")]
    path: Option<String>,
    /// Compare only allow and deny, and not headers, status, body and metadata
    #[arg(long)]
    verdicts_only: bool,
    /// Let the policy call http.send and net.lookup_ip_addr, for answers that the log does not hold
    #[arg(long)]
    allow_network: bool,
    /// Exit 1 also if any event is not replayable
    #[arg(long)]
    strict: bool,
    /// How many groups to print under each heading
    #[arg(long, default_value_t = 20, value_name = "N")]
    groups: usize,
    /// How to print the report; JSON has every group
    #[arg(long, short, value_enum, default_value = "pretty")]
    format: ReplayFormat,
    #[command(flatten)]
    compatibility: Compatibility,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReplayFormat {
    Pretty,
    Json,
}

impl ReplayArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let version = self.compatibility.rego_version();
        let paths = PolicyPaths { paths: self.policy.clone(), ignore: self.ignore.clone(), version };
        let policy =
            paths.compile_with_baseline(&self.bundle, self.baseline.as_deref(), &replay::Replay::compile_options())?;
        let network = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let _entered = network.enter();
        let trusted = regogate_rego_io::trusted_environment(None, Arc::new(|_: &Place, _: &str| {}));
        let environment =
            Environment { network: trusted.network.filter(|_| self.allow_network), printer: None, ..trusted };
        let keys = |path: &String| path.split('/').filter(|key| !key.is_empty()).map(String::from).collect();
        let options = ReplayOptions { path: self.path.as_ref().map(keys), verdicts_only: self.verdicts_only };
        let mut replay = replay::Replay::new(policy, environment, options)?;

        let progress = self.progress()?;
        let read = self.logs.iter().try_for_each(|log| {
            let name = log.display().to_string();
            let stream = open(log).map(|stream| BufReader::with_capacity(BUFFER_BYTES, progress.wrap_read(stream)));
            stream.and_then(|stream| replay.read(&name, stream)).context(name)
        });
        progress.finish_and_clear();
        read?;

        let report = replay.report;
        ensure!(
            report.events() > 0,
            "no decision log events were found: they must be JSON, as decision_logs.console writes them"
        );
        let text = match self.format {
            ReplayFormat::Pretty => report.to_text(self.groups)?,
            ReplayFormat::Json => format!("{:#}\n", report.to_json()),
        };
        io::stdout().write_all(text.as_bytes())?;
        ensure!(
            report.same + report.changed > 0,
            "no event could be replayed, so nothing is known of this policy: {}",
            report.commonest_reason().unwrap_or_default()
        );
        let is_incomplete = self.strict && report.not_replayable > 0;
        Ok(if report.changed > 0 || is_incomplete { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    /// Drawn only when standard error is a terminal. A missing log is found here, before any is read.
    fn progress(&self) -> anyhow::Result<ProgressBar> {
        let mut total = Some(0);
        for log in &self.logs {
            let found =
                (log != "-").then(|| fs::metadata(log)).transpose().with_context(|| log.display().to_string())?;
            total = total.zip(found.filter(|found| found.is_file())).map(|(total, file)| total + file.len());
        }
        let (bar, template) = match total {
            Some(total) => (ProgressBar::new(total), "replaying {wide_bar} {bytes} of {total_bytes}, {eta} left"),
            None => (ProgressBar::no_length(), "replaying {spinner} {bytes}"),
        };
        Ok(bar.with_style(ProgressStyle::with_template(template)?))
    }
}

fn open(log: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if log == "-" { Box::new(io::stdin()) } else { Box::new(File::open(log)?) })
}
