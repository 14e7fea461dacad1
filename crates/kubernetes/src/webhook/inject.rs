//! Sidecar injection: `data.istio.inject` answers each review.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use regogate_rego::value::{json, object};
use regogate_rego::{Call, Entry, Environment, Policy, RegoVersion, Source, Value};
use regogate_runtime::config::{ConfigSource, PLUGIN_NAME};
use regogate_runtime::policy::{Files, LivePolicy, PolicyPaths, PolicySources};
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::admission::{AdmissionReview, AdmissionVerdict};
use super::evaluator::Evaluator;

pub const BUILT_IN_POLICY: &str = include_str!("inject.rego");

const PLAIN_POD: &str = r#"{"apiVersion": "admission.k8s.io/v1", "request": {"uid": "", "operation": "CREATE",
    "kind": {"kind": "Pod"}, "object": {"spec": {"containers": []}}}}"#;

/// What a policy finds in `data.injector`.
#[derive(Debug, Clone, Serialize)]
pub struct Injection {
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_policy: Option<String>,
    pub image_pull_secrets: Vec<String>,
    pub native_sidecar: bool,
    pub pod_defaults: BTreeMap<String, String>,
    pub gateways: Vec<Gateway>,
    /// Whether each labelled namespace has a copy of a baseline.
    pub baseline: bool,
    /// The settings that hold where a pod's configuration has none of its own.
    pub config: Map<String, Json>,
    /// These three are as in a pod's specification.
    pub env: Vec<Json>,
    pub volumes: Vec<Json>,
    pub volume_mounts: Vec<Json>,
}

impl Injection {
    /// A bad setting would otherwise show only when the next pod fails to start.
    fn check_config(&self) -> anyhow::Result<()> {
        let default = default_config(&self.config, "istio/authz/allow");
        // Only a sidecar knows its variables.
        let has_variables = default.contains("${");
        match (ConfigSource { default: Some(default), ..ConfigSource::default() }).load() {
            Ok(config) => config.log_warnings(),
            Err(error) if has_variables => {
                tracing::warn!(err = %error, "--sidecar-config loads only if its variables put this right.")
            }
            Err(error) => return Err(error).context("--sidecar-config"),
        }
        Ok(())
    }
}

/// A sidecar's `--default-config`: these settings, with this decision unless they name one.
pub fn default_config(settings: &Map<String, Json>, decision: &str) -> String {
    fn section<'a>(parent: Option<&'a mut Json>, name: &str) -> Option<&'a mut Json> {
        Some(parent?.as_object_mut()?.entry(name).or_insert_with(|| Map::new().into()))
    }
    let mut document = Json::from(settings.clone());
    if let Some(plugin) = section(section(Some(&mut document), "plugins"), PLUGIN_NAME).and_then(Json::as_object_mut) {
        plugin.entry("path").or_insert_with(|| decision.into());
    }
    document.to_string()
}

/// The pods of a gateway that asks the shared authorizer, and so gets no sidecar.
#[derive(Debug, Clone, Serialize)]
pub struct Gateway {
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
}

struct Injector {
    policy: LivePolicy<Entry>,
    evaluator: Evaluator,
}

/// Loads the policy at `paths`, or the built-in one if there are none.
pub fn router(paths: PolicyPaths, injection: &Injection, environment: &Arc<Environment>) -> anyhow::Result<Router> {
    injection.check_config()?;
    let built_in = paths.paths.is_empty();
    // --compatible is for the user's files, and must not change what this one means.
    let version = Some(RegoVersion::V0OrV1);
    let sources = built_in.then(|| Source { version, ..Source::new("inject.rego", BUILT_IN_POLICY) });
    let data = object([("injector", json::parse(&serde_json::to_vec(injection)?)?)]);
    let policy = LivePolicy::start(PolicySources { paths, built_in: Files::new(Vec::from_iter(sources), data) }, plan)?;
    if built_in {
        // The policy is what knows the options, so a bad flag shows as a plain pod being refused.
        let pod = json::parse(PLAIN_POD.as_bytes())?;
        let verdict = read(policy.snapshot().plan.evaluate_here(&pod, environment, Call::default())?)?;
        ensure!(verdict.allowed, "{}", verdict.message().unwrap_or_default());
    }
    let injector = Injector { policy, evaluator: Evaluator::new("injection", environment) };
    Ok(Router::new().route("/v0/data/istio/inject", post(inject)).with_state(Arc::new(injector)))
}

fn plan(policy: &Policy) -> anyhow::Result<Entry> {
    let entry = policy.entry(&["istio", "inject"]);
    ensure!(
        entry.exists(),
        "the policy does not define data.istio.inject: it needs `package istio` and a rule `inject`"
    );
    Ok(entry)
}

fn read(document: Option<Value>) -> anyhow::Result<AdmissionVerdict> {
    let document = document.context("data.istio.inject is undefined")?;
    AdmissionVerdict::from_review(&document).context("data.istio.inject is not an AdmissionReview")
}

async fn inject(State(injector): State<Arc<Injector>>, review: AdmissionReview) -> Response {
    let entry = injector.policy.snapshot().plan.clone();
    let evaluated = injector.evaluator.evaluate(&entry, &review.document, Evaluator::call()).await;
    let verdict = evaluated.map_err(Into::into).and_then(read);
    review.answer(
        &verdict.unwrap_or_else(|error| AdmissionVerdict::failure(injector.evaluator.failure(&review.uid, &error))),
    )
}
