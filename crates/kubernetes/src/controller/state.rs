//! What the watches have seen, and which jobs each change calls for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;

use super::queue::{Job, Lane, Queue, Target};
use crate::mesh::{
    BASELINE_COPY, ConfigMapSummary, Installation, Inventory, Key, MODE_CONFIGMAP, NamespaceSummary, PodSummary, Store,
};

/// A kubelet has its own watch of a ConfigMap. If it were told before that brought the edit, it would mount the old
/// version, and not look again for a minute.
pub const KUBELET_LAG: Duration = Duration::from_millis(300);

/// What a watch reports.
pub enum Change<T> {
    /// `None` if it is gone.
    One(Key, Option<T>),
    /// The first list, or the one after a watch has expired.
    All(Store<T>),
}

#[derive(Default)]
struct Listed {
    namespaces: bool,
    configmaps: bool,
    pods: bool,
    configuration: bool,
}

pub struct State {
    pub installation: Arc<Installation>,
    pub inventory: Inventory,
    /// The last version of the baseline that was seen. The inventory says whether it still exists.
    pub baseline: Option<Arc<ConfigMap>>,
    /// The chart has been upgraded to another baseline, so the copies are left to the replicas that know of it.
    pub is_outdated: bool,
    pub queue: Queue,
    listed: Listed,
}

impl State {
    pub fn new(installation: Arc<Installation>) -> Self {
        Self {
            // Outside the chart there is no configuration to watch.
            listed: Listed { configuration: installation.release.is_empty(), ..Listed::default() },
            installation,
            inventory: Inventory::default(),
            baseline: None,
            is_outdated: false,
            queue: Queue::default(),
        }
    }

    /// Until then, an object that is not in the inventory may well exist.
    pub fn is_listed(&self) -> bool {
        let Listed { namespaces, configmaps, pods, configuration } = self.listed;
        namespaces && configmaps && pods && configuration
    }

    pub fn change_namespaces(&mut self, change: Change<NamespaceSummary>) {
        match change {
            Change::One(key, namespace) => {
                let name = key.1.clone();
                if self.inventory.namespaces.set(key, namespace.clone()) != namespace {
                    self.check_configmaps(&name);
                }
            }
            Change::All(namespaces) => {
                self.inventory.namespaces = namespaces;
                self.listed.namespaces = true;
                self.check_every_namespace();
            }
        }
    }

    /// `baseline` is the baseline's content, if the change holds it.
    pub fn change_configmaps(&mut self, change: Change<ConfigMapSummary>, baseline: Option<ConfigMap>, now: Instant) {
        let is_baseline = baseline.is_some();
        if let Some(baseline) = baseline {
            self.baseline = Some(Arc::new(baseline));
        }
        match change {
            Change::One((namespace, name), configmap) => {
                let content = configmap.as_ref().map(|configmap| configmap.content_digest.clone());
                let before = self.inventory.configmaps.set((namespace.clone(), name.clone()), configmap);
                if before.map(|before| before.content_digest) != content {
                    self.tell_pods(&namespace, &name, now);
                }
                if is_baseline {
                    self.check_every_namespace();
                } else if name == BASELINE_COPY || name == MODE_CONFIGMAP {
                    self.check_configmaps(&namespace);
                }
            }
            Change::All(configmaps) => {
                self.inventory.configmaps = configmaps;
                self.listed.configmaps = true;
                self.check_every_namespace();
                self.check_every_pod();
            }
        }
    }

    /// Only a new pod makes a job. If a changed annotation did, a replica whose watch lags would undo the other's
    /// writes, over and over.
    pub fn change_pods(&mut self, change: Change<PodSummary>) {
        match change {
            Change::One((namespace, name), pod) => {
                let uid_with_sidecar = |pod: &PodSummary| pod.sidecar.is_some().then(|| pod.uid.clone());
                let after = pod.as_ref().and_then(uid_with_sidecar);
                let before = self.inventory.pods.set((namespace.clone(), name.clone()), pod);
                if before.as_ref().and_then(uid_with_sidecar) == after {
                    return;
                }
                match after {
                    Some(_) => self.queue.add(Lane::CatchingUp, Job { namespace, target: Target::Pod(name) }),
                    // It may have been the last to need them.
                    None => self.check_configmaps(&namespace),
                }
            }
            Change::All(pods) => {
                self.inventory.pods = pods;
                self.listed.pods = true;
                self.check_every_namespace();
                self.check_every_pod();
            }
        }
    }

    /// Takes what the chart says now.
    pub fn change_installation(&mut self, change: Change<Installation>) {
        let differs = |latest: &Installation| latest.baseline != self.installation.baseline;
        self.is_outdated = match change {
            Change::One(_, latest) => latest.as_ref().is_some_and(differs),
            Change::All(found) => found.iter().any(|(_, _, latest)| differs(latest)),
        };
        self.listed.configuration = true;
        self.check_every_namespace();
    }

    fn tell_pods(&mut self, namespace: &str, configmap: &str, now: Instant) {
        let lane = if configmap == BASELINE_COPY { Lane::Baseline } else { Lane::Edits };
        for (name, _) in self.inventory.sidecars(namespace).filter(|(_, sidecar)| sidecar.mounts(configmap)) {
            let job = Job { namespace: namespace.into(), target: Target::Pod(name.into()) };
            self.queue.add_at(lane, job, now + KUBELET_LAG);
        }
    }

    fn check_configmaps(&mut self, namespace: &str) {
        for target in [Target::Mode, Target::BaselineCopy] {
            self.queue.add(Lane::ConfigMaps, Job { namespace: namespace.into(), target });
        }
    }

    fn check_every_namespace(&mut self) {
        let names: Vec<String> = self.inventory.namespaces.iter().map(|(_, name, _)| name.into()).collect();
        for name in names {
            self.check_configmaps(&name);
        }
    }

    fn check_every_pod(&mut self) {
        for (namespace, name, _) in self.inventory.pods.iter().filter(|(_, _, pod)| pod.sidecar.is_some()) {
            self.queue.add(Lane::CatchingUp, Job { namespace: namespace.into(), target: Target::Pod(name.into()) });
        }
    }
}
