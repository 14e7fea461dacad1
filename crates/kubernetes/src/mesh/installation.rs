//! What the chart has installed. It gives this as JSON to the webhook, and in an annotation to the kubectl plugin.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::Deserialize;

use super::{Mode, Pod};

/// On the MutatingWebhookConfiguration.
pub const INSTALLATION_ANNOTATION: &str = "regogate.io/installation";
const SYSTEM_NAMESPACES: [&str; 3] = ["kube-system", "kube-public", "kube-node-lease"];

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Installation {
    /// The start of its objects' names.
    pub release: String,
    pub namespace: String,
    /// The baseline's ConfigMap, in `namespace`.
    pub baseline: Option<String>,
    /// `None` if the chart leaves Istio's objects out.
    pub istio: Option<IstioWiring>,
    pub gateways: Vec<ListedGateway>,
    /// Inbound ports that a pod may take out of Istio's capture, and still count as protected.
    pub uncaptured_ports: Vec<u16>,
    pub lacks_controller: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IstioWiring {
    pub root_namespace: String,
    /// What the mesh configuration must hold. The sidecars' is the first.
    pub providers: Vec<Provider>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Provider {
    pub name: String,
    /// `NAMESPACE/HOST`.
    pub service: String,
}

/// A gateway that asks the shared authorizer.
#[derive(Debug, Clone, Deserialize)]
pub struct ListedGateway {
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl Installation {
    /// The name of the webhook's Deployment and of its configurations.
    pub fn webhook_name(&self) -> String {
        format!("{}-webhook", self.release)
    }

    /// Whether the namespace is one that never gets sidecars, whatever its labels.
    pub fn spares(&self, namespace: &str) -> bool {
        namespace == self.namespace || SYSTEM_NAMESPACES.contains(&namespace)
    }

    /// Without the controller a lock holds at admission, but no sidecar hears of it.
    pub fn mode_of_sidecars(&self, mode: Mode) -> Mode {
        if self.lacks_controller && mode == Mode::Locked { Mode::Enforce } else { mode }
    }

    pub fn is_gateway(&self, pod: &Pod) -> bool {
        let selects = |gateway: &ListedGateway| gateway.labels.iter().all(|(key, value)| pod.label(key) == Some(value));
        self.gateways
            .iter()
            .any(|gateway| pod.metadata.namespace.as_ref() == Some(&gateway.namespace) && selects(gateway))
    }

    pub fn is_authorizer(&self, pod: &Pod) -> bool {
        pod.namespace().is_some_and(|namespace| namespace == self.namespace)
            && pod.label("app.kubernetes.io/name") == Some("regogate")
            && pod.label("app.kubernetes.io/component") == Some("authorizer")
    }
}
