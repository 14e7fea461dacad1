//! Whether every request to a pod passes through Istio's proxy, and the proxy asks regogate.

use std::collections::BTreeSet;

use super::{
    CAPTURE_CONTAINERS, INJECTED_LABEL, INJECTION_LABEL, Installation, PROXY_CONTAINER, Pod, SIDECAR_CONTAINER,
};

/// The proxy's own health and metrics.
const ISTIO_PORTS: [u16; 3] = [15020, 15021, 15090];

/// A setting of the capture: `istio-init` takes it as a flag, and Istio's CNI plugin as an annotation.
struct Setting {
    flags: [&'static str; 2],
    annotations: &'static [&'static str],
}

const INCLUDED_PORTS: Setting =
    Setting { flags: ["-b", "--inbound-ports"], annotations: &["traffic.sidecar.istio.io/includeInboundPorts"] };
const EXCLUDED_PORTS: Setting = Setting {
    flags: ["-d", "--istio-local-exclude-ports"],
    annotations: &["traffic.sidecar.istio.io/excludeInboundPorts", "status.sidecar.istio.io/port"],
};
const INTERCEPTION_MODE: Setting =
    Setting { flags: ["-m", "--istio-inbound-interception-mode"], annotations: &["sidecar.istio.io/interceptionMode"] };
const EXCLUDED_INTERFACES: Setting = Setting {
    flags: ["-c", "--istio-exclude-interfaces"],
    annotations: &["traffic.sidecar.istio.io/excludeInterfaces"],
};
/// What arrives on these counts as outbound, and is not checked.
const REROUTED_INTERFACES: Setting = Setting {
    flags: ["-k", "--kube-virt-interfaces"],
    annotations: &["istio.io/reroute-virtual-interfaces", "traffic.sidecar.istio.io/kubevirtInterfaces"],
};

impl Setting {
    /// Every value that the pod gives it, in either way.
    fn values<'a>(&self, pod: &'a Pod) -> Vec<&'a str> {
        let mut values: Vec<&str> = self.annotations.iter().filter_map(|key| pod.annotation(key)).collect();
        for container in CAPTURE_CONTAINERS.into_iter().filter_map(|name| pod.container(name)) {
            let mut arguments = container.args.iter().map(String::as_str);
            while let Some(argument) = arguments.next() {
                match self.flags.iter().find_map(|flag| argument.strip_prefix(flag)) {
                    Some("") => values.extend(arguments.next()),
                    Some(attached) => values.push(attached.trim_start_matches('=')),
                    None => {}
                }
            }
        }
        values.into_iter().map(str::trim).collect()
    }

    fn items<'a>(&self, pod: &'a Pod) -> BTreeSet<&'a str> {
        let items = self.values(pod).into_iter().flat_map(|list| list.split(','));
        items.map(str::trim).filter(|item| !item.is_empty()).collect()
    }
}

/// The reasons why requests to the pod go unchecked. Each can follow "the pod".
pub fn gaps(pod: &Pod, installation: &Installation) -> Vec<String> {
    if pod.spec.host_network {
        return vec!["uses hostNetwork".into()];
    }
    let mut gaps = Vec::new();
    if !installation.is_gateway(pod) {
        gaps.extend(sidecar_gap(pod));
    }
    gaps.extend(proxy_gaps(pod, installation));
    gaps
}

fn sidecar_gap(pod: &Pod) -> Option<String> {
    if pod.container(SIDECAR_CONTAINER).is_some() {
        return (pod.label(INJECTED_LABEL) != Some("true")).then(|| format!("lacks the label {INJECTED_LABEL}=true"));
    }
    Some(match pod.label(INJECTION_LABEL) {
        Some("disabled") => format!("opts out with the label {INJECTION_LABEL}=disabled"),
        _ => format!("has no sidecar: it must be created after its namespace is labelled {INJECTION_LABEL}=enabled"),
    })
}

fn proxy_gaps(pod: &Pod, installation: &Installation) -> Vec<String> {
    let Some(proxy) = pod.lasting_containers().find(|container| container.name == PROXY_CONTAINER) else {
        return vec!["has no Istio proxy".into()];
    };
    // A gateway's proxy takes connections itself, so there is nothing to capture.
    let is_gateway = proxy.args.get(1).is_some_and(|role| role == "router" || role == "waypoint");
    let is_alone = pod.lasting_containers().all(|other| [PROXY_CONTAINER, SIDECAR_CONTAINER].contains(&&*other.name));
    if is_gateway && is_alone {
        return Vec::new();
    }
    let is_set_up = pod.spec.init_containers.iter().any(|container| CAPTURE_CONTAINERS.contains(&&*container.name));
    if !is_set_up || INTERCEPTION_MODE.values(pod).iter().any(|mode| mode.eq_ignore_ascii_case("NONE")) {
        return vec!["has an Istio proxy that captures no port (interceptionMode)".into()];
    }

    let mut gaps = Vec::new();
    if let Some(ports) = INCLUDED_PORTS.values(pod).into_iter().find(|ports| *ports != "*") {
        gaps.push(format!("limits Istio's capture to the ports {ports:?} (includeInboundPorts)"));
    }
    let metrics_port = pod.container(SIDECAR_CONTAINER).and_then(|sidecar| sidecar.metrics_port());
    let is_harmless = |port: u16| {
        port == 0
            || ISTIO_PORTS.contains(&port)
            || Some(port) == metrics_port
            || installation.uncaptured_ports.contains(&port)
    };
    for port in EXCLUDED_PORTS.items(pod).into_iter().filter(|port| !port.parse().is_ok_and(is_harmless)) {
        gaps.push(format!("takes port {} out of Istio's capture (excludeInboundPorts)", port.escape_debug()));
    }
    for interface in EXCLUDED_INTERFACES.items(pod).union(&REROUTED_INTERFACES.items(pod)) {
        gaps.push(format!("takes the interface {interface:?} out of Istio's capture"));
    }
    gaps
}
