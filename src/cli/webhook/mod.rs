//! The `regogate-webhook` command line.

mod access;
mod policies;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use self::run::Run;
use crate::webhook;

/// The Kubernetes API server's webhooks: sidecar injection, validating admission and authorization.
#[derive(Parser)]
#[command(name = "regogate-webhook", version)]
enum Command {
    /// Serve reviews over HTTPS
    Run(Box<Run>),
    /// Print the built-in injection policy
    Policy,
    /// What `run --validate-configmaps` starts for each ConfigMap
    #[command(hide = true)]
    CheckConfigmap,
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(run) => run.serve(),
        Command::Policy => io::stdout().write_all(webhook::BUILT_IN_POLICY.as_bytes()).map_err(Into::into),
        Command::CheckConfigmap => webhook::check_standard_input(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_well_formed() {
        <super::Command as clap::CommandFactory>::command().debug_assert();
    }
}
