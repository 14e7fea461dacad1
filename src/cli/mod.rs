//! The `regogate` command line.

mod ask;
mod author;
pub mod bundle_flags;
mod flush;

mod probe;
mod replay;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use regogate_runtime::lifecycle::on_large_stack;

/// The exit code of a command that could not do its job. 1 is kept for an answer of no.
const TROUBLE: u8 = 2;

/// The authorization sidecar for Envoy and Istio, which decides with Rego policies
#[derive(Parser)]
#[command(name = "regogate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Answer Envoy's Check calls from a policy, and follow the policy as it changes
    Run(Box<run::Run>),
    /// Ask a running sidecar about a request; exits 0 if it is allowed and 1 if it is denied
    Ask(ask::Ask),
    /// Check a running sidecar's health; exits 0 if it is healthy and 1 if not
    Probe(probe::Probe),
    /// Have a running sidecar send its decision logs and spans now, and at once from then on
    Flush(flush::Flush),
    /// Evaluate a query against policy and data files
    Eval(author::Eval),
    /// Check that a policy loads, and show what is made of it
    Check(author::Check),
    /// Run a policy's test_ rules
    Test(author::Test),
    /// Run decision logs against a candidate policy; exits 1 if any decision changes
    Replay(replay::Replay),
}

impl Command {
    fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Ask(command) => command.execute(),
            Self::Probe(command) => command.execute(),
            Self::Flush(command) => command.execute(),
            Self::Eval(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Test(command) => command.execute(),
            Self::Replay(command) => command.execute(),
        }
    }
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    on_large_stack(|| command.execute()).map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(TROUBLE)
    })
}

/// Runs a command's one call over the network.
fn block_on<T>(call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(call)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_well_formed() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
