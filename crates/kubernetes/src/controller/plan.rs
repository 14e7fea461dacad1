//! The write that a job calls for, if any, by what the watches have seen.

use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::api::core::v1::ConfigMap;

use super::queue::{Job, Target};
use super::state::State;
use crate::mesh::{BASELINE_COPY, ConfigMapSummary, MODE_CONFIGMAP, Mode, NamespaceSummary};

#[derive(Debug)]
pub enum Write {
    Annotate { pod: String, value: String },
    Create(Wanted),
    Replace { wanted: Wanted, resource_version: String },
    Delete { name: &'static str, resource_version: String },
}

/// What one of the controller's ConfigMaps should hold.
#[derive(Debug)]
pub struct Wanted {
    pub name: &'static str,
    pub content: Arc<ConfigMap>,
    pub digest: String,
}

/// A write, with the namespace as it was when the write was chosen.
#[derive(Debug)]
pub struct Planned {
    pub job: Job,
    pub write: Write,
    pub namespace: Option<NamespaceSummary>,
}

impl State {
    /// Passes over the jobs that have nothing to do, such as those that the other replica has done.
    pub fn next_write(&mut self, now: Instant) -> Option<Planned> {
        while self.is_listed() {
            let job = self.queue.next(now)?;
            match self.plan(&job) {
                Some(write) => {
                    let namespace = self.inventory.namespace(&job.namespace).cloned();
                    return Some(Planned { job, write, namespace });
                }
                None => self.queue.forget_failures(&job),
            }
        }
        None
    }

    fn plan(&self, job: &Job) -> Option<Write> {
        let name = job.namespace.as_str();
        let namespace =
            || self.inventory.namespace(name).filter(|found| !found.is_terminating && !self.installation.spares(name));
        match &job.target {
            Target::Pod(pod) => self.plan_annotation(name, pod),
            Target::BaselineCopy => self.plan_copy(name, namespace()?),
            Target::Mode => self.plan_mode(name, namespace()?),
        }
    }

    fn plan_annotation(&self, namespace: &str, name: &str) -> Option<Write> {
        let pod = self.inventory.pods.get(namespace, name)?;
        let value = self.inventory.mounted_version(namespace, pod.sidecar.as_ref()?);
        (pod.delivered.as_ref() != Some(&value)).then(|| Write::Annotate { pod: name.into(), value })
    }

    /// Pods outlive their namespace's label and the chart's value, so a copy is kept for as long as one loads it.
    fn plan_copy(&self, name: &str, namespace: &NamespaceSummary) -> Option<Write> {
        if self.is_outdated {
            return None;
        }
        let stored = self.inventory.configmaps.get(name, BASELINE_COPY);
        let is_loaded = || self.inventory.sidecars(name).any(|(_, sidecar)| sidecar.expects_baseline);
        let is_wanted = namespace.is_labelled && self.installation.baseline.is_some();
        if !(is_wanted || stored?.is_managed && is_loaded()) {
            return delete(BASELINE_COPY, stored?);
        }
        // If the baseline is deleted, the copies stay as they are.
        let source =
            self.inventory.configmaps.get(&self.installation.namespace, self.installation.baseline.as_ref()?)?;
        keep(
            Wanted { name: BASELINE_COPY, content: self.baseline.clone()?, digest: source.content_digest.clone() },
            stored,
        )
    }

    fn plan_mode(&self, name: &str, namespace: &NamespaceSummary) -> Option<Write> {
        let stored = self.inventory.configmaps.get(name, MODE_CONFIGMAP);
        let is_mounted = || self.inventory.sidecars(name).any(|(_, sidecar)| sidecar.mounts(MODE_CONFIGMAP));
        if !(namespace.is_labelled || stored?.is_managed && is_mounted()) {
            return delete(MODE_CONFIGMAP, stored?);
        }
        if stored.is_none() && namespace.mode == Mode::Enforce {
            return None;
        }
        let data = [("mode".into(), namespace.mode.name().into())];
        let content = ConfigMap { data: Some(data.into()), ..ConfigMap::default() };
        let digest = ConfigMapSummary::of(&content).content_digest;
        keep(Wanted { name: MODE_CONFIGMAP, content: Arc::new(content), digest }, stored)
    }
}

fn keep(wanted: Wanted, stored: Option<&ConfigMapSummary>) -> Option<Write> {
    match stored {
        None => Some(Write::Create(wanted)),
        Some(stored) if stored.is_managed && stored.content_digest == wanted.digest => None,
        Some(stored) => Some(Write::Replace { wanted, resource_version: stored.resource_version.clone() }),
    }
}

fn delete(name: &'static str, stored: &ConfigMapSummary) -> Option<Write> {
    stored.is_managed.then(|| Write::Delete { name, resource_version: stored.resource_version.clone() })
}
