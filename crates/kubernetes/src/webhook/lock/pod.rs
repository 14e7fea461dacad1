//! The ways in which a pod could escape checking. Each message can follow "the pod".

use serde::Deserialize;

use crate::mesh::{
    CAPTURE_CONTAINERS, Container, INJECTION_LABEL, Installation, PROXY_CONTAINER, Pod, SIDECAR_CONTAINER, gaps,
};

const DRY_RUN_ANNOTATION: &str = "regogate.io/dry-run";
/// A label or an annotation.
const ISTIO_INJECTION: &str = "sidecar.istio.io/inject";
/// Where Istio lists the containers that it injected.
const STATUS_ANNOTATION: &str = "sidecar.istio.io/status";
/// Where Istio records what a pod's own container `istio-proxy` or `istio-init` changed of the injected one.
const OVERRIDES_ANNOTATION: &str = "proxy.istio.io/overrides";
const REPLACING_ANNOTATIONS: [&str; 2] = ["sidecar.istio.io/proxyImage", "sidecar.istio.io/bootstrapOverride"];
const PROXY_CONFIG_ANNOTATION: &str = "proxy.istio.io/config";
/// Keys of that annotation that run another Envoy, or configure it from elsewhere. In lower case, without `_`.
const REPLACING_SETTINGS: [&str; 4] =
    ["discoveryaddress", "binarypath", "customconfigfile", "proxybootstraptemplatepath"];
/// A pod can give these to Istio's containers as `proxyMetadata`.
const DISABLING_VARIABLES: [&str; 4] = ["DISABLE_ENVOY", "DRY_RUN", "SKIP_RULE_APPLY", "CLEANUP_ONLY"];

pub fn escapes(pod: &Pod, installation: &Installation) -> Vec<String> {
    let mut escapes = gaps(pod, installation);
    // Istio's own controllers and charts write a gateway's proxy, with no injection or with overrides.
    if !installation.is_gateway(pod) {
        if pod.label(INJECTION_LABEL) == Some("disabled") && pod.container(SIDECAR_CONTAINER).is_some() {
            escapes.push(format!("has the label {INJECTION_LABEL}=disabled"));
        }
        escapes.extend(dry_run(pod));
        escapes.extend(proxy_annotations(pod));
        let injected = injected_by_istio(pod);
        let istios = pod.containers().filter(|container| is_istios(&container.name));
        escapes.extend(istios.filter_map(|container| altered_container(container, &injected)));
    }
    let own_containers = pod.containers().filter(|container| !is_istios(&container.name));
    for container in own_containers.chain(&pod.spec.ephemeral_containers) {
        if container.administers_the_network() {
            let name = &container.name;
            escapes.push(format!(
                "has a container {name} that is privileged or has NET_ADMIN, and could undo Istio's capture"
            ));
        }
    }
    escapes.extend(pod.spec.ephemeral_containers.iter().filter_map(intruding_debugger));
    escapes
}

/// The image is the one thing of a running container that can be changed.
pub fn replaced_images<'a>(old: &'a Pod, new: &'a Pod) -> impl Iterator<Item = String> + 'a {
    let is_replaced =
        |container: &&Container| old.container(&container.name).is_some_and(|was| was.image != container.image);
    let guarded = new.containers().filter(|container| is_guarded(&container.name));
    guarded.filter(is_replaced).map(|container| format!("changes the image of {}", container.name))
}

fn is_istios(name: &str) -> bool {
    name == PROXY_CONTAINER || CAPTURE_CONTAINERS.contains(&name)
}

fn is_guarded(name: &str) -> bool {
    name == SIDECAR_CONTAINER || is_istios(name)
}

/// The sidecar's arguments also show a dry run that is the whole mesh's default.
fn dry_run(pod: &Pod) -> Option<String> {
    let is_annotated =
        pod.annotation(DRY_RUN_ANNOTATION).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    let mut arguments = pod.container(SIDECAR_CONTAINER).into_iter().flat_map(|sidecar| &sidecar.args);
    (is_annotated || arguments.any(|argument| argument.contains(".dry-run=true")))
        .then(|| format!("is a dry run: set the annotation {DRY_RUN_ANNOTATION} to \"false\""))
}

fn proxy_annotations(pod: &Pod) -> Vec<String> {
    let mut escapes = Vec::new();
    if pod.label(ISTIO_INJECTION).or(pod.annotation(ISTIO_INJECTION)).is_some_and(|value| value != "true") {
        escapes.push(format!("turns off Istio's injection with {ISTIO_INJECTION}"));
    }
    for annotation in REPLACING_ANNOTATIONS.into_iter().filter(|key| pod.annotation(key).is_some()) {
        escapes.push(format!("replaces Istio's proxy with the annotation {annotation}"));
    }
    let settings = pod.annotation(PROXY_CONFIG_ANNOTATION).unwrap_or_default().to_ascii_lowercase().replace('_', "");
    if REPLACING_SETTINGS.iter().any(|setting| settings.contains(setting)) {
        escapes
            .push(format!("replaces Istio's proxy or its control plane with the annotation {PROXY_CONFIG_ANNOTATION}"));
    }
    if pod.annotation(OVERRIDES_ANNOTATION).is_some_and(overrides_the_program) {
        escapes.push("sets the image, command, arguments or environment of one of Istio's containers".into());
    }
    escapes
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overrides {
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

/// Resources, mounts and hooks may be overridden.
fn overrides_the_program(text: &str) -> bool {
    let Ok(overrides) = serde_json::from_str::<Overrides>(text) else { return true };
    overrides.containers.iter().chain(&overrides.init_containers).any(|container| {
        !(container.image.is_empty()
            && container.command.is_empty()
            && container.args.is_empty()
            && container.env.is_empty())
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InjectionStatus {
    containers: Option<Vec<String>>,
    init_containers: Option<Vec<String>>,
}

/// A pod could give its own container the name of one that this mesh does not inject, such as `istio-validation`.
fn injected_by_istio(pod: &Pod) -> Vec<String> {
    let text = pod.annotation(STATUS_ANNOTATION).unwrap_or_default();
    let status: InjectionStatus = serde_json::from_str(text).unwrap_or_default();
    status.containers.into_iter().chain(status.init_containers).flatten().collect()
}

fn altered_container(container: &Container, injected: &[String]) -> Option<String> {
    let name = &container.name;
    let program = if name == PROXY_CONTAINER { "proxy" } else { "istio-iptables" };
    // With Istio's CNI plugin, `istio-validation` rightly applies no rules.
    let applies_no_rules = |argument: &String| {
        argument == "-n"
            || ["--dry-run", "--skip-rule-apply", "--cleanup-only"].iter().any(|flag| argument.starts_with(flag))
    };
    if !injected.contains(name)
        || !container.command.is_empty()
        || container.args.first().is_none_or(|first| first != program)
        || name == "istio-init" && container.args.iter().any(applies_no_rules)
    {
        return Some(format!("has a container {name} that is not as Istio injects it"));
    }
    let variable = container.env.iter().find(|variable| DISABLING_VARIABLES.contains(&&*variable.name))?;
    Some(format!("sets {} in {name}", variable.name))
}

fn intruding_debugger(container: &Container) -> Option<String> {
    let Container { name, target_container_name: target, .. } = container;
    if is_guarded(name) {
        return Some(format!("has an ephemeral container with the name {name}"));
    }
    is_guarded(target).then(|| format!("has an ephemeral container {name} that shares the processes of {target}"))
}
