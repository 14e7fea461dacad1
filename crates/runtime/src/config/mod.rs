//! OPA's configuration file and `--set` overrides, as typed settings.

pub(crate) mod bundles;
mod caching;
pub(crate) mod credentials;
pub(crate) mod decision_logs;
mod defaults;
mod denials;
mod discovery;
mod document;
mod error;
pub(crate) mod keys;
mod labels;
pub(crate) mod limits;
mod lists;
mod overrides;
mod plugin;
pub(crate) mod redaction;
mod section;
mod server;
pub(crate) mod services;
pub(crate) mod shadow;
pub(crate) mod source_principal;
pub(crate) mod test_gate;
pub(crate) mod traces;
mod yaml;

pub use bundles::Signing;
pub use decision_logs::DecisionLogs;
pub use denials::DenialSettings;
pub use discovery::Discovery;
pub use document::ConfigSource;
pub use error::ConfigError;
pub use keys::{ConfiguredKey, DEFAULT_ALGORITHM, parse_algorithm};
pub use plugin::{BODY_PATHS, DecisionSettings, GrpcSettings, PLUGIN_NAME};
use section::Section;
use serde_json::Value;
pub use server::{BodyLimits, HttpSettings, ProtectedPackages};
pub use shadow::ShadowSettings;
pub use source_principal::SourcePrincipal;

/// OPA's name for the plugin that loads bundles.
pub const BUNDLE_PLUGIN: &str = "bundle";

/// The top-level keys that are read only at start-up.
const READ_ONCE: &[&str] = &[
    "bundle",
    "bundles",
    "caching",
    "default_authorization_decision",
    "default_decision",
    "discovery",
    "distributed_tracing",
    "keys",
    "labels",
    "limits",
    "persistence_directory",
    "redaction",
    "server",
    "services",
    "shadow",
    "source_principal",
    "status",
    "storage",
    "test_gate",
];

/// A configuration that has been checked. Most fields hold the section of the same name.
#[derive(Debug, Clone)]
pub struct Config {
    /// Read again whenever the file changes, as only `decision_logs` is too.
    pub deciding: DecisionSettings,
    /// The gRPC port.
    pub serving: GrpcSettings,
    /// The HTTP port.
    pub server: HttpSettings,
    /// On evaluations and listeners.
    pub limits: limits::LimitSettings,
    /// Where bundles come from, and where their status goes.
    pub bundles: bundles::Bundles,
    /// Where the rest of the configuration comes from.
    pub discovery: Option<Discovery>,
    /// Whether a policy's own tests must pass.
    pub test_gate: test_gate::TestGate,
    /// The candidate policy.
    pub shadow: shadow::ShadowSettings,
    /// What a Check that names no caller means.
    pub source_principal: source_principal::SourcePrincipal,
    /// The sinks and rules of the decision log.
    pub decision_logs: decision_logs::DecisionLogs,
    /// What logs leave out.
    pub redaction: redaction::Redaction,
    /// `distributed_tracing`, if it or a variable asks for traces.
    pub traces: Option<traces::Traces>,
    /// An object of strings, with this process's `id` and `version`.
    pub labels: Value,
    /// `caching.inter_query_builtin_cache.max_size_bytes`.
    pub http_cache_bytes: Option<u64>,
    /// The whole configuration, with variables and overrides applied.
    pub document: Value,
    /// Of settings that have no effect, or are risky.
    pub warnings: Vec<String>,
}

impl Config {
    fn from_document(document: Value) -> Result<Self, ConfigError> {
        let variable = |name: &str| std::env::var(name).ok();
        let findings = section::Findings::default();
        let mut root = Section::root(&document, &findings);
        if root.get("metrics_export").is_some() {
            root.warn("metrics_export", "has no effect: scrape /metrics");
        }
        let denials = denials::read(root.section("denials"));
        let (serving, deciding) = plugin::read(root.section("plugins"), denials);
        let keys = keys::read(&mut root);
        let services = services::read(&mut root, &keys);
        let mut config = Self {
            deciding,
            serving,
            server: server::read(&mut root),
            limits: limits::read(root.section("limits")),
            bundles: bundles::read(&mut root, &services, &keys),
            discovery: discovery::read(&mut root, &services, &keys),
            test_gate: test_gate::read(&mut root),
            shadow: shadow::read(&mut root),
            source_principal: source_principal::read(root.section("source_principal")),
            decision_logs: decision_logs::read(&mut root, &services),
            redaction: redaction::read(root.section("redaction")),
            traces: traces::read(root.section("distributed_tracing"), &variable),
            labels: labels::read(&mut root, &variable),
            http_cache_bytes: caching::read(root.section("caching")),
            document: document.clone(),
            warnings: Vec::new(),
        };
        // The flags that guard the API also turn writes on. Where bundles bring the policy, that must not stop a start.
        if config.server.asks_for_disk && config.expects_remote_policy() {
            config.server.allow_writes.get_or_insert(false);
        }
        root.finish();
        Ok(Self { warnings: findings.into_warnings()?, ..config })
    }

