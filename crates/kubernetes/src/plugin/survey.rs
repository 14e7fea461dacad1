//! Reads what `status` needs with the user's own access. It asks nothing of the controller, which may be what is broken.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;

use anyhow::{Context, anyhow};
use futures_util::{AsyncReadExt, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;

use crate::mesh::{
    ConfigMapSummary, INJECTION_LABEL, INSTALLATION_ANNOTATION, Installation, Inventory, Key, NamespaceSummary, Pod,
    PodSummary, brief, key_of,
};
use crate::status::{self, MAX_PAGE_BYTES, PodStatus, Report, SCRAPE_TIMEOUT, Subject, Wiring, WiringPart};

const PAGE: u32 = 250;
const REQUESTS_AT_ONCE: usize = 16;
const CHART_LABELS: &str = "app.kubernetes.io/name=regogate,app.kubernetes.io/component=webhook";

pub struct Findings {
    pub pods: Vec<PodStatus>,
    pub wiring: Wiring,
}

pub struct Surveyor {
    client: Client,
    /// `None` for all.
    namespace: Option<String>,
    /// From the last survey, by the pod's uid. A pod that is still current by its report is not asked again.
    reports: HashMap<String, anyhow::Result<Report>>,
}

impl Surveyor {
    pub fn new(client: Client, namespace: Option<String>) -> Self {
        Self { client, namespace, reports: HashMap::new() }
    }

    pub async fn survey(&mut self) -> anyhow::Result<Findings> {
        let mut inventory = Inventory::default();
        self.read_namespaces(&mut inventory).await.context("cannot read namespaces")?;
        let mut wiring = Wiring::default();
        let installation = self.read_installation(&mut wiring).await?;
        wiring.notes.extend(self.webhook_outage(&installation).await);
        let has_baseline_access = self.read_baseline(&installation, &mut inventory, &mut wiring).await?;
        self.read_pods(&installation, &mut inventory).await.context("cannot list pods")?;
        self.read_mounted_configmaps(&installation, &mut inventory).await.context("cannot read ConfigMaps")?;

        let faults = Wiring::of(&inventory, &installation).faults;
        wiring
            .faults
            .extend(faults.into_iter().filter(|fault| fault.part != WiringPart::Baseline || has_baseline_access));
        if let Some(name) = self.namespace.as_ref().filter(|name| **name != installation.namespace)
            && (installation.spares(name) || !inventory.namespace(name).is_some_and(|found| found.is_labelled))
        {
            let message = format!(
                "no pod in the namespace {name} gets a sidecar: that takes the label {INJECTION_LABEL}=enabled"
            );
            wiring.add(WiringPart::Injector, message);
        }
        let subjects = status::subjects(&inventory, &installation);
        wiring.check_istio(&self.client, &installation, &subjects).await;
        self.ask_sidecars(&subjects, &wiring).await;
        let pods = subjects.iter().map(|subject| subject.assess(self.reports.get(&subject.pod.uid), &wiring)).collect();
        Ok(Findings { pods, wiring })
    }

    async fn read_namespaces(&self, inventory: &mut Inventory) -> anyhow::Result<()> {
        let api = Api::<PartialObjectMeta<Namespace>>::all(self.client.clone());
        let mut keep = |found: PartialObjectMeta<Namespace>| {
            inventory.namespaces.set(key_of(&found.metadata), Some(NamespaceSummary::of(&found.metadata)));
        };
        match &self.namespace {
            Some(name) => keep(api.get(name).await.map_err(brief)?),
            None => for_each(api, ListParams::default().labels(&format!("{INJECTION_LABEL}=enabled")), keep).await?,
        }
        Ok(())
    }

    /// From an object that no team can forge. A team may not read it either, and then gets what its namespace shows.
    async fn read_installation(&self, wiring: &mut Wiring) -> anyhow::Result<Installation> {
        let api = Api::<PartialObjectMeta<MutatingWebhookConfiguration>>::all(self.client.clone());
        let configurations = match api.list(&ListParams::default().labels(CHART_LABELS)).await {
            Ok(found) => found.items,
            Err(error) if is_forbidden(&error) => {
                wiring.notes.push(format!("the wiring was not checked: {}", brief(error)));
                return Ok(Installation::default());
            }
            Err(error) => return Err(brief(error).context("cannot find the installation")),
        };
        let Some(text) = configurations.iter().find_map(|found| found.annotations().get(INSTALLATION_ANNOTATION))
        else {
            let message = "the chart's MutatingWebhookConfiguration is missing, or is from an older release";
            wiring.add(WiringPart::Injector, message.into());
            return Ok(Installation::default());
        };
        serde_json::from_str(text).with_context(|| format!("cannot read the annotation {INSTALLATION_ANNOTATION}"))
    }

    /// It is no fault of the wiring, since sidecars keep serving. But it explains why they stay behind.
    async fn webhook_outage(&self, installation: &Installation) -> Option<String> {
        let Installation { namespace, release, .. } = installation;
        if release.is_empty() {
            return None;
        }
        let resource = ApiResource::erase::<Deployment>(&());
        let deployments = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource);
        let name = installation.webhook_name();
        let found = deployments.get_opt(&name).await.ok()?;
        let is_down = found.is_none_or(|found| found.data.pointer("/status/readyReplicas").is_none());
        is_down.then(|| format!("{namespace}/{name} has no ready replica, so edits of the baseline and the mode wait"))
    }

    /// Returns whether the user may read it.
    async fn read_baseline(
        &self,
        installation: &Installation,
        inventory: &mut Inventory,
        wiring: &mut Wiring,
    ) -> anyhow::Result<bool> {
        let Some(name) = &installation.baseline else { return Ok(true) };
        match self.configmap((installation.namespace.clone(), name.clone())).await {
            Ok((key, found)) => _ = inventory.configmaps.set(key, found),
            Err(error) if is_forbidden(&error) => {
                wiring
                    .notes
                    .push(format!("pods are held against their namespace's copy of the baseline: {}", brief(error)));
                return Ok(false);
            }
            Err(error) => return Err(brief(error).context("cannot read the baseline")),
        }
        Ok(true)
    }

    async fn read_pods(&self, installation: &Installation, inventory: &mut Inventory) -> anyhow::Result<()> {
        let api = match &self.namespace {
            Some(name) => Api::namespaced(self.client.clone(), name),
            None => Api::all(self.client.clone()),
        };
        let keep = |pod: Pod| _ = inventory.pods.set(key_of(&pod.metadata), PodSummary::of(&pod, installation));
        for_each(api, ListParams::default(), keep).await
    }

    async fn read_mounted_configmaps(
        &self,
        installation: &Installation,
        inventory: &mut Inventory,
    ) -> anyhow::Result<()> {
        let has_source = inventory.configmaps.iter().next().is_some();
        let paths: &[&str] = if has_source { &["/policy", "/config"] } else { &["/policy", "/config", "/baseline"] };
        let mut keys = BTreeSet::new();
        for subject in status::subjects(inventory, installation) {
            let names = paths.iter().filter_map(|path| subject.pod.sidecar.as_ref()?.configmap_at(path));
            keys.extend(names.map(|name| (subject.namespace.clone(), name.to_owned())));
        }
        let mut found = stream::iter(keys).map(|key| self.configmap(key)).buffer_unordered(REQUESTS_AT_ONCE);
        while let Some((key, configmap)) = found.try_next().await.map_err(brief)? {
            inventory.configmaps.set(key, configmap);
        }
        Ok(())
    }

    async fn configmap(&self, key: Key) -> kube::Result<(Key, Option<ConfigMapSummary>)> {
        let found = Api::<ConfigMap>::namespaced(self.client.clone(), &key.0).get_opt(&key.1).await?;
        Ok((key, found.as_ref().map(ConfigMapSummary::of)))
    }

    async fn ask_sidecars(&mut self, subjects: &[Subject], wiring: &Wiring) {
        let is_current = |subject: &Subject| subject.assess(self.reports.get(&subject.pod.uid), wiring).current;
        let unknown = subjects.iter().filter(|subject| subject.has_report() && !is_current(subject));
        let ask = |subject| ask(&self.client, subject);
        let reports: Vec<_> = stream::iter(unknown).map(ask).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
        self.reports.extend(reports);
    }
}

/// Through the API server's proxy, so it works from outside the cluster.
async fn ask(client: &Client, subject: &Subject) -> (String, anyhow::Result<Report>) {
    let scrape = async {
        let port = subject.metrics_address().context("it has no address")?.port();
        let path = format!("/api/v1/namespaces/{}/pods/{}:{port}/proxy/metrics", subject.namespace, subject.name);
        let body = client.request_stream(http::Request::get(path).body(Vec::new())?).await.map_err(brief)?;
        let mut page = Vec::new();
        std::pin::pin!(body).take(MAX_PAGE_BYTES as u64).read_to_end(&mut page).await?;
        Report::parse(&page)
    };
    let report = tokio::time::timeout(SCRAPE_TIMEOUT, scrape).await;
    (subject.pod.uid.clone(), report.unwrap_or_else(|_| Err(anyhow!("its sidecar did not answer in time"))))
}

async fn for_each<K: Clone + Debug + DeserializeOwned + kube::Resource>(
    api: Api<K>,
    params: ListParams,
    mut take: impl FnMut(K),
) -> anyhow::Result<()> {
    let mut params = params.limit(PAGE);
    loop {
        let page = api.list(&params).await.map_err(brief)?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_forbidden())
}
