//! The `kubectl-regogate` command line.

mod print;
mod survey;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{Args, Parser, ValueEnum};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use self::survey::{Findings, Surveyor};
use crate::status::PodState;

const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// 1 says that the cluster was asked, and that something in it is wrong.
const COULD_NOT_ASK: u8 = 2;

/// Shows what regogate enforces in a cluster.
#[derive(Parser)]
#[command(name = "kubectl-regogate", bin_name = "kubectl regogate", version)]
enum PluginCommand {
    /// List the pods of labelled namespaces; exits 1 if one is unprotected or behind, or the wiring is broken
    Status(StatusArgs),
}

#[derive(Args)]
struct StatusArgs {
    /// The namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Every labelled namespace, and the shared authorizer
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// How to print the pods
    #[arg(short, long, value_enum, default_value_t = Format::Table, value_name = "FORMAT")]
    output: Format,
    /// Return only when every protected pod has the latest policy, baseline and mode
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration, requires = "wait")]
    timeout: Duration,
    /// The kubeconfig file [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed.ok_or("write a duration such as 30s or 5m")
}

impl StatusArgs {
    async fn config(&self) -> anyhow::Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await?,
        })
    }

    async fn run(self) -> anyhow::Result<ExitCode> {
        let mut config = self.config().await.context("cannot read the kubeconfig")?;
        // A retry of each pod's 503 would hold up the answer, and so would a server that has gone silent.
        config.default_retry = false;
        config.read_timeout = Some(Duration::from_secs(60));
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let mut surveyor = Surveyor::new(Client::try_from(config)?, (!self.all_namespaces).then_some(namespace));
        let findings = if self.wait { wait(&mut surveyor, self.timeout).await? } else { surveyor.survey().await? };

        for note in &findings.wiring.notes {
            eprintln!("note: {}", print::plain(note));
        }
        let out = &mut io::stdout().lock();
        let printed = match self.output {
            Format::Table => print::table(&findings.pods, out).and_then(|()| print::faults(&findings.wiring, out)),
            Format::Json => {
                print::faults(&findings.wiring, &mut io::stderr()).and_then(|()| print::json(&findings.pods, out))
            }
        };
        if let Err(error) = printed
            && error.kind() != ErrorKind::BrokenPipe
        {
            return Err(error.into());
        }
        let is_well = findings.wiring.faults.is_empty() && findings.pods.iter().all(|pod| pod.current);
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// An unprotected pod is not waited for, since no delivery will change it.
async fn wait(surveyor: &mut Surveyor, timeout: Duration) -> anyhow::Result<Findings> {
    let began = Instant::now();
    let mut shown = None;
    loop {
        let round = Instant::now();
        let findings = surveyor.survey().await?;
        let protected = findings.pods.iter().filter(|pod| pod.state != PodState::Unprotected).count();
        let current = findings.pods.iter().filter(|pod| pod.current).count();
        if shown.replace((current, protected)) != Some((current, protected)) {
            eprintln!("{current} of {protected} pods are current ({} s)", began.elapsed().as_secs());
        }
        if current == protected {
            return Ok(findings);
        }
        let Some(left) = timeout.checked_sub(began.elapsed()) else {
            eprintln!("timed out after {} s", timeout.as_secs());
            return Ok(findings);
        };
        // A large cluster is asked at most half of the time.
        tokio::time::sleep(round.elapsed().max(SHORTEST_PAUSE).min(left)).await;
    }
}

/// Runs the command of `kubectl regogate` that the process's arguments name.
pub fn kubectl_main() -> ExitCode {
    let PluginCommand::Status(status) = PluginCommand::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(anyhow::Error::from).and_then(|runtime| runtime.block_on(status.run())).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(COULD_NOT_ASK)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_well_formed() {
        <super::PluginCommand as clap::CommandFactory>::command().debug_assert();
    }
}
