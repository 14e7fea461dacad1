//! How a sidecar's policy is managed while it runs: through its API, and by discovery.

use regogate_rego::{Source, package_of};

use super::Files;
use crate::config::ProtectedPackages;

/// The default is a policy that only its files and bundles change.
#[derive(Debug, Clone, Default)]
pub struct Management {
    /// The configuration is not known yet, so the policy never becomes ready.
    pub awaits_discovery: bool,
    /// Whether [`LivePolicy::write`](super::LivePolicy::write) takes any.
    pub takes_writes: bool,
    /// Those whose modules are neither written nor shown.
    pub protected_packages: ProtectedPackages,
    /// The place under `data` of the rule that decides who may call the API, if one does.
    pub authorization: Option<Vec<String>>,
}

impl Management {
    /// The data, with only the modules whose package holds the rule of `authorization`.
    pub(super) fn authorization_alone(&self, mut files: Files) -> Option<Files> {
        let rule = self.authorization.as_ref()?;
        files.sources.retain(|source: &Source| package_of(source).is_ok_and(|package| rule.starts_with(&package)));
        Some(files)
    }
}
