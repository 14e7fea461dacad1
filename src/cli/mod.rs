//! The `regogate` command line.

mod ask;
mod author;
mod bundle_flags;
mod common;
mod completion;
mod flush;
mod opa_only;
mod probe;
mod replay;
mod run;
mod version;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use regogate_runtime::lifecycle::on_large_stack;

use self::common::TROUBLE;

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
    Run(Box<run::RunArgs>),
    /// Ask a running sidecar about a request; exits 0 if it is allowed and 1 if it is denied
    Ask(ask::AskArgs),
    /// Check a running sidecar's health; exits 0 if it is healthy and 1 if not
    Probe(probe::ProbeArgs),
    /// Have a running sidecar send its decision logs and spans now, and at once from then on
    Flush(flush::FlushArgs),
    /// Evaluate a query against policy and data files
    Eval(author::EvalArgs),
    /// Check that a policy loads, and warn of its mistakes
    Check(author::CheckArgs),
    /// Run a policy's test_ rules
    Test(author::TestArgs),
    /// Print the ConfigMap for a folder of policy and data that passes its tests
    Configmap(author::ConfigMapArgs),
    /// Run decision logs against a candidate policy; exits 1 if any decision changes
    Replay(replay::ReplayArgs),
    /// Print a script with which a shell completes regogate's commands and flags
    Completion(completion::CompletionArgs),
    /// Print the version, in the form that `opa version` has
    Version,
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
            Self::Configmap(command) => command.execute(),
            Self::Replay(command) => command.execute(),
            Self::Completion(command) => command.execute(Cli::command()),
            Self::Version => version::execute(),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => {
            let name = std::env::args_os().nth(1).unwrap_or_default();
            let Some(message) = opa_only::explain(&error, &name.to_string_lossy()) else { error.exit() };
            eprintln!("error: {message}");
            return ExitCode::from(TROUBLE);
        }
    };
    on_large_stack(|| command.execute()).map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(TROUBLE)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_well_formed() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
