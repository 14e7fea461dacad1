//! The summaries of a cluster's objects, by namespace and name.

use std::collections::HashMap;

use kube::api::ObjectMeta;

use super::summary::digest;
use super::{ConfigMapSummary, NamespaceSummary, PodSummary, Sidecar};

/// A namespace, which is empty for an object that has none, and a name.
pub type Key = (String, String);

pub fn key_of(metadata: &ObjectMeta) -> Key {
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

/// Its order differs from process to process, so two replicas of the controller seldom reach a pod at the same time.
#[derive(Debug)]
pub struct Store<T>(HashMap<String, HashMap<String, T>>);

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Store<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&T> {
        self.0.get(namespace)?.get(name)
    }

    /// Adds, replaces or removes an object, and returns what was there.
    pub fn set(&mut self, (namespace, name): Key, object: Option<T>) -> Option<T> {
        if let Some(object) = object {
            return self.0.entry(namespace).or_default().insert(name, object);
        }
        let objects = self.0.get_mut(&namespace)?;
        let removed = objects.remove(&name);
        if objects.is_empty() {
            self.0.remove(&namespace);
        }
        removed
    }

    pub fn within(&self, namespace: &str) -> impl Iterator<Item = (&str, &T)> {
        self.0.get(namespace).into_iter().flatten().map(|(name, object)| (name.as_str(), object))
    }

    /// Each object's namespace and name, and the object.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &T)> {
        self.0.iter().flat_map(|(namespace, objects)| {
            objects.iter().map(move |(name, object)| (namespace.as_str(), name.as_str(), object))
        })
    }
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub namespaces: Store<NamespaceSummary>,
    pub configmaps: Store<ConfigMapSummary>,
    pub pods: Store<PodSummary>,
}

impl Inventory {
    pub fn namespace(&self, name: &str) -> Option<&NamespaceSummary> {
        self.namespaces.get("", name)
    }

    /// The namespace's pods that have a sidecar, by name.
    pub fn sidecars(&self, namespace: &str) -> impl Iterator<Item = (&str, &Sidecar)> {
        self.pods.within(namespace).filter_map(|(name, pod)| Some((name, pod.sidecar.as_deref()?)))
    }

    /// Stands for the versions of all that a sidecar mounts. It is of versions and not of content, so that an edit and
    /// its rollback do not cancel out: the kubelet may have delivered the edit between them.
    pub fn mounted_version(&self, namespace: &str, sidecar: &Sidecar) -> String {
        let version = |name| self.configmaps.get(namespace, name).map_or("", |found| &found.resource_version);
        digest(sidecar.configmaps().map(|name| version(name).as_bytes()))
    }
}
