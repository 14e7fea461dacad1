//! Every write that the controller makes, at a bounded rate.

use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::Api;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use regogate_runtime::telemetry::Throttle;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval, sleep_until, timeout};

use super::Controller;
use super::plan::{Planned, Wanted, Write};
use super::queue::Target;
use crate::mesh::{DELIVERED_ANNOTATION, MANAGED_BY, NamespaceSummary, Pod, brief};

const DIGEST_ANNOTATION: &str = "regogate.io/digest";
const FIELD_MANAGER: &str = "regogate-controller";
/// So a slow API server gets fewer requests than the rate allows.
const WRITES_AT_ONCE: usize = 8;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

static LOG: LazyLock<Throttle> = LazyLock::new(Throttle::default);

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error("the object has changed meanwhile")]
    Stale,
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for WriteError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.is_conflict() || status.is_already_exists() || status.is_not_found() => {
                Self::Stale
            }
            other => Self::Failed(format!("{:#}", brief(other))),
        }
    }
}

pub async fn run(controller: Arc<Controller>, writes_per_second: NonZero<u32>) -> anyhow::Result<()> {
    let slots = Arc::new(Semaphore::new(WRITES_AT_ONCE));
    let mut pace = interval(Duration::from_secs(1) / writes_per_second.get());
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // The write is chosen last, from the freshest state.
        let slot = slots.clone().acquire_owned().await?;
        pace.tick().await;
        let planned = next_write(&controller).await;
        let controller = controller.clone();
        tokio::spawn(async move {
            let written = timeout(WRITE_TIMEOUT, write(&controller, &planned)).await;
            record(&controller, planned, written.unwrap_or(Err(WriteError::Failed("it timed out".into()))));
            drop(slot);
        });
    }
}

async fn next_write(controller: &Controller) -> Planned {
    loop {
        let next_due = {
            let mut state = controller.state();
            match state.next_write(Instant::now()) {
                Some(planned) => return planned,
                None => state.queue.next_due().filter(|_| state.is_listed()),
            }
        };
        tokio::select! {
            () = controller.changed.notified() => {}
            () = sleep_until(next_due.unwrap_or_else(Instant::now).into()), if next_due.is_some() => {}
        }
    }
}

fn record(controller: &Controller, Planned { job, .. }: Planned, written: Result<(), WriteError>) {
    let counters = match job.target {
        Target::Pod(_) => &controller.metrics.pod_writes,
        Target::BaselineCopy | Target::Mode => &controller.metrics.configmap_writes,
    };
    match &written {
        Ok(()) => counters.written.inc(),
        Err(WriteError::Stale) => counters.stale.inc(),
        Err(WriteError::Failed(cause)) => {
            if let Some(suppressed) = LOG.admit() {
                let target = format!("{:?}", job.target);
                tracing::warn!(suppressed, namespace = job.namespace, target, err = cause, "A write failed.");
            }
            counters.failed.inc()
        }
    };
    controller.update(|state| match written {
        Ok(()) => state.queue.forget_failures(&job),
        Err(_) => state.queue.retry(job, Instant::now()),
    });
}

async fn write(controller: &Controller, planned: &Planned) -> Result<(), WriteError> {
    let client = &controller.client;
    let namespace = planned.job.namespace.as_str();
    let needs_latest_labels = planned.job.target == Target::Mode || matches!(planned.write, Write::Delete { .. });
    if needs_latest_labels {
        // Namespaces come in a watch of their own. If it lags, this must not bring back an audit that has ended.
        let latest = Api::<Namespace>::all(client.clone()).get_metadata(namespace).await?;
        if Some(NamespaceSummary::of(&latest.metadata)) != planned.namespace {
            return Err(WriteError::Stale);
        }
    }
    let configmaps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    match &planned.write {
        Write::Annotate { pod, value } => {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {DELIVERED_ANNOTATION: value}}}));
            Api::<Pod>::namespaced(client.clone(), namespace).patch_metadata(pod, &as_controller(), &patch).await?;
        }
        Write::Create(wanted) => {
            // Applying is the one way of creating that RBAC can limit to a name. Under a manager of this content's own,
            // the digest conflicts with that of any other content that a replica has written meanwhile.
            let params = PatchParams::apply(&format!("{FIELD_MANAGER}-{}", wanted.digest));
            configmaps.patch_metadata(wanted.name, &params, &Patch::Apply(manifest(wanted, None))).await?;
        }
        Write::Replace { wanted, resource_version } => {
            let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
            match configmaps.replace(wanted.name, &params, &manifest(wanted, Some(resource_version))).await {
                // Someone made it immutable before the chart guarded it. Its deletion has it created anew.
                Err(kube::Error::Api(status)) if status.message.contains("immutable") => {
                    let patch = json!({"metadata": {"finalizers": null, "resourceVersion": resource_version}});
                    let freed = configmaps.patch_metadata(wanted.name, &as_controller(), &Patch::Merge(patch)).await?;
                    delete(&configmaps, wanted.name, &freed.metadata.resource_version.unwrap_or_default()).await?;
                }
                replaced => _ = replaced?,
            }
        }
        Write::Delete { name, resource_version } => delete(&configmaps, name, resource_version).await?,
    }
    Ok(())
}

fn as_controller() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

async fn delete(configmaps: &Api<ConfigMap>, name: &str, resource_version: &str) -> Result<(), WriteError> {
    let preconditions = Preconditions { resource_version: Some(resource_version.into()), uid: None };
    configmaps.delete(name, &DeleteParams::default().preconditions(preconditions)).await?;
    Ok(())
}

fn manifest(Wanted { name, content, digest }: &Wanted, resource_version: Option<&String>) -> ConfigMap {
    let (label, manager) = MANAGED_BY;
    let metadata = ObjectMeta {
        name: Some(name.to_string()),
        annotations: Some([(DIGEST_ANNOTATION.into(), digest.clone())].into()),
        labels: Some([(label.into(), manager.into()), ("regogate.io/policy".into(), "false".into())].into()),
        resource_version: resource_version.cloned(),
        ..ObjectMeta::default()
    };
    ConfigMap { metadata, data: content.data.clone(), binary_data: content.binary_data.clone(), immutable: None }
}
