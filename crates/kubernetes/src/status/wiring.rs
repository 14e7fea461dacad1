//! Whether Istio is set up to ask regogate, and what else a whole installation needs.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use regogate_rego::Value;
use regogate_rego::value::{as_str, items, yaml};
use serde_json::json;

use super::Subject;
use crate::mesh::{INJECTED_LABEL, Installation, Inventory, IstioWiring, MODE_LABEL, brief};

const TIMEOUT: Duration = Duration::from_secs(20);
const REVISION_LABEL: &str = "istio.io/rev";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WiringPart {
    Provider,
    AuthorizationPolicy,
    ServiceEntry,
    EnvoyFilter,
    Baseline,
    Mode,
    Injector,
}

impl WiringPart {
    /// Those that the controller checks.
    pub const ALL: [Self; 6] =
        [Self::Provider, Self::AuthorizationPolicy, Self::ServiceEntry, Self::EnvoyFilter, Self::Baseline, Self::Mode];

    pub fn name(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::AuthorizationPolicy => "authorization_policy",
            Self::ServiceEntry => "service_entry",
            Self::EnvoyFilter => "envoy_filter",
            Self::Baseline => "baseline",
            Self::Mode => "mode",
            Self::Injector => "injector",
        }
    }
}

#[derive(Debug)]
pub struct WiringFault {
    pub part: WiringPart,
    pub message: String,
    /// It is on the way from every proxy to its sidecar.
    affects_sidecars: bool,
    /// Requests pass unchecked, rather than being denied.
    pub leaves_unchecked: bool,
}

#[derive(Debug, Default)]
pub struct Wiring {
    pub faults: Vec<WiringFault>,
    /// What could not be checked, and why.
    pub notes: Vec<String>,
}

/// One of the chart's Istio objects.
struct IstioObject<'a> {
    part: WiringPart,
    namespace: &'a str,
    name: String,
    affects_sidecars: bool,
}

impl Wiring {
    /// The faults that show in the inventory.
    pub fn of(inventory: &Inventory, installation: &Installation) -> Self {
        let mut wiring = Self::default();
        if let Some(name) = &installation.baseline
            && inventory.configmaps.get(&installation.namespace, name).is_none()
        {
            let effect = "namespaces keep their copies, and a sidecar with none denies every request";
            wiring.add(
                WiringPart::Baseline,
                format!("the baseline {}/{name} does not exist: {effect}", installation.namespace),
            );
        }
        for (_, name, _) in
            inventory.namespaces.iter().filter(|(.., found)| found.is_labelled && found.has_unknown_mode)
        {
            wiring.add(WiringPart::Mode, format!("the namespace {name} has an unknown {MODE_LABEL}, and is enforced"));
        }
        wiring
    }

    pub fn add(&mut self, part: WiringPart, message: String) {
        self.faults.push(WiringFault { part, message, affects_sidecars: false, leaves_unchecked: false });
    }

    pub(super) fn worst_for_sidecars(&self) -> Option<&WiringFault> {
        self.faults.iter().filter(|fault| fault.affects_sidecars).min_by_key(|fault| !fault.leaves_unchecked)
    }

    pub async fn check_istio(&mut self, client: &Client, installation: &Installation, subjects: &[Subject]) {
        let Some(istio) = &installation.istio else { return };
        let checks = async {
            self.check_mesh_configuration(client, istio, subjects).await;
            for object in objects(installation, istio) {
                self.check_object(client, object).await;
            }
        };
        if tokio::time::timeout(TIMEOUT, checks).await.is_err() {
            self.notes.push("Istio's objects were not checked: the API server is slow".into());
        }
    }

    async fn check_mesh_configuration(&mut self, client: &Client, istio: &IstioWiring, subjects: &[Subject]) {
        let configmaps = Api::<ConfigMap>::namespaced(client.clone(), &istio.root_namespace);
        match configmaps.list(&ListParams::default()).await {
            Ok(found) => {
                let revisions =
                    subjects.iter().filter_map(|subject| subject.pod.sidecar.as_ref()?.istio_revision.as_deref());
                self.check_providers(&found.items, istio, &revisions.collect());
            }
            Err(error) => self.notes.push(format!("the mesh configuration was not checked: {}", brief(error))),
        }
    }

