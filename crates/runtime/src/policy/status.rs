//! How loading has gone: for the status endpoint, the metrics and OPA's status reports.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::{FailedTestsError, PolicyError};

/// The active policy, and what has become of attempts to replace it.
#[derive(Debug, Clone, Serialize)]
pub struct PolicyStatus {
    /// Of the active policy. Empty until it is ready.
    pub revision: String,
    /// When the active policy took over.
    #[serde(serialize_with = "time")]
    pub loaded_at: SystemTime,
    /// How long it took to compile and test.
    #[serde(rename = "load_time_seconds", serialize_with = "seconds")]
    pub load_time: Duration,
    /// False until every bundle of the configuration is active.
    pub ready: bool,
    /// Policies that became active, after the first.
    pub reloads: u64,
    /// Versions of the files or of a bundle that were refused.
    pub failed_reloads: u64,
    /// The latest of the failures that nothing has put right since.
    pub last_error: Option<Failure>,
    /// Up to ten tests that fail in the active policy, as when its data no longer has a user whom they name.
    pub failing_tests: Vec<String>,
    /// By name.
    pub bundles: BTreeMap<String, BundleStatus>,
    /// Of the bundle that the configuration comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub discovery: Option<BundleStatus>,
}

/// A load that failed.
#[derive(Debug, Clone, Serialize)]
pub struct Failure {
    /// The error's text.
    pub message: String,
    /// When it failed.
    #[serde(serialize_with = "time")]
    pub at: SystemTime,
    /// At most ten.
    pub failing_tests: Vec<String>,
}

/// In OPA's schema.
#[derive(Debug, Clone, Default, Serialize)]
pub struct BundleStatus {
    /// Its key under `bundles`, or its path.
    pub name: String,
    /// From the manifest of the active version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub active_revision: String,
    /// `snapshot` or `delta`, once a version is active.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<&'static str>,
    /// Of the last download, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<usize>,
    /// When a version last became active.
    #[serde(serialize_with = "time_or_never")]
    pub last_successful_activation: Option<SystemTime>,
    /// When the service last sent a tarball.
    #[serde(serialize_with = "time_or_never")]
    pub last_successful_download: Option<SystemTime>,
    /// When the service last answered, if only that nothing had changed.
    #[serde(serialize_with = "time_or_never")]
    pub last_successful_request: Option<SystemTime>,
    /// When the service was last asked.
    #[serde(serialize_with = "time_or_never")]
    pub last_request: Option<SystemTime>,
    /// `bundle_error`, while the last attempt has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
    /// Why the last attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The service's status code, if that was the failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_code: Option<u16>,
    /// Of the active version's bytes.
    #[serde(skip)]
    pub(super) digest: String,
    #[serde(skip)]
    pub(super) failure: Option<Failure>,
}

impl Failure {
    pub(super) fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), at: SystemTime::now(), failing_tests: Vec::new() }
    }
}

impl From<&PolicyError> for Failure {
    fn from(error: &PolicyError) -> Self {
        match error {
            PolicyError::Tests { failed: tests, .. } => {
                Self { failing_tests: tests.names().map(String::from).collect(), ..Self::new(error) }
            }
            other => Self::new(other),
        }
    }
}

/// The status, and what it takes to keep `last_error` right.
pub(super) struct StatusTracker {
    status: PolicyStatus,
    /// Of the files on disk.
    pub local_failure: Option<Failure>,
    /// Of the baseline, alone or with the policy.
    pub baseline_failure: Option<Failure>,
    /// Of data that was written, and answered before it was compiled.
    pub write_failure: Option<Failure>,
    /// Another configuration's policy serves until this one is ready.
    pub has_predecessor: bool,
}

impl StatusTracker {
    pub fn new() -> Self {
        let status = PolicyStatus {
            revision: String::new(),
            loaded_at: SystemTime::now(),
            load_time: Duration::ZERO,
            ready: false,
            reloads: 0,
            failed_reloads: 0,
            last_error: None,
            failing_tests: Vec::new(),
            bundles: BTreeMap::new(),
            discovery: None,
        };
        Self { status, local_failure: None, baseline_failure: None, write_failure: None, has_predecessor: false }
    }

    pub fn status(&self) -> PolicyStatus {
        let failures = self.status.bundles.values().flat_map(|bundle| &bundle.failure).chain(&self.local_failure);
        let failures = failures.chain(&self.baseline_failure).chain(&self.write_failure);
        let failures = failures.chain(self.status.discovery.iter().flat_map(|bundle| &bundle.failure));
        PolicyStatus { last_error: failures.max_by_key(|failure| failure.at).cloned(), ..self.status.clone() }
    }

    pub fn is_ready(&self) -> bool {
        self.status.ready
    }

    pub fn is_active(&self, bundle: &str, digest: &str) -> bool {
        self.status.bundles.get(bundle).is_some_and(|bundle| bundle.digest == digest)
    }

    pub fn bundle(&mut self, name: &str) -> &mut BundleStatus {
        let unheard_of = || BundleStatus { name: name.into(), ..BundleStatus::default() };
        self.status.bundles.entry(name.into()).or_insert_with(unheard_of)
    }

    pub fn activated(&mut self, revision: &str, loaded_at: SystemTime, load_time: Duration) {
        let status = &mut self.status;
        status.reloads += u64::from(status.ready);
        status.revision = revision.into();
        status.loaded_at = loaded_at;
        status.load_time = load_time;
        status.ready = true;
    }

    pub fn set_discovery(&mut self, bundle: Option<BundleStatus>) {
        self.status.discovery = bundle;
    }

    /// Of a bundle or the baseline, which a policy that is not ready is waiting for.
    pub fn awaited_failure(&self) -> Option<&Failure> {
        self.status.bundles.values().flat_map(|bundle| &bundle.failure).chain(&self.baseline_failure).next()
    }

    pub fn set_failing_tests(&mut self, tests: &FailedTestsError) {
        self.status.failing_tests = tests.names().map(String::from).collect();
    }

    pub fn set_baseline_failure(&mut self, error: Option<&PolicyError>) {
        self.baseline_failure = error.map(Into::into);
        self.status.failed_reloads += u64::from(error.is_some());
    }

    pub fn count_refusal(&mut self) {
        self.status.failed_reloads += 1;
    }
}

impl BundleStatus {
    pub(super) fn set_failure(&mut self, failure: Option<Failure>, http_code: Option<u16>) {
        self.code = failure.as_ref().map(|_| "bundle_error");
        self.message = failure.as_ref().map(|failure| failure.message.clone());
        self.failure = failure;
        self.http_code = http_code;
    }
}

fn time<S: Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&jiff::Timestamp::try_from(*time).unwrap_or_default())
}

fn time_or_never<S: Serializer>(moment: &Option<SystemTime>, out: S) -> Result<S::Ok, S::Error> {
    match moment {
        Some(moment) => time(moment, out),
        None => out.serialize_str("0001-01-01T00:00:00Z"),
    }
}

fn seconds<S: Serializer>(duration: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(duration.as_secs_f64())
}
