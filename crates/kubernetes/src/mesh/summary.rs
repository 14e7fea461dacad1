//! The little that is kept of each namespace, ConfigMap and pod.

use std::net::{IpAddr, SocketAddr};

use aws_lc_rs::digest::{Context, SHA256};
use data_encoding::HEXLOWER;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use regogate_runtime::policy::Files;

use super::{
    CONFIG_KEY, Container, DELIVERED_ANNOTATION, INJECTED_LABEL, INJECTION_LABEL, Installation, MANAGED_BY, MODE_LABEL,
    Pod, SIDECAR_CONTAINER, gaps,
};

const AUTHORIZER_CONTAINER: &str = "authorizer";
/// A service account's token is mounted here, with the cluster's CA from a ConfigMap.
const TOKEN_PATHS: &str = "/var/run/secrets/";
const DIGEST_BYTES: usize = 12;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    Audit,
    #[default]
    Enforce,
    Locked,
}

impl Mode {
    pub fn parse(name: &str) -> Option<Self> {
        [Self::Audit, Self::Enforce, Self::Locked].into_iter().find(|mode| mode.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Audit => "audit",
            Self::Enforce => "enforce",
            Self::Locked => "locked",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct NamespaceSummary {
    /// For injection.
    pub is_labelled: bool,
    pub is_terminating: bool,
    pub mode: Mode,
    /// Its label is from before the chart refused such values. The mode is then `Enforce`.
    pub has_unknown_mode: bool,
}

impl NamespaceSummary {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let label = |key: &str| metadata.labels.as_ref()?.get(key);
        let mode = label(MODE_LABEL).map(|name| Mode::parse(name));
        Self {
            is_labelled: label(INJECTION_LABEL).is_some_and(|value| value == "enabled"),
            is_terminating: metadata.deletion_timestamp.is_some(),
            mode: mode.flatten().unwrap_or_default(),
            has_unknown_mode: mode == Some(None),
        }
    }
}

#[derive(Debug, Clone)]
pub struct ConfigMapSummary {
    pub resource_version: String,
    /// Of all its keys and values.
    pub content_digest: String,
    /// What a sidecar reports once it has loaded this as its policy or baseline.
    pub policy_digest: String,
    /// The same for its configuration. Empty if there is none.
    pub config_digest: String,
    /// By the controller.
    pub is_managed: bool,
}

impl ConfigMapSummary {
    pub fn of(configmap: &ConfigMap) -> Self {
        let texts = configmap.data.iter().flatten().map(|(key, text)| (key.as_str(), text.as_bytes()));
        let binaries = configmap.binary_data.iter().flatten().map(|(key, bytes)| (key.as_str(), bytes.0.as_slice()));
        let files = texts.chain(binaries);
        let config = files.clone().find(|(key, _)| *key == CONFIG_KEY);
        let (label, manager) = MANAGED_BY;
        Self {
            resource_version: configmap.resource_version().unwrap_or_default(),
            content_digest: digest(files.clone().flat_map(|(key, bytes)| [key.as_bytes(), bytes])),
            policy_digest: Files::digest(files),
            config_digest: config.map(|file| Files::digest([file])).unwrap_or_default(),
            is_managed: configmap.labels().get(label).is_some_and(|value| value == manager),
        }
    }
}

pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    HEXLOWER.encode(context.finish().as_ref().get(..DIGEST_BYTES).unwrap_or_default())
}

#[derive(Debug, Clone)]
pub struct PodSummary {
    pub uid: String,
    /// The controller's annotation.
    pub delivered: Option<String>,
    /// Why its requests go unchecked.
    pub gap: Option<String>,
    /// It asks the shared authorizer.
    pub is_gateway: bool,
    pub sidecar: Option<Box<Sidecar>>,
}

/// A pod's regogate container: an injected sidecar, or the shared authorizer.
#[derive(Debug, Clone)]
pub struct Sidecar {
    pub is_authorizer: bool,
    /// The path and name of each ConfigMap that it mounts.
    mounts: Box<[(Box<str>, Box<str>)]>,
    pub expects_baseline: bool,
    pub metrics_port: Option<u16>,
    ip: Option<IpAddr>,
    pub istio_revision: Option<Box<str>>,
}

impl PodSummary {
    /// `None` for a pod that has ended or is being deleted.
    pub fn of(pod: &Pod, installation: &Installation) -> Option<Self> {
        if pod.metadata.deletion_timestamp.is_some() || matches!(&*pod.status.phase, "Succeeded" | "Failed") {
            return None;
        }
        let is_authorizer = installation.is_authorizer(pod);
        let container = match is_authorizer {
            true => pod.container(AUTHORIZER_CONTAINER),
            // Without the label it is another injector's, such as OPA's own.
            false => pod.container(SIDECAR_CONTAINER).filter(|_| pod.label(INJECTED_LABEL) == Some("true")),
        };
        let gaps = if is_authorizer { Vec::new() } else { gaps(pod, installation) };
        Some(Self {
            uid: pod.uid().unwrap_or_default(),
            delivered: pod.annotation(DELIVERED_ANNOTATION).map(String::from),
            gap: (!gaps.is_empty()).then(|| gaps.join("; ")),
            is_gateway: installation.is_gateway(pod),
            sidecar: container.map(|container| Box::new(Sidecar::of(pod, container, is_authorizer))),
        })
    }
}

impl Sidecar {
    fn of(pod: &Pod, container: &Container, is_authorizer: bool) -> Self {
        let mounts = pod.mounted_configmaps(container).filter(|(path, _)| !path.starts_with(TOKEN_PATHS));
        Self {
            is_authorizer,
            mounts: mounts.map(|(path, name)| (path.into(), name.into())).collect(),
            expects_baseline: container.args.iter().any(|argument| argument.split('=').next() == Some("--baseline")),
            metrics_port: container.metrics_port(),
            ip: pod.status.pod_ip.parse().ok(),
            istio_revision: pod.annotation("istio.io/rev").map(Into::into),
        }
    }

    pub fn configmaps(&self) -> impl Iterator<Item = &str> {
        self.mounts.iter().map(|(_, name)| &**name)
    }

    pub fn mounts(&self, configmap: &str) -> bool {
        self.configmaps().any(|name| name == configmap)
    }

    pub fn configmap_at(&self, path: &str) -> Option<&str> {
        self.mounts.iter().find(|(at, _)| **at == *path).map(|(_, name)| &**name)
    }

    /// `None` until the pod has started.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.ip?, self.metrics_port?))
    }
}
