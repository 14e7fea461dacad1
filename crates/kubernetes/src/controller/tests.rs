use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::plan::Write;
use super::queue::{Job, Lane, Queue, Target};
use super::state::{Change, KUBELET_LAG, State};
use crate::mesh::samples::{configmap, key, pod_with, typed};
use crate::mesh::{ConfigMapSummary, Installation, Mode, NamespaceSummary, PodSummary, Store};

/// A controller's state, and the clock.
struct Replica {
    state: State,
    now: Instant,
    version: u32,
}

impl Replica {
    fn new(baseline: Option<&str>) -> Self {
        let installation =
            Installation { namespace: "home".into(), baseline: baseline.map(Into::into), ..Default::default() };
        let mut replica = Self { state: State::new(Arc::new(installation)), now: Instant::now(), version: 0 };
        replica.state.change_namespaces(Change::All(Store::default()));
        replica.state.change_configmaps(Change::All(Store::default()), None, replica.now);
        replica.state.change_pods(Change::All(Store::default()));
        replica
    }

    fn namespace(&mut self, name: &str, is_labelled: bool, mode: Mode) {
        let summary = NamespaceSummary { is_labelled, mode, is_terminating: false, has_unknown_mode: false };
        self.state.change_namespaces(Change::One(key("", name), Some(summary)));
    }

    fn configmap(&mut self, namespace: &str, name: &str, text: &str) {
        self.version += 1;
        let found = configmap(&self.version.to_string(), "a.rego", text);
        let summary = ConfigMapSummary { is_managed: text != "foreign", ..ConfigMapSummary::of(&found) };
        let baseline = (namespace == "home").then_some(found);
        self.state.change_configmaps(Change::One(key(namespace, name), Some(summary)), baseline, self.now);
    }

    fn pod(&mut self, annotations: Value) {
        let pod = PodSummary::of(&typed(pod_with(&[("/metadata/annotations", annotations)])), &self.state.installation);
        self.state.change_pods(Change::One(key("shop", "web"), pod));
    }

