//! How OPA reads the flags of `run`, and those of them that regogate accepts without need or refuses.

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, ValueEnum};
use regogate_rego::RegoVersion;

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
    #[arg(long, hide = true)]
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

/// Each asks for what regogate always does, or for something that changes no answer.
#[derive(Args)]
pub struct Needless {
    #[arg(long, hide = true)]
    disable_telemetry: bool,
    #[arg(long, hide = true)]
    h2c: bool,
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
    #[arg(long, hide = true)]
    authorization: Option<String>,
    #[arg(long, hide = true)]
    log_timestamp_format: Option<String>,
    #[arg(long, hide = true)]
    pprof: bool,
    #[arg(long, hide = true)]
    tls_cipher_suites: Option<String>,
    /// It promises that every setting reloads, and here only some do.
    #[arg(long, hide = true)]
    watch_config: bool,
}

impl Unsupported {
    /// The names of those that were given.
    pub fn given(&self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--authorization", self.authorization.as_deref().is_some_and(|scheme| scheme != "off")),
            ("--log-timestamp-format", self.log_timestamp_format.is_some()),
            ("--pprof", self.pprof),
            ("--tls-cipher-suites", self.tls_cipher_suites.is_some()),
            ("--watch-config", self.watch_config),
        ];
        flags.into_iter().filter_map(|(name, given)| given.then_some(name))
    }
}