    /// The plugins that OPA would run with these settings, by the names that health rules know.
    pub fn plugins(&self) -> Vec<&'static str> {
        let plugins = [
            (BUNDLE_PLUGIN, !self.bundles.sources.is_empty()),
            ("decision_logs", self.decision_logs.has_sink()),
            ("discovery", true),
            (PLUGIN_NAME, true),
            ("status", self.bundles.reports.is_some()),
        ];
        plugins.into_iter().filter_map(|(name, runs)| runs.then_some(name)).collect()
    }

    /// Whether the decision may come from a bundle, by discovery or through the API, and so need not be in the files.
    pub fn expects_remote_policy(&self) -> bool {
        !self.bundles.sources.is_empty() || self.discovery.is_some() || self.server.allow_writes == Some(true)
    }

    /// Logs each of [`Config::warnings`].
    pub fn log_warnings(&self) {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
    }

    /// The settings that differ from those the process started with, and that only a restart applies.
    pub fn needs_restart(&self, started_with: &Self) -> Vec<&'static str> {
        let mut names = self.serving.differences(&started_with.serving);
        names.extend(READ_ONCE.iter().filter(|name| self.written(name) != started_with.written(name)));
        // The decision log takes its service anew. Bundles and their status do not.
        let holds_services = !started_with.bundles.sources.is_empty() || started_with.bundles.reports.is_some();
        names.retain(|name| *name != "services" || holds_services);
        names
    }

    fn written(&self, name: &str) -> Option<&Value> {
        self.document.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, set: &[&str]) -> Result<Config, ConfigError> {
        let origin = ConfigSource { set: set.iter().map(ToString::to_string).collect(), ..ConfigSource::default() };
        origin.parse(text)
    }

    fn plugin(lines: &str) -> Result<Config, ConfigError> {
        parse(&format!("plugins:\n  envoy_ext_authz_grpc:\n    {}", lines.replace('\n', "\n    ")), &[])
    }

    #[test]
    fn defaults_are_opas() {
        let config = parse("# nothing\n", &[]).unwrap();
        assert_eq!(config.serving.address.to_string(), ":9191");
        assert_eq!(config.deciding.path, ["envoy", "authz", "allow"]);
        assert!(!config.deciding.dry_run);
    }

    #[test]
    fn reads_yaml_as_people_write_it() {
        let text = "labels: &l\r\n  Dry-Run: yes\r\nplugins:\r\n  envoy.ext_authz.grpc:\r\n    <<: *l\r\n    addr: :1 # c\r\n---\r\n";
        let config = parse(text, &[]).unwrap();
        assert!(config.deciding.dry_run);
        assert_eq!(config.serving.address.to_string(), ":1");
        assert_eq!(config.warnings, [""; 0]);
    }

    #[test]
    fn overrides_win() {
        let set = ["plugins.envoy_ext_authz_grpc.path=a/b,plugins.envoy_ext_authz_grpc.dry-run=true"];
        let config = parse("plugins: {envoy_ext_authz_grpc: {path: x, addr: ':2'}}", &set).unwrap();
        assert_eq!((config.deciding.path.join("/"), config.deciding.dry_run), ("a/b".into(), true));
        assert_eq!(config.serving.address.to_string(), ":2");
    }

    #[test]
    fn overrides_reach_the_plugin_under_its_older_name() {
        let set = ["plugins.envoy_ext_authz_grpc.addr=:2"];
        let config = parse("plugins: {envoy.ext_authz.grpc: {path: x}}", &set).unwrap();
        assert_eq!((config.deciding.path.join("/"), config.serving.address.to_string()), ("x".into(), ":2".into()));
    }

    #[test]
    fn the_default_supplies_the_sections_that_the_file_lacks() {
        let origin = ConfigSource {
            default: Some("plugins: {envoy_ext_authz_grpc: {path: a}}".into()),
            ..ConfigSource::default()
        };
        let path = |text| origin.parse(text).unwrap().deciding.path.join("/");
        assert_eq!(path("decision_logs: {console: true}"), "a");
        assert_eq!(path("Plugins: {envoy_ext_authz_grpc: {}}"), "envoy/authz/allow");
    }

    #[test]
    fn a_query_must_be_a_reference() {
        assert_eq!(plugin(r#"query: data.a["b.c"].d"#).unwrap().deciding.path, ["a", "b.c", "d"]);
        for bad in ["query: data.a == true", "query: input.a", "query: data.a\npath: a"] {
            assert!(plugin(bad).unwrap_err().to_string().contains("query"), "{bad}");
        }
    }

    #[test]
    fn a_misspelt_key_gets_a_suggestion() {
        assert_eq!(
            plugin("dry_run: true").unwrap().warnings,
            [r#"plugins.envoy_ext_authz_grpc.dry_run is not a setting and has no effect; did you mean "dry-run"?"#]
        );
        let error = parse("plugins: {envoy_ext_auth_grpc: {}}", &[]).unwrap_err().to_string();
        assert!(error.contains(r#"did you mean "envoy_ext_authz_grpc"?"#), "{error}");
    }

    #[test]
    fn every_bad_setting_is_reported_at_once() {
        let text = "decision_logs: {console: 3}\nplugins: {envoy_ext_authz_grpc: {addr: nowhere, dry-run: 3}}";
        let error = parse(text, &[]).unwrap_err();
        assert_eq!(error.0.len(), 3, "{error}");
        assert_eq!(error.0[2], "decision_logs.console must be true or false");
    }

    #[test]
    fn a_feature_that_is_switched_off_is_not_refused() {
        assert!(parse("status: {console: false}\nservices: []", &[]).is_ok());
    }
}
