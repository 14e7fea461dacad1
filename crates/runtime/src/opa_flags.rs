//! How OPA reads the flags of `run`, and those of them that regogate accepts without need or refuses.

use std::sync::OnceLock;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, ValueEnum};
use regogate_rego::RegoVersion;
use regogate_rego_io::client::provider_with;

use crate::telemetry::set_time_layout;

/// The cipher suites that OPA knows and rustls does not, since they lack forward secrecy or authenticated encryption.
const WEAK_CIPHER_SUITES: &[&str] = &[
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_RSA_WITH_RC4_128_SHA",
];

static CIPHER_SUITES: OnceLock<Vec<String>> = OnceLock::new();

/// Lets `OPA_RUN_<FLAG>` set a flag, and a switch be written `--switch=false`.
pub fn as_in_opa(flag: Arg) -> Arg {
    let Some(name) = flag.get_long().map(|name| name.to_uppercase().replace('-', "_")) else { return flag };
    let flag = flag.env(format!("OPA_RUN_{name}")).hide_env(true);
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    let flag = flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
    let flag = flag.num_args(0..=1).require_equals(true).default_missing_value("true").default_value("false");
    flag.hide_default_value(true).hide_possible_values(true)
}

/// The flags that choose a version of Rego. Only v2 needs choosing, since a file's syntax tells v0 from v1.
#[derive(Args)]
pub struct Compatibility {
    /// With v2, read every file as if it had `import rego.v2`, unless its bundle's manifest gives it a version
    #[arg(long, value_enum, value_name = "VERSION", overrides_with = "compatible")]
    compatible: Option<OpaMajorVersion>,
    /// The same as --compatible=v0
    #[arg(long)]
    v0_compatible: bool,
    #[arg(long, hide = true)]
    v1_compatible: bool,
    /// The same as --compatible=v2
    #[arg(long)]
    v2_compatible: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OpaMajorVersion {
    V0,
    V1,
    V2,
}

impl Compatibility {
    /// Whether OPA's behaviour before 1.0 is asked for.
    pub fn is_v0(&self) -> bool {
        self.v0_compatible || self.compatible == Some(OpaMajorVersion::V0)
    }

    /// As in OPA, v0 wins over v2, and v2 over v1.
    pub fn rego_version(&self) -> RegoVersion {
        let is_v2 = self.v2_compatible || self.compatible == Some(OpaMajorVersion::V2);
        if is_v2 && !self.is_v0() { RegoVersion::V2 } else { RegoVersion::V0OrV1 }
    }
}

/// The flags that hold for the whole process.
#[derive(Args, Clone)]
pub struct ProcessFlags {
    /// The layout of each log line's time, as Go writes layouts [env: OPA_LOG_TIMESTAMP_FORMAT]
    #[arg(long, value_name = "LAYOUT")]
    log_timestamp_format: Option<String>,
    /// The cipher suites of TLS 1.2 to allow, by their IANA names
    #[arg(long, value_delimiter = ',', value_name = "NAME", value_parser = cipher_suite)]
    tls_cipher_suites: Vec<String>,
    #[arg(long, hide = true)]
    pprof: bool,
}

impl ProcessFlags {
    /// Call it once logging has begun, and before anything listens or connects.
    pub fn apply(self) {
        let layouts = self.log_timestamp_format.into_iter().chain(std::env::var("OPA_LOG_TIMESTAMP_FORMAT"));
        layouts.filter(|layout| !layout.is_empty()).for_each(set_time_layout);
        for suite in self.tls_cipher_suites.iter().filter(|name| WEAK_CIPHER_SUITES.contains(&name.as_str())) {
            tracing::warn!(suite, "--tls-cipher-suites names a weak cipher suite, which is never used.");
        }
        if !self.tls_cipher_suites.is_empty() {
            _ = CIPHER_SUITES.set(self.tls_cipher_suites);
        }
        if self.pprof {
            tracing::warn!("--pprof has no effect, since there is no Go runtime to profile. Use perf.");
        }
    }
}

/// Those of `--tls-cipher-suites`, if it was given.
pub(crate) fn allowed_cipher_suites() -> Option<&'static [String]> {
    CIPHER_SUITES.get().map(Vec::as_slice)
}

fn cipher_suite(name: &str) -> Result<String, String> {
    let suites = provider_with(None).cipher_suites;
    let strong: Vec<_> =
        suites.iter().filter(|suite| suite.tls13().is_none()).filter_map(|suite| suite.suite().as_str()).collect();
    if strong.contains(&name) || WEAK_CIPHER_SUITES.contains(&name) {
        Ok(name.into())
    } else {
        Err(format!("choose from {}. Those of TLS 1.3 cannot be chosen", strong.join(", ")))
    }
}

/// Each asks for what regogate always does, or for something that changes no answer.
#[derive(Args)]
pub struct Needless {
    #[arg(long, hide = true)]
    disable_telemetry: bool,
    /// This and `--history` are for the interactive shell.
    #[arg(long, short, hide = true)]
    format: Option<String>,
    #[arg(long, hide = true)]
    h2c: bool,
    #[arg(long, short = 'H', hide = true)]
    history: Option<String>,
    /// There is no access log.
    #[arg(long, hide = true)]
    log_level_request: Option<String>,
    #[arg(long, short, hide = true, allow_negative_numbers = true)]
    max_errors: Option<i64>,
    #[arg(long, hide = true)]
    optimize_store_for_read_speed: bool,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    ready_timeout: Option<i64>,
    #[arg(long, hide = true)]
    skip_known_schema_check: bool,
    #[arg(long, hide = true)]
    skip_version_check: bool,
    #[arg(long, hide = true)]
    tls_cert_refresh_period: Option<String>,
    #[arg(long, short, hide = true)]
    watch: bool,
}

/// OPA's flags that ask for something regogate does not do.
#[derive(Args)]
pub struct Unsupported {
    /// It promises that every setting reloads, and here only some do.
    #[arg(long, hide = true)]
    watch_config: bool,
}

impl Unsupported {
    /// The names of those that were given, each with what to do instead.
    pub fn given(&self) -> impl Iterator<Item = &'static str> {
        let flags = [(
            "--watch-config (leave it out: what can reload does, and the log names what needs a restart)",
            self.watch_config,
        )];
        flags.into_iter().filter_map(|(name, given)| given.then_some(name))
    }
}
