//! The warnings that the sidecar logs when a policy loads.

use std::collections::HashSet;

use regogate_rego::lint::Linter;
use regogate_rego::{LoadWarning, Policy};
use regogate_runtime::config::Config;

use super::{BundleRoots, envoy_contract};

/// How many warnings one load logs.
const MAX_LOGGED: usize = 50;

/// Logs the mistakes of each policy that loads. After a change of data alone, it logs only those that are new.
pub struct MistakeLog {
    /// For the compiler.
    pub linter: Linter,
    rego_digest: Option<u64>,
    known: HashSet<String>,
}

impl MistakeLog {
    pub fn new(decision: &[String]) -> Self {
        Self { linter: Linter::new(envoy_contract(), Some(decision)), rego_digest: None, known: HashSet::new() }
    }

    /// `decision` is the path that is in force, which may have changed since `config` was read.
    pub fn report(&mut self, policy: &Policy, decision: &[String], config: &Config, expects_writes: bool) {
        let digest = Linter::digest_of(policy);
        if self.rego_digest.replace(digest) != Some(digest) {
            self.known.clear();
        }
        self.linter.set_decision(Some(decision));
        let roots = BundleRoots::of(policy, |name| config.bundles.sources.iter().any(|bundle| bundle.name == name));
        // A bundle may put data at or under a path that leads to its root, too.
        let is_on_a_root =
            |path: &[&str]| roots.0.iter().any(|root| root.iter().zip(path).all(|(own, key)| own == key));
        let warnings = self.linter.warnings(policy, &|path| expects_writes || is_on_a_root(path));
        let mut new = warnings.iter().filter(|warning| !self.known.contains(&warning.to_string()));
        for warning in new.by_ref().take(MAX_LOGGED) {
            tracing::warn!(line = %warning.place, "{}.", warning.message);
        }
        if let more @ 1.. = new.count() {
            tracing::warn!(more, "The policy has more warnings. `regogate check` prints them all.");
        }
        self.known = warnings.iter().map(LoadWarning::to_string).collect();
    }
}
