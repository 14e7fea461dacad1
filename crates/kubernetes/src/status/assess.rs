//! Holds what a sidecar reports against what its namespace asks of it.

use std::net::SocketAddr;

use serde::{Serialize, Serializer};

use super::{Report, Wiring};
use crate::mesh::{Installation, Inventory, MODE_CONFIGMAP, Mode, PodSummary, SIDECAR_CONTAINER, Sidecar};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodState {
    Enforcing,
    DryRun,
    Audit,
    Unprotected,
    Unreachable,
}

impl PodState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforcing => "enforcing",
            Self::DryRun => "dry-run",
            Self::Audit => "audit",
            Self::Unprotected => "unprotected",
            Self::Unreachable => "unreachable",
        }
    }
}

impl Serialize for PodState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// An item of `status -o json`.
#[derive(Debug, Serialize)]
pub struct PodStatus {
    pub namespace: String,
    pub pod: String,
    pub state: PodState,
    /// Empty if no sidecar answered.
    pub revision: String,
    pub current: bool,
    /// Empty if all is well.
    pub reason: String,
}

/// A pod, and what it should have loaded.
#[derive(Debug)]
pub struct Subject {
    pub namespace: String,
    pub name: String,
    pub pod: PodSummary,
    mode: Mode,
    /// The chart names a baseline.
    needs_baseline: bool,
    // Each is `None` if its ConfigMap does not exist.
    policy_digest: Option<String>,
    baseline_digest: Option<String>,
    /// Empty if there is no configuration.
    config_digest: String,
}

/// The pods of labelled namespaces, in order. The authorizer's pods stand for the gateways that ask it.
pub fn subjects(inventory: &Inventory, installation: &Installation) -> Vec<Subject> {
    let mut subjects = Vec::new();
    for (namespace, name, pod) in inventory.pods.iter() {
        let labelled =
            inventory.namespace(namespace).filter(|found| found.is_labelled && !installation.spares(namespace));
        let is_authorizer = pod.sidecar.as_ref().is_some_and(|sidecar| sidecar.is_authorizer);
        if labelled.is_none() && !is_authorizer || pod.is_gateway && pod.gap.is_none() {
            continue;
        }
        let mounted = |path| inventory.configmaps.get(namespace, pod.sidecar.as_ref()?.configmap_at(path)?);
        let source =
            installation.baseline.as_ref().and_then(|name| inventory.configmaps.get(&installation.namespace, name));
        subjects.push(Subject {
            namespace: namespace.into(),
            name: name.into(),
            pod: pod.clone(),
            mode: labelled.map(|found| installation.mode_of_sidecars(found.mode)).unwrap_or_default(),
            needs_baseline: installation.baseline.is_some(),
            policy_digest: mounted("/policy").map(|found| found.policy_digest.clone()),
            baseline_digest: source.or(mounted("/baseline")).map(|found| found.policy_digest.clone()),
            config_digest: mounted("/config").map(|found| found.config_digest.clone()).unwrap_or_default(),
        });
    }
    subjects.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    subjects
}

impl Subject {
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.pod.sidecar.as_ref()?.metrics_address()
    }

    /// Whether there is a sidecar to ask. An unprotected pod is not asked: its address may be its node's.
    pub fn has_report(&self) -> bool {
        self.pod.gap.is_none() && self.metrics_address().is_some()
    }

    /// `report` is `None` where there is no sidecar to ask.
    pub fn assess(&self, report: Option<&anyhow::Result<Report>>, wiring: &Wiring) -> PodStatus {
        let sidecar = self.pod.sidecar.as_deref();
        let fault = wiring.worst_for_sidecars().filter(|_| sidecar.is_some_and(|sidecar| !sidecar.is_authorizer));
        let gap =
            self.pod.gap.clone().or(fault.filter(|fault| fault.leaves_unchecked).map(|fault| fault.message.clone()));
        let (state, problem) = match (gap, sidecar, report) {
            (Some(gap), ..) => (PodState::Unprotected, Some(gap)),
            (None, Some(sidecar), Some(Ok(report))) => (report.state, self.lag(sidecar, report)),
            (None, _, Some(Err(error))) => (PodState::Unreachable, Some(format!("{error:#}"))),
            (None, Some(sidecar), None) if sidecar.metrics_port.is_none() => {
                let reason = "its sidecar has no metrics port, so it is old or not injected: restart the pod";
                (PodState::Unreachable, Some(reason.into()))
            }
            (None, ..) => (PodState::Unreachable, Some("has not started".into())),
        };
        PodStatus {
            namespace: self.namespace.clone(),
            pod: self.name.clone(),
            state,
            revision: report.and_then(|report| Some(report.as_ref().ok()?.revision.clone())).unwrap_or_default(),
            current: problem.is_none(),
            reason: problem.or(fault.map(|fault| fault.message.clone())).unwrap_or_default(),
        }
    }

    /// Why the sidecar is behind.
    fn lag(&self, sidecar: &Sidecar, report: &Report) -> Option<String> {
        if self.needs_baseline && !sidecar.expects_baseline {
            return Some("was created before there was a baseline: restart the pod".into());
        }
        if self.mode == Mode::Audit && !sidecar.mounts(MODE_CONFIGMAP) {
            return Some("its sidecar does not read the namespace's mode: restart the pod".into());
        }
        if let (Some(name), None) = (sidecar.configmap_at("/policy"), &self.policy_digest) {
            return Some(format!("its ConfigMap {name} does not exist"));
        }
        if sidecar.expects_baseline && self.baseline_digest.is_none() {
            return Some("its baseline does not exist".into());
        }
        let differs = |wanted: &Option<String>, found: &String| wanted.as_ref().is_some_and(|wanted| wanted != found);
        let has_mode = match report.mode {
            Some(mode) => mode == self.mode || !sidecar.mounts(MODE_CONFIGMAP),
            None => (report.state == PodState::Audit) == (self.mode == Mode::Audit),
        };
        let parts = [
            ("policy", differs(&self.policy_digest, &report.policy_digest)),
            ("baseline", sidecar.expects_baseline && differs(&self.baseline_digest, &report.baseline_digest)),
            ("configuration", report.config_digest.as_ref().is_some_and(|found| *found != self.config_digest)),
            ("mode", !has_mode),
        ];
        let old: Vec<_> = parts.into_iter().filter_map(|(part, is_old)| is_old.then_some(part)).collect();
        let container = if sidecar.is_authorizer { "authorizer" } else { SIDECAR_CONTAINER };
        match (old.join(" and ").as_str(), report.is_refusing) {
            ("", _) if report.is_ready => None,
            ("", _) => Some(format!("is not ready, and denies every request: see the log of {container}")),
            (old, true) => Some(format!("has refused the latest {old}: see the log of {container}")),
            ("configuration", false) => {
                Some("does not have the latest configuration yet: some settings need a restart".into())
            }
            (old, false) => Some(format!("does not have the latest {old} yet")),
        }
    }
}