    /// Each revision of Istio has a ConfigMap of its own, and may share a further one.
    pub(super) fn check_providers(&mut self, configmaps: &[ConfigMap], istio: &IstioWiring, in_use: &BTreeSet<&str>) {
        let meshes = configmaps.iter().filter_map(|found| Some((found, found.data.as_ref()?.get("mesh")?)));
        let meshes = meshes.map(|(found, text)| (found, yaml::parse(text).unwrap_or(Value::Null)));
        let (mut revisions, shared): (Vec<_>, Vec<_>) = meshes.partition(|(found, _)| revision(found).is_some());
        revisions.retain(|(found, _)| in_use.is_empty() || revision(found).is_some_and(|name| in_use.contains(name)));
        if revisions.is_empty() {
            self.notes.push(format!("the mesh configuration was not checked: it is not in {}", istio.root_namespace));
        }
        for (configmap, mesh) in &revisions {
            let place = format!("the mesh configuration ({}/{})", istio.root_namespace, configmap.name_any());
            for (position, provider) in istio.providers.iter().enumerate() {
                let lists = std::iter::once(mesh).chain(shared.iter().map(|(_, mesh)| mesh));
                let mut entries = lists.flat_map(|mesh| items(&mesh["extensionProviders"])).map(|(_, entry)| entry);
                let entry = entries.find(|entry| as_str(&entry["name"]) == Some(&provider.name));
                let Some(problem) = provider_problem(entry, &provider.service, &place) else { continue };
                self.faults.push(WiringFault {
                    part: WiringPart::Provider,
                    message: format!("the provider {} {problem}", provider.name),
                    affects_sidecars: position == 0,
                    leaves_unchecked: false,
                });
            }
        }
    }

    async fn check_object(&mut self, client: &Client, object: IstioObject<'_>) {
        let IstioObject { part, namespace, name, affects_sidecars } = object;
        let (group, version, kind) = match part {
            WiringPart::ServiceEntry => ("networking.istio.io", "v1", "ServiceEntry"),
            WiringPart::EnvoyFilter => ("networking.istio.io", "v1alpha3", "EnvoyFilter"),
            _ => ("security.istio.io", "v1", "AuthorizationPolicy"),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let is_policy = part == WiringPart::AuthorizationPolicy;
        let problem = match Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource).get(&name).await
        {
            Ok(found) if is_policy => policy_problem(&found, affects_sidecars),
            Ok(_) => None,
            Err(kube::Error::Api(status)) if status.code == http::StatusCode::NOT_FOUND => Some("is missing"),
            Err(error) => return self.notes.push(format!("the {kind} was not checked: {}", brief(error))),
        };
        let Some(problem) = problem else { return };
        let effect = if is_policy { "requests are not checked" } else { "Istio denies every request" };
        let message = format!("the {kind} {namespace}/{name} {problem}, so {effect}");
        self.faults.push(WiringFault { part, message, affects_sidecars, leaves_unchecked: is_policy });
    }
}

fn objects<'a>(installation: &'a Installation, istio: &'a IstioWiring) -> Vec<IstioObject<'a>> {
    let release = &installation.release;
    let for_sidecars =
        [WiringPart::AuthorizationPolicy, WiringPart::ServiceEntry, WiringPart::EnvoyFilter].map(|part| IstioObject {
            part,
            namespace: &istio.root_namespace,
            name: format!("{release}-sidecar"),
            affects_sidecars: true,
        });
    let for_gateways = installation.gateways.iter().map(|gateway| IstioObject {
        part: WiringPart::AuthorizationPolicy,
        namespace: &gateway.namespace,
        name: format!("{release}-authorizer-{}", gateway.name),
        affects_sidecars: false,
    });
    for_sidecars.into_iter().chain(for_gateways).collect()
}

fn revision(configmap: &ConfigMap) -> Option<&str> {
    let by_name = || (configmap.metadata.name.as_deref() == Some("istio")).then_some("default");
    configmap.labels().get(REVISION_LABEL).map(String::as_str).or_else(by_name)
}

fn provider_problem(entry: Option<&Value>, service: &str, place: &str) -> Option<String> {
    let Some(entry) = entry else { return Some(format!("is missing from {place}, so Istio denies every request")) };
    let settings = &entry["envoyExtAuthzGrpc"];
    // Istio takes a host without its namespace too.
    let names_service = as_str(&settings["service"])
        .is_some_and(|given| given == service || service.split_once('/').is_some_and(|(_, host)| given == host));
    let has_port = settings["port"] == Value::from(9191_u64) || as_str(&settings["port"]) == Some("9191");
    if !names_service || !has_port {
        return Some(format!("in {place} is not an envoyExtAuthzGrpc for {service} at port 9191"));
    }
    let fails_open = settings["failOpen"] == Value::Bool(true);
    fails_open.then(|| format!("in {place} has failOpen, so requests pass unchecked while regogate does not answer"))
}

fn policy_problem(policy: &DynamicObject, is_for_sidecars: bool) -> Option<&'static str> {
    let field = |pointer| policy.data.pointer(pointer);
    let injected = json!({INJECTED_LABEL: "true"});
    if field("/spec/action") != Some(&json!("CUSTOM")) {
        Some("is not CUSTOM")
    } else if policy.annotations().get("istio.io/dry-run").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        Some("is a dry run")
    } else if field("/spec/rules/0").is_none() {
        Some("has no rules")
    } else if is_for_sidecars && field("/spec/selector/matchLabels").is_some_and(|labels| *labels != injected) {
        Some("does not select the injected pods")
    } else {
        None
    }
}
