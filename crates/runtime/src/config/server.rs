//! The HTTP port: the sections `server` and `storage`, and the decisions that the port asks for.

use super::plugin::reference;
use super::section::Section;

/// The bounds of OPA's `http_request_duration_seconds`.
const BUCKETS: [f64; 10] = [1e-6, 5e-6, 1e-5, 5e-5, 1e-4, 5e-4, 1e-3, 0.01, 0.1, 1.0];
const MAX_QUERY_BYTES: usize = 16 << 20;
/// OPA's limit. A client may send all of its data in one write.
const MAX_WRITE_BYTES: usize = 256 << 20;

/// The HTTP port.
#[derive(Debug, Clone, PartialEq)]
pub struct HttpSettings {
    /// Whether the Data API and the status are served beyond loopback and Unix addresses.
    pub allow_remote_queries: bool,
    /// Whether policy and data may be written. Where it is not set, the flags decide.
    pub allow_writes: Option<bool>,
    /// Whether writes, and so queries too, are served beyond loopback and Unix addresses.
    pub allow_remote_writes: bool,
    /// Of a query's body.
    pub query_limits: BodyLimits,
    /// Of a write's body.
    pub write_limits: BodyLimits,
    /// The upper bounds of the histogram of durations, in seconds.
    pub duration_buckets: Vec<f64>,
    /// Those that `/v1/policies` neither shows nor changes.
    pub protected_packages: ProtectedPackages,
    /// The place under `data` that `POST /` answers with.
    pub default_decision: Vec<String>,
    /// The place under `data` that says who may call, with `--authorization=basic`.
    pub authorization_decision: Vec<String>,
    /// `storage.disk` is given, so whoever writes expects the data to outlive the process.
    pub asks_for_disk: bool,
}

/// How large a request's body may be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BodyLimits {
    /// As it arrives.
    pub bytes: usize,
    /// Once it is unpacked, if it is gzipped.
    pub unzipped_bytes: usize,
}

/// `server.apis.policy`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProtectedPackages {
    protected: Vec<Vec<String>>,
    allowed: Vec<Vec<String>>,
}

impl ProtectedPackages {
    /// The longest entry that is `package` or above it decides, and a tie protects.
    pub fn covers(&self, package: &[String]) -> bool {
        let longest =
            |entries: &[Vec<String>]| entries.iter().filter(|entry| package.starts_with(entry)).map(Vec::len).max();
        let protected = longest(&self.protected);
        protected.is_some() && protected >= longest(&self.allowed)
    }
}

pub fn read(root: &mut Section) -> HttpSettings {
    let mut section = root.section("server");
    let mut decoding = section.section("decoding");
    let mut gzip = decoding.section("gzip");
    let max_length = decoding.size("max_length");
    let max_unzipped = gzip.size("max_length");
    let limits = |default| {
        let bytes = max_length.unwrap_or(default);
        BodyLimits { bytes, unzipped_bytes: max_unzipped.unwrap_or(bytes) }
    };
    let allow_writes = section.optional_flag("allow_writes");
    let allow_remote_writes = section.flag("allow_remote_writes");
    if allow_remote_writes && allow_writes == Some(false) {
        section.error("allow_remote_writes", "contradicts allow_writes, which is false");
    }
    let settings = HttpSettings {
        allow_remote_queries: section.flag("allow_remote_queries") || allow_remote_writes,
        allow_writes: allow_writes.or(allow_remote_writes.then_some(true)),
        allow_remote_writes,
        query_limits: limits(MAX_QUERY_BYTES),
        write_limits: limits(MAX_WRITE_BYTES),
        duration_buckets: duration_buckets(section.section("metrics")),
        protected_packages: protected_packages(section.section("apis")),
        default_decision: root.decision("default_decision", "system/main"),
        authorization_decision: root.decision("default_authorization_decision", "system/authz/allow"),
        asks_for_disk: asks_for_disk(root.section("storage")),
    };
    // This tunes a compression that is not here, and changes no answer.
    section.get("encoding");
    if section.get("logger_plugin").is_some() {
        section.warn("logger_plugin", "has no effect: the log goes to standard error");
    }
    [gzip, decoding, section].into_iter().for_each(Section::finish);
    settings
}

fn duration_buckets(mut metrics: Section) -> Vec<f64> {
    let mut prometheus = metrics.section("prom");
    let mut histogram = prometheus.section("http_request_duration_seconds");
    let buckets = histogram.buckets("buckets", &BUCKETS);
    [histogram, prometheus, metrics].into_iter().for_each(Section::finish);
    buckets
}

fn protected_packages(mut apis: Section) -> ProtectedPackages {
    let mut policy = apis.section("policy");
    let protected = packages(&mut policy, "protected_packages").unwrap_or_else(|| vec![vec!["system".into()]]);
    let allowed = packages(&mut policy, "allowed_packages").unwrap_or_default();
    let packages = ProtectedPackages { protected, allowed };
    if !packages.covers(&["system".into()]) {
        policy.warn("protected_packages", "leaves out system, so whoever may write policies can replace system.authz");
    }
    policy.finish_strictly();
    apis.finish();
    packages
}

fn packages(section: &mut Section, name: &'static str) -> Option<Vec<Vec<String>>> {
    section.get(name)?;
    let entries = section.texts(name);
    let parse = |entry: &String| {
        let package = reference(&format!("data.{entry}"));
        if package.is_none() {
            section.error(name, format!("holds {entry:?}, which is not the name of a package, such as system.authz"));
        }
        package
    };
    Some(entries.iter().filter_map(parse).collect())
}

fn asks_for_disk(mut storage: Section) -> bool {
    let is_asked_for = storage.section("disk").is_given();
    if is_asked_for {
        storage.warn("disk", "is not used: policy and data stay in memory, and are loaded again at each start");
    }
    storage.finish();
    is_asked_for
}

#[cfg(test)]
mod tests {
    use crate::config::ConfigSource;

    fn protects(policy: &str, package: &str) -> bool {
        let config = ConfigSource::default().parse(&format!("server: {{apis: {{policy: {policy}}}}}")).unwrap();
        config.server.protected_packages.covers(&package.split('.').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_longest_entry_decides_whether_a_package_is_protected() {
        assert!(protects("{}", "system.authz"));
        assert!(!protects("{}", "systems"));
        assert!(!protects("{protected_packages: []}", "system.authz"));
        assert!(!protects("{allowed_packages: [system.log]}", "system.log.mask"));
        assert!(protects("{allowed_packages: [system.log]}", "system.authz"));
        assert!(protects("{protected_packages: [a], allowed_packages: [a]}", "a.b"));
        assert!(protects(r#"{protected_packages: ['a["b-c"]']}"#, "a.b-c"));
    }

    #[test]
    fn refusals_name_the_setting() {
        for (server, message) in [
            ("{apis: {policy: {protected_packages: ['']}}}", "protected_packages holds \"\""),
            ("{apis: {policy: {protected_packages: [a b]}}}", "protected_packages holds \"a b\""),
            ("{apis: {policy: {protected_packages: [a/b]}}}", "protected_packages holds \"a/b\""),
            ("{apis: {policy: {protected_package: [a]}}}", "did you mean \"protected_packages\""),
            ("{allow_writes: false, allow_remote_writes: true}", "allow_remote_writes contradicts"),
            ("{metrics: {prom: {http_request_duration_seconds: {buckets: [2, 1]}}}}", "increasing numbers"),
        ] {
            let error = ConfigSource::default().parse(&format!("server: {server}")).unwrap_err().to_string();
            assert!(error.contains(message), "{server}: {error}");
        }
    }
}
