//! One watch for each kind of object, whatever the number of namespaces.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::Controller;
use super::state::Change;
use crate::mesh::{ConfigMapSummary, INSTALLATION_ANNOTATION, NamespaceSummary, Pod, PodSummary, Store, key_of};

/// A page is held whole while it is read, and a ConfigMap may have 1 MiB.
const CONFIGMAP_PAGE: u32 = 32;
const POD_PAGE: u32 = 100;
/// A watch is renewed this often, which is also how soon a connection that has died in silence is noticed.
const WATCH_SECONDS: u32 = 60;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// kube resumes a failed watch for ever, even from a version that a restored API server has never had.
const ERRORS_BEFORE_LISTING: u32 = 5;
/// Errors further apart than this are not in a row.
const CALM: Duration = Duration::from_secs(60);

pub async fn run(controller: Arc<Controller>) -> anyhow::Result<()> {
    tokio::join!(namespaces(&controller), configmaps(&controller), pods(&controller), installation(&controller));
    Ok(())
}

async fn namespaces(controller: &Controller) {
    let summarize = |namespace: PartialObjectMeta<Namespace>| Some(NamespaceSummary::of(&namespace.metadata));
    let apply = |change| controller.update(|state| state.change_namespaces(change));
    follow(controller, watcher::Config::default(), summarize, apply).await;
}

/// The baseline and its copies come in one ordered stream. So a replica that has seen a copy's latest version has also
/// seen the baseline that it was made from, and one that has not cannot replace it: no copy goes back to an older one.
async fn configmaps(controller: &Controller) {
    let installation = &controller.installation;
    let baseline_key = installation.baseline.clone().map(|name| (installation.namespace.clone(), name));
    let baseline = std::sync::Mutex::new(None);
    let summarize = |configmap: ConfigMap| {
        let summary = ConfigMapSummary::of(&configmap);
        if Some(key_of(&configmap.metadata)) == baseline_key {
            *baseline.lock().ok()? = Some(configmap);
        }
        Some(summary)
    };
    let apply = |change| {
        let baseline = baseline.lock().ok().and_then(|mut seen| seen.take());
        controller.update(|state| state.change_configmaps(change, baseline, Instant::now()));
    };
    follow(controller, watcher::Config::default().page_size(CONFIGMAP_PAGE), summarize, apply).await;
}

async fn pods(controller: &Controller) {
    let summarize = |pod: Pod| PodSummary::of(&pod, &controller.installation);
    let apply = |change| controller.update(|state| state.change_pods(change));
    follow(controller, watcher::Config::default().page_size(POD_PAGE), summarize, apply).await;
}

/// During an upgrade, old and new replicas may have different baselines. This tells each whether it is the old one.
async fn installation(controller: &Controller) {
    if controller.installation.release.is_empty() {
        return;
    }
    let selector = format!("metadata.name={}", controller.installation.webhook_name());
    let summarize = |configuration: PartialObjectMeta<MutatingWebhookConfiguration>| {
        serde_json::from_str(configuration.annotations().get(INSTALLATION_ANNOTATION)?).ok()
    };
    let apply = |change| controller.update(|state| state.change_installation(change));
    follow(controller, watcher::Config::default().fields(&selector), summarize, apply).await;
}

/// Never returns. A list is applied only when it is whole.
async fn follow<K, T>(
    controller: &Controller,
    config: watcher::Config,
    summarize: impl Fn(K) -> Option<T>,
    apply: impl Fn(Change<T>),
) where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = config.timeout(WATCH_SECONDS);
    let mut errors = 0;
    let mut last_error = Instant::now();
    loop {
        let mut events = pin!(watcher(Api::<K>::all(controller.client.clone()), config.clone()));
        let mut listed = Store::default();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed = Store::default(),
                Ok(Event::InitApply(object)) => _ = listed.set(key_of(object.meta()), summarize(object)),
                Ok(Event::InitDone) => apply(Change::All(std::mem::take(&mut listed))),
                Ok(Event::Apply(object)) => apply(Change::One(key_of(object.meta()), summarize(object))),
                Ok(Event::Delete(object)) => apply(Change::One(key_of(object.meta()), None)),
                Err(error) => {
                    tracing::warn!(kind = &*K::kind(&()), err = %error, "A watch was interrupted.");
                    controller.metrics.watch_errors.inc();
                    errors = if last_error.elapsed() > CALM { 1 } else { errors + 1 };
                    last_error = Instant::now();
                    let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(errors - 1));
                    tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
                    if errors % ERRORS_BEFORE_LISTING == 0 {
                        break;
                    }
                }
            }
        }
    }
}