    fn writes(&mut self) -> Vec<String> {
        self.now += KUBELET_LAG;
        let describe = |write| match write {
            Write::Annotate { value, .. } => value,
            Write::Create(wanted) => format!("create {}", wanted.name),
            Write::Replace { wanted, resource_version } => format!("replace {} at {resource_version}", wanted.name),
            Write::Delete { name, .. } => format!("delete {name}"),
        };
        std::iter::from_fn(|| self.state.next_write(self.now)).map(|planned| describe(planned.write)).collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn nothing_is_written_until_everything_is_listed() {
    let mut replica = Replica::new(None);
    replica.state = State::new(replica.state.installation.clone());
    replica.state.change_namespaces(Change::All(Store::default()));
    replica.namespace("shop", true, Mode::Audit);
    replica.state.change_pods(Change::All(Store::default()));
    assert_eq!(replica.writes(), NOTHING);
    replica.state.change_configmaps(Change::All(Store::default()), None, replica.now);
    assert_eq!(replica.writes(), ["create regogate-mode"]);
}

#[test]
fn a_pod_is_told_of_what_it_mounts_and_of_nothing_else() {
    let mut replica = Replica::new(None);
    replica.configmap("shop", "opa-policy", "1");
    replica.pod(json!({}));
    let first = replica.writes().pop().unwrap();
    replica.pod(json!({"regogate.io/delivered": first}));
    replica.configmap("shop", "other", "1");
    replica.configmap("elsewhere", "opa-policy", "2");
    replica.configmap("shop", "opa-policy", "1");
    assert_eq!(replica.writes(), NOTHING);

    replica.configmap("shop", "opa-policy", "2");
    replica.configmap("shop", "opa-policy", "1");
    assert!(replica.state.next_write(replica.now).is_none(), "the kubelet's own watch comes first");
    let after_rollback = replica.writes();
    assert!(after_rollback.len() == 1 && after_rollback != [first]);

    replica.pod(json!({"regogate.io/delivered": "from a replica that lags"}));
    assert_eq!(replica.writes(), NOTHING);
}

#[test]
fn a_copy_follows_the_baseline_and_outlives_it() {
    let mut replica = Replica::new(Some("regogate-baseline"));
    for name in ["shop", "home", "kube-system"] {
        replica.namespace(name, true, Mode::Enforce);
    }
    replica.namespace("plain", false, Mode::Audit);
    replica.configmap("plain", "regogate-baseline", "foreign");
    assert_eq!(replica.writes(), NOTHING);
    replica.configmap("home", "regogate-baseline", "1");
    assert_eq!(replica.writes(), ["create regogate-baseline"]);
    replica.configmap("shop", "regogate-baseline", "1");
    assert_eq!(replica.writes(), NOTHING);
    replica.configmap("home", "regogate-baseline", "2");
    assert_eq!(replica.writes(), ["replace regogate-baseline at 3"]);
    replica.state.change_configmaps(Change::One(key("home", "regogate-baseline"), None), None, replica.now);
    replica.namespace("new", true, Mode::Enforce);
    replica.configmap("shop", "regogate-baseline", "3");
    assert_eq!(replica.writes(), NOTHING);
}

#[test]
fn a_copy_goes_with_the_last_pod_that_loads_it() {
    for (baseline, is_labelled) in [(None, true), (Some("company"), false)] {
        let mut replica = Replica::new(baseline);
        replica.pod(json!({}));
        replica.namespace("shop", is_labelled, Mode::Enforce);
        replica.configmap("shop", "regogate-baseline", "1");
        assert!(!replica.writes().contains(&"delete regogate-baseline".into()));
        replica.state.change_pods(Change::One(key("shop", "web"), None));
        assert_eq!(replica.writes(), ["delete regogate-baseline"]);
    }
}

#[test]
fn a_replica_from_before_an_upgrade_leaves_the_copies_alone() {
    let mut replica = Replica::new(Some("old"));
    replica.namespace("shop", true, Mode::Enforce);
    replica.configmap("home", "old", "1");
    for (name, writes) in [("new", 0), ("old", 1)] {
        let latest = Installation { baseline: Some(name.into()), ..Installation::default() };
        replica.state.change_installation(Change::One(key("", "regogate-webhook"), Some(latest)));
        assert_eq!(replica.writes().len(), writes);
    }
}

#[test]
fn a_mode_that_was_there_before_the_label_is_replaced() {
    let mut replica = Replica::new(None);
    replica.configmap("shop", "regogate-mode", "foreign");
    replica.namespace("shop", true, Mode::Enforce);
    assert_eq!(replica.writes(), ["replace regogate-mode at 1"]);
}

fn job(namespace: &str, pod: impl ToString) -> Job {
    Job { namespace: namespace.into(), target: Target::Pod(pod.to_string()) }
}

#[test]
fn an_edit_waits_for_neither_the_baseline_nor_another_team() {
    let mut queue = Queue::default();
    for pod in 0..1000 {
        queue.add(Lane::Baseline, job(&pod.to_string(), pod));
        queue.add(Lane::Edits, job("busy", pod));
        queue.add(Lane::Edits, job("busy", pod));
    }
    queue.add(Lane::Edits, job("shop", "web"));
    let order: Vec<_> = std::iter::from_fn(|| queue.next(Instant::now())).collect();
    assert_eq!(order.len(), 2001);
    assert_eq!(order.iter().position(|found| found.namespace == "shop"), Some(3));
}

#[test]
fn retries_slow_down() {
    let mut queue = Queue::default();
    let mut now = Instant::now();
    let mut delays = Vec::new();
    for _ in 0..40 {
        queue.retry(job("shop", "web"), now);
        assert_eq!(queue.next(now), None);
        delays.push(queue.next_due().unwrap() - now);
        now = queue.next_due().unwrap();
        assert_eq!(queue.next(now), Some(job("shop", "web")));
    }
    assert!(delays.is_sorted() && delays[0] < Duration::from_secs(1) && delays[39] == Duration::from_secs(120));
}
