//! The `regogate-webhook` command line.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use clap::{ArgAction, Args, Parser};

use super::opa_flags::{Needless, Unsupported, as_in_opa};
use crate::lifecycle::{self, Periods, Signals};
use crate::net::{Address, TlsFiles, TlsVersion};
use crate::policy::Paths;
use crate::rego::value::object;
use crate::rego::{Environment, Value};
use crate::telemetry::{self, LogFormat, LogLevel};
use crate::webhook::{self, Identity, Injection, Managed, Settings};

/// The Kubernetes admission webhook that injects the regogate sidecar.
#[derive(Parser)]
#[command(name = "regogate-webhook", version)]
enum Command {
    /// Serve admission reviews over HTTPS
    Run(Box<Run>),
    /// Print the built-in injection policy
    Policy,
}

#[derive(Args)]
#[command(args_override_self = true, mut_args = as_in_opa)]
struct Run {
    /// Rego and data files, or folders of them, that replace the built-in injection policy
    paths: Vec<String>,
    /// Base names to leave out of those folders
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Where to serve reviews and /health
    #[arg(short, long, default_value = ":8443", value_delimiter = ',')]
    addr: Vec<Address>,
    /// Where to serve /health alone
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    diagnostic_addr: Vec<Address>,
    /// The least severe lines to log
    #[arg(short, long, value_enum, default_value_t, ignore_case = true, value_name = "LEVEL")]
    log_level: LogLevel,
    /// How to write the log
    #[arg(long, value_enum, default_value_t, ignore_case = true, value_name = "FORMAT")]
    log_format: LogFormat,
    /// How long to keep serving after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    shutdown_wait_period: u64,
    /// How long reviews in flight then have to finish
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    shutdown_grace_period: u64,
    #[arg(short, long, hide = true)]
    server: bool,
    #[arg(long, hide = true)]
    v0_compatible: bool,
    #[command(flatten)]
    certificate: Certificate,
    #[command(flatten)]
    sidecar: Sidecar,
    #[command(flatten)]
    needless: Needless,
    #[command(flatten)]
    unsupported: Unsupported,
}

#[derive(Args)]
#[command(next_help_heading = "Certificate")]
struct Certificate {
    /// A mounted PEM certificate, reloaded when it changes
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file", conflicts_with = "certificate_secret")]
    tls_cert_file: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// Issue and rotate a certificate, and keep it in this Secret of the webhook's own namespace
    #[arg(long, value_name = "NAME", requires = "mutating_webhook")]
    certificate_secret: Option<String>,
    /// The MutatingWebhookConfiguration whose caBundle is to trust that certificate
    #[arg(long, value_name = "NAME", requires = "certificate_secret")]
    mutating_webhook: Vec<String>,
    /// How long each issued certificate is valid. It is renewed after two thirds of that
    #[arg(long, value_name = "DURATION", default_value = "2160h", value_parser = lifetime)]
    certificate_lifetime: Duration,
    /// The oldest TLS version to accept
    #[arg(long, value_name = "VERSION", value_enum, default_value_t)]
    min_tls_version: TlsVersion,
}

#[derive(Args)]
#[command(next_help_heading = "Injected sidecar")]
struct Sidecar {
    /// Its image
    #[arg(long, default_value = concat!("regogate:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// Its imagePullPolicy
    #[arg(long, value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    image_pull_policy: Option<String>,
    /// A Secret to add to each pod's imagePullSecrets
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Vec<String>,
    /// With false it is an ordinary container, as Kubernetes before 1.29 needs
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    native_sidecar: bool,
    /// The value for pods that have no annotation regogate.io/NAME, such as memory-limit=512Mi
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pod_default: Vec<(String, String)>,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(10)..=Duration::from_hours(87_600);
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed.filter(|lifetime| allowed.contains(lifetime)).ok_or("write a duration from 10s to 87600h, such as 720h")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim_start_matches("regogate.io/").into(), value.into()))
}

impl Run {
    fn settings(self) -> Settings {
        let Self { certificate, sidecar, .. } = self;
        let mounted = certificate.tls_cert_file.zip(certificate.tls_private_key_file);
        let managed = certificate.certificate_secret.map(|secret| Managed {
            secret,
            mutating_webhooks: certificate.mutating_webhook,
            lifetime: certificate.certificate_lifetime,
        });
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, Value::from(value.to_str()?))));
        Settings {
            addresses: self.addr,
            diagnostic_addresses: self.diagnostic_addr,
            identity: mounted
                .map(|(certificate, key)| Identity::Mounted(TlsFiles { certificate, key, client_ca: None }))
                .or(managed.map(Identity::Managed)),
            min_tls_version: certificate.min_tls_version,
            injection_policy: Paths { paths: self.paths, ignore: self.ignore },
            injection: Injection {
                image: sidecar.image,
                image_pull_policy: sidecar.image_pull_policy,
                image_pull_secrets: sidecar.image_pull_secret,
                native_sidecar: sidecar.native_sidecar,
                pod_defaults: sidecar.pod_default.into_iter().collect(),
            },
            environment: Environment {
                runtime: object([("env", object(variables)), ("version", env!("CARGO_PKG_VERSION").into())]),
                online: true,
                printer: Some(Arc::new(|place, line| tracing::info!(line = %place, "{line}"))),
                ..Environment::default()
            },
        }
    }

    fn serve(self) -> anyhow::Result<()> {
        let unsupported: Vec<_> = self.unsupported.given().collect();
        ensure!(unsupported.is_empty(), "not supported: {}", unsupported.join(", "));
        let _log = telemetry::init_logs(self.log_level, self.log_format)?;
        let periods = Periods {
            wait: Duration::from_secs(self.shutdown_wait_period),
            grace: Duration::from_secs(self.shutdown_grace_period),
        };
        lifecycle::on_large_stack(|| {
            let runtime = lifecycle::runtime()?;
            let served = runtime.block_on(async {
                let mut signals = Signals::new()?;
                webhook::start(self.settings()).await?.run_until(signals.next(), periods).await
            });
            runtime.shutdown_background();
            served
        })?
    }
}

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(run) => run.serve(),
        Command::Policy => io::stdout().write_all(webhook::BUILT_IN_POLICY.as_bytes()).map_err(Into::into),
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
