//! What a sidecar says of itself, on its page of metrics.

use std::time::Duration;

use anyhow::Context;

use super::PodState;
use crate::mesh::Mode;

/// A sidecar's page has some 10 KiB. What answers at a pod's port is a tenant's, and may never stop.
pub const MAX_PAGE_BYTES: usize = 1 << 20;
pub const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub struct Report {
    pub state: PodState,
    pub revision: String,
    pub policy_digest: String,
    pub baseline_digest: String,
    pub config_digest: Option<String>,
    pub mode: Option<Mode>,
    pub is_ready: bool,
    /// It has refused the latest files that it was given.
    pub is_refusing: bool,
}

impl Report {
    pub fn parse(page: &[u8]) -> anyhow::Result<Self> {
        let page = String::from_utf8_lossy(page);
        let has_line = |wanted: &str| page.lines().any(|line| line == wanted);
        let labels = page
            .lines()
            .find_map(|line| line.strip_prefix("regogate_enforcement_info{")?.strip_suffix("} 1"))
            .context("its metrics do not say what it enforces")?;
        // No value that is read here has a comma or a quote in it.
        let label = |name: &str| {
            labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
        };
        let text = |name: &str| label(name).unwrap_or_default().to_owned();
        let states = [PodState::Enforcing, PodState::DryRun, PodState::Audit];
        let state = states.into_iter().find(|state| label("state") == Some(state.name()));
        Ok(Self {
            state: state.context("its metrics name an unknown state")?,
            revision: text("revision"),
            policy_digest: text("policy_digest"),
            baseline_digest: text("baseline_digest"),
            config_digest: label("config_digest").map(String::from),
            mode: label("mode").and_then(Mode::parse),
            is_ready: !has_line("regogate_policy_ready 0"),
            is_refusing: has_line("regogate_policy_load_failing 1"),
        })
    }
}
