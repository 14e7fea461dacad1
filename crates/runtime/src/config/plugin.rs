//! `plugins.envoy_ext_authz_grpc`: how Check is served and decided.

use std::path::PathBuf;

use super::DenialSettings;
use super::section::Section;
use crate::net::{Address, TlsFiles};

/// The plugin's key under `plugins`.
pub const PLUGIN_NAME: &str = "envoy_ext_authz_grpc";
pub const OLDER_NAME: &str = "envoy.ext_authz.grpc";

/// Where the plugin's input has a request's body: parsed, as text, and as bytes.
pub const BODY_PATHS: [&[&str]; 3] =
    [&["parsed_body"], &["attributes", "request", "http", "body"], &["attributes", "request", "http", "rawBody"]];

/// The bounds of OPA-Envoy's histogram of durations, in seconds.
const BUCKETS: [f64; 11] = [1e-6, 5e-6, 1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 3e-3, 5e-3, 0.1, 1.0];

/// The plugin's settings that only a restart applies.
#[derive(Debug, Clone, PartialEq)]
pub struct GrpcSettings {
    /// `addr`.
    pub address: Address,
    /// With none, the port speaks plain HTTP/2.
    pub tls: Option<TlsFiles>,
    /// The upper bounds of the histogram of durations, in seconds.
    pub duration_buckets: Vec<f64>,
    /// Whether gRPC reflection is served.
    pub reflection: bool,
    /// The file of descriptors by which gRPC bodies are decoded.
    pub proto_descriptor: Option<PathBuf>,
    /// A larger CheckRequest is denied.
    pub max_request_bytes: usize,
}

/// The plugin's settings that follow the configuration file while it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DecisionSettings {
    /// The decision's place under `data`.
    pub path: Vec<String>,
    /// The setting that names it, `path` or `query`, and its text.
    pub written_as: (&'static str, String),
    /// Every request is let through, whatever is decided.
    pub dry_run: bool,
    /// The input has no `parsed_body` or `truncated_body`.
    pub skip_body_parse: bool,
    /// A path with a `.` or `..` segment reaches the policy, and is not refused.
    pub allow_dot_segments: bool,
    /// Envoy sends every body, so a Check with neither a body nor a `content-length` has no body.
    pub envoy_sends_bodies: bool,
    /// A larger CheckResponse becomes a denial.
    pub max_response_bytes: usize,
    /// The top-level section of that name.
    pub denials: DenialSettings,
}

impl GrpcSettings {
    pub(super) fn differences(&self, other: &Self) -> Vec<&'static str> {
        let settings = [
            ("addr", self.address != other.address),
            ("tls-cert-file", self.tls != other.tls),
            ("grpc-request-duration-seconds-buckets", self.duration_buckets != other.duration_buckets),
            ("enable-reflection", self.reflection != other.reflection),
            ("proto-descriptor", self.proto_descriptor != other.proto_descriptor),
            ("grpc-max-recv-msg-size", self.max_request_bytes != other.max_request_bytes),
        ];
        settings.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }
}

pub fn read(mut plugins: Section, denials: DenialSettings) -> (GrpcSettings, DecisionSettings) {
    let current = plugins.section(PLUGIN_NAME);
    let older = plugins.section(OLDER_NAME);
    if current.is_given() && older.is_given() {
        plugins.error(OLDER_NAME, format!("is another name for {PLUGIN_NAME}: give only one"));
    }
    plugins.finish_strictly();

    let mut plugin = if older.is_given() { older } else { current };
    let serving = GrpcSettings {
        address: address(&mut plugin).unwrap_or(Address::Tcp { host: String::new(), port: 9191, tls: None }),
        tls: tls(&mut plugin),
        duration_buckets: plugin.buckets("grpc-request-duration-seconds-buckets", &BUCKETS),
        reflection: plugin.flag("enable-reflection"),
        proto_descriptor: plugin.text("proto-descriptor").map(PathBuf::from),
        max_request_bytes: plugin.size("grpc-max-recv-msg-size").unwrap_or(4 << 20),
    };
    let (path, written_as) = decision_path(&mut plugin);
    let deciding = DecisionSettings {
        path,
        written_as,
        dry_run: plugin.flag("dry-run"),
        skip_body_parse: plugin.flag("skip-request-body-parse"),
        allow_dot_segments: plugin.flag("allow-dot-segments"),
        envoy_sends_bodies: plugin.flag("envoy-sends-bodies"),
        max_response_bytes: plugin.size("grpc-max-send-msg-size").unwrap_or(i32::MAX as usize),
        denials,
    };
    // Accepted and ignored: the metrics are always on.
    plugin.flag("enable-performance-metrics");
    plugin.finish();
    (serving, deciding)
}

fn address(plugin: &mut Section) -> Option<Address> {
    match plugin.text("addr")?.parse() {
        Ok(Address::Tcp { tls: Some(_), .. }) => {
            plugin.error("addr", "takes grpc:// or unix://, not http:// or https://")
        }
        Ok(address) => return Some(address),
        Err(error) => plugin.error("addr", format!("is wrong: {error}")),
    }
    None
}

fn tls(plugin: &mut Section) -> Option<TlsFiles> {
    match ["tls-cert-file", "tls-private-key-file", "tls-ca-cert-file"].map(|name| plugin.text(name).map(PathBuf::from))
    {
        [Some(certificate), Some(key), client_ca] => return Some(TlsFiles { certificate, key, client_ca }),
        [None, None, None] => {}
        _ => plugin.error("tls-cert-file", "and tls-private-key-file must both be given"),
    }
    None
}

fn decision_path(plugin: &mut Section) -> (Vec<String>, (&'static str, String)) {
    let path = plugin.text("path");
    let query = plugin.text("query");
    let Some(query) = query else {
        let path = path.unwrap_or("envoy/authz/allow");
        let keys = path.split('/').filter(|segment| !segment.is_empty()).map(String::from).collect();
        return (keys, ("path", path.into()));
    };
    if path.is_some() {
        plugin.error("query", "is the older form of path: give only one");
    }
    let keys = reference(query.trim()).unwrap_or_else(|| {
        plugin.error("query", format!("must be a reference such as data.istio.authz.allow, not {query:?}"));
        Vec::new()
    });
    (keys, ("query", query.into()))
}

/// The keys of `data.a["b"]`.
pub(super) fn reference(query: &str) -> Option<Vec<String>> {
    let mut rest = query.strip_prefix("data")?;
    let mut keys = Vec::new();
    while !rest.is_empty() {
        let (key, after) = match rest.strip_prefix("[\"") {
            Some(quoted) => quoted.split_once("\"]").filter(|(key, _)| !key.contains(['\\', '"']))?,
            None => {
                let name = rest.strip_prefix('.')?;
                let end = name.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
                Some(name.split_at(end.unwrap_or(name.len()))).filter(|(key, _)| !key.is_empty())?
            }
        };
        keys.push(key.to_owned());
        rest = after;
    }
    Some(keys)
}
