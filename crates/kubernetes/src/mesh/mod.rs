//! What the lock, the controller and the kubectl plugin know of a cluster: its pods, namespaces and ConfigMaps.

mod capture;
mod error;
mod installation;
mod inventory;
mod pod;
#[cfg(test)]
pub mod samples;
mod summary;

pub use capture::gaps;
pub use error::brief;
pub use installation::{INSTALLATION_ANNOTATION, Installation, IstioWiring};
pub use inventory::{Inventory, Key, Store, key_of};
pub use pod::{Container, Pod};
pub use summary::{ConfigMapSummary, Mode, NamespaceSummary, PodSummary, Sidecar};

/// `enabled` on a namespace asks for sidecars, and `disabled` on a pod opts out.
pub const INJECTION_LABEL: &str = "opa-istio-injection";
/// Istio asks the sidecar only about pods that have it.
pub const INJECTED_LABEL: &str = "regogate.io/injected";
/// On a namespace.
pub const MODE_LABEL: &str = "regogate.io/mode";
/// The controller's annotation. A change of it has the kubelet refresh the pod's mounts at once.
pub const DELIVERED_ANNOTATION: &str = "regogate.io/delivered";

pub const SIDECAR_CONTAINER: &str = "opa-istio";
pub const PROXY_CONTAINER: &str = "istio-proxy";
/// The first sets up Istio's capture. With Istio's CNI plugin, the second checks it instead.
pub const CAPTURE_CONTAINERS: [&str; 2] = ["istio-init", "istio-validation"];

/// The ConfigMaps that the controller keeps in a namespace.
pub const BASELINE_COPY: &str = "regogate-baseline";
pub const MODE_CONFIGMAP: &str = "regogate-mode";
/// The label and value that mark them as the controller's.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "regogate");

/// The key of a sidecar's configuration in its ConfigMap.
pub const CONFIG_KEY: &str = "config.yaml";
