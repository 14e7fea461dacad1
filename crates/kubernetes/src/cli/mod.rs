//! The `regogate-webhook` command line.

mod access;
mod controller;
mod policies;
mod run;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use regogate_rego::lint::Contract;
use regogate_runtime::lifecycle::on_large_stack;

use self::run::WebhookArgs;
use crate::{gatekeeper, webhook};

/// The Kubernetes API server's webhooks: sidecar injection, validating admission and authorization.
#[derive(Parser)]
#[command(name = "regogate-webhook", version)]
enum WebhookCommand {
    /// Serve reviews over HTTPS
    Run(Box<WebhookArgs>),
    /// Print the built-in injection policy
    Policy,
    /// Run the Suite files of Gatekeeper's gator; exits 1 if a case fails
    Verify {
        /// Files, or folders to search for them
        #[arg(value_name = "SUITE", required = true)]
        suites: Vec<PathBuf>,
    },
    /// What `run --validate-configmaps` starts for each ConfigMap
    #[command(hide = true)]
    CheckConfigmap,
}

impl WebhookCommand {
    fn execute(self, envoy: fn() -> Contract) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(run) => run.serve()?,
            Self::Policy => io::stdout().write_all(webhook::BUILT_IN_POLICY.as_bytes())?,
            Self::Verify { suites } => {
                if !gatekeeper::verify(&suites, &mut io::stdout().lock())? {
                    return Ok(ExitCode::FAILURE);
                }
            }
            Self::CheckConfigmap => webhook::check_standard_input(&envoy())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Runs the command that the process's arguments name. `envoy` is what the policy in a ConfigMap is checked against.
pub fn main(envoy: fn() -> Contract) -> ExitCode {
    let command = WebhookCommand::parse();
    on_large_stack(|| command.execute(envoy)).map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_command_line_is_well_formed() {
        <super::WebhookCommand as clap::CommandFactory>::command().debug_assert();
    }
}
