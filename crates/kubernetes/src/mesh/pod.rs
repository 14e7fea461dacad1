//! The fields of a pod that regogate reads. The rest is skipped as it is parsed.

use k8s_openapi::NamespaceResourceScope;
use kube::api::ObjectMeta;
use serde::Deserialize;

const METRICS_PORT_NAME: &str = "authz-metrics";
const AUTHORIZER_METRICS_PORT_NAME: &str = "metrics";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub host_network: bool,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
    volumes: Vec<Volume>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: String,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: Vec<Named>,
    /// `Always` makes an init container a native sidecar.
    pub restart_policy: String,
    /// Of an ephemeral container: the one whose processes it sees.
    pub target_container_name: String,
    ports: Vec<Port>,
    volume_mounts: Vec<VolumeMount>,
    security_context: SecurityContext,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeMount {
    name: String,
    mount_path: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct SecurityContext {
    privileged: bool,
    capabilities: Capabilities,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    add: Vec<String>,
}

/// Also a source of a projected volume.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    config_map: Option<Named>,
    projected: Projection,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Projection {
    sources: Vec<Volume>,
}

impl Pod {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Init containers and ordinary ones.
    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers().find(|container| container.name == name)
    }

    /// Those that run for as long as the pod does.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        let native_sidecars = self.spec.init_containers.iter().filter(|container| container.restart_policy == "Always");
        native_sidecars.chain(&self.spec.containers)
    }

    /// The path and name of each ConfigMap that the container mounts.
    pub fn mounted_configmaps<'a>(&'a self, container: &'a Container) -> impl Iterator<Item = (&'a str, &'a str)> {
        container.volume_mounts.iter().flat_map(|mount| {
            let volumes = self.spec.volumes.iter().filter(|volume| volume.name == mount.name);
            let sources = volumes.flat_map(|volume| std::iter::once(volume).chain(&volume.projected.sources));
            sources.filter_map(|source| Some((mount.mount_path.as_str(), source.config_map.as_ref()?.name.as_str())))
        })
    }
}

impl Container {
    /// Of a sidecar or the authorizer.
    pub fn metrics_port(&self) -> Option<u16> {
        let is_metrics = |port: &&Port| port.name == METRICS_PORT_NAME || port.name == AUTHORIZER_METRICS_PORT_NAME;
        self.ports.iter().find(is_metrics).map(|port| port.container_port)
    }

    /// Whether it may change the pod's packet rules, and so undo Istio's capture.
    pub fn administers_the_network(&self) -> bool {
        let grants_it = |capability: &String| {
            matches!(capability.to_ascii_uppercase().trim_start_matches("CAP_"), "NET_ADMIN" | "ALL")
        };
        self.security_context.privileged || self.security_context.capabilities.add.iter().any(grants_it)
    }
}

impl k8s_openapi::Resource for Pod {
    const API_VERSION: &'static str = "v1";
    const GROUP: &'static str = "";
    const KIND: &'static str = "Pod";
    const VERSION: &'static str = "v1";
    const URL_PATH_SEGMENT: &'static str = "pods";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Pod {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
