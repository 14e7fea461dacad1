//! `regogate run --server`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use regogate_runtime::config::ConfigSource;
use regogate_runtime::lifecycle::{self, Periods, Signals};
use regogate_runtime::net::{Address, TlsFiles, TlsVersion};
use regogate_runtime::opa_flags::{Compatibility, Needless, ProcessFlags, Unsupported, as_in_opa};
use regogate_runtime::policy::PolicyPaths;
use regogate_runtime::telemetry::{LogFormat, LogLevel, init_logs};

use super::bundle_flags::BundleFlags;
use crate::api::{AccessFlags, Authentication};
use crate::app::{App, SidecarSettings};
use crate::authz::PlatformFiles;

#[derive(Args)]
#[command(args_override_self = true, mut_args = as_in_opa, after_help = "OPA_RUN_<FLAG> sets a flag from the environment.")]
pub struct RunArgs {
    /// Rego, JSON and YAML files, or folders of them; a.b:PATH loads data under data.a.b
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// Serve; required, as there is no interactive shell
    #[arg(long, short)]
    server: bool,
    /// The configuration file
    #[arg(long, short, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// The settings to use where --config-file lacks them or does not exist
    #[arg(long, value_name = "YAML")]
    default_config: Option<String>,
    /// A folder of rules under `package baseline`. What `data.baseline.deny` denies stays denied, also in a dry run
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// A file that says audit, enforce or locked; while it is missing, the mode is enforce
    #[arg(long, value_name = "FILE")]
    mode_file: Option<PathBuf>,
    /// Override settings of the configuration file
    #[arg(long, value_name = "KEY=VALUE,...")]
    set: Vec<String>,
    /// Override settings with the contents of files
    #[arg(long, value_name = "KEY=FILE,...")]
    set_file: Vec<String>,
    /// Where to serve HTTP: HOST:PORT or unix://PATH [default: localhost:8181]
    #[arg(long, short, value_delimiter = ',')]
    addr: Vec<Address>,
    /// A further address that serves only health and metrics
    #[arg(long, value_delimiter = ',', value_name = "ADDR")]
    diagnostic_addr: Vec<Address>,
    /// The permissions of HTTP's Unix sockets, in octal
    #[arg(long, value_name = "MODE", value_parser = |text: &str| u32::from_str_radix(text, 8))]
    unix_socket_perm: Option<u32>,
    /// Leave out files and folders whose name matches
    #[arg(long, value_delimiter = ',', value_name = "GLOB")]
    ignore: Vec<String>,
    /// The least severe lines to log
    #[arg(long, short, value_enum, default_value_t, ignore_case = true, value_name = "LEVEL")]
    log_level: LogLevel,
    /// How to write the log
    #[arg(long, value_enum, default_value_t, ignore_case = true, value_name = "FORMAT")]
    log_format: LogFormat,
    /// How long to keep serving after SIGTERM
    #[arg(long, default_value_t = 0, value_name = "SECONDS")]
    shutdown_wait_period: u32,
    /// How long calls in flight then have to finish
    #[arg(long, default_value_t = 10, value_name = "SECONDS")]
    shutdown_grace_period: u32,
    /// Send decision logs and spans at once, in a pod that may lose its network with no warning
    #[arg(long)]
    deliver_promptly: bool,
    /// Serve HTTPS with this certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_private_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_private_key_file: Option<PathBuf>,
    /// The CAs of HTTPS clients, for --authentication=tls
    #[arg(long, value_name = "FILE", requires = "tls_cert_file", required_if_eq("authentication", "tls"))]
    tls_ca_cert_file: Option<PathBuf>,
    /// The oldest TLS version to accept
    #[arg(long, value_enum, default_value_t, value_name = "VERSION")]
    min_tls_version: TlsVersion,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    compatibility: Compatibility,
    #[command(flatten)]
    bundles: BundleFlags,
    #[command(flatten)]
    process: ProcessFlags,
    #[command(flatten)]
    needless: Needless,
    #[command(flatten)]
    unsupported: Unsupported,
}

impl RunArgs {
    pub fn execute(mut self) -> anyhow::Result<ExitCode> {
        let level = self.log_level;
        let format = self.log_format;
        let process = self.process.clone();
        let unused_ca = self.tls_ca_cert_file.take_if(|_| self.access.authentication != Authentication::Tls);
        let settings = self.settings()?;
        let _logs = init_logs(level, format)?;
        process.apply();
        if unused_ca.is_some() {
            tracing::warn!("--tls-ca-cert-file checks no client without --authentication=tls.");
        }
        let runtime = lifecycle::runtime()?;
        let served = runtime.block_on(async {
            let mut signals = Signals::new()?;
            App::start(settings).await?.run_until(signals.next()).await
        });
        // An evaluation that outlasted the grace period is not waited for.
        runtime.shutdown_background();
        Ok(served.map_or_else(
            |error| {
                tracing::error!(err = format!("{error:#}"), "Cannot serve.");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        ))
    }

    fn settings(mut self) -> anyhow::Result<SidecarSettings> {
        let unsupported: Vec<_> = self.unsupported.given().collect();
        ensure!(unsupported.is_empty(), "not supported: {}", unsupported.join(", "));
        ensure!(self.server, "there is no interactive shell: add --server");
        if self.addr.is_empty() {
            self.addr.push(if self.compatibility.is_v0() { ":8181" } else { "localhost:8181" }.parse()?);
        }
        let key_pair = self.tls_cert_file.zip(self.tls_private_key_file);
        let paths = PolicyPaths { paths: self.paths, ignore: self.ignore, version: self.compatibility.rego_version() };
        Ok(SidecarSettings {
            config: ConfigSource {
                file: self.config_file,
                default: self.default_config,
                set: self.set,
                set_file: self.set_file,
                discovered: None,
            },
            loading: self.bundles.loading(&paths)?,
            paths,
            platform: PlatformFiles { baseline: self.baseline, mode: self.mode_file },
            addresses: self.addr,
            diagnostic_addresses: self.diagnostic_addr,
            socket_mode: self.unix_socket_perm,
            access: self.access,
            tls: key_pair.map(|(certificate, key)| TlsFiles { certificate, key, client_ca: self.tls_ca_cert_file }),
            min_tls_version: self.min_tls_version,
            delivers_promptly: self.deliver_promptly,
            shutdown: Periods {
                wait: Duration::from_secs(self.shutdown_wait_period.into()),
                grace: Duration::from_secs(self.shutdown_grace_period.into()),
            },
        })
    }
}
