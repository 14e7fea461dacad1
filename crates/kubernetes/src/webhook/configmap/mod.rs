//! Refuses, at `kubectl apply`, a policy or configuration that a sidecar would refuse at load.
//!
//! The Rego is a tenant's and the server is shared, so none of it is compiled or run in this process.

mod baseline;
mod check;
mod check_baseline;
mod job;
mod pairing;
mod queue;
mod sandbox;

use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use http::StatusCode;
use regogate_rego::Value;

use self::baseline::{BaselineEdit, BaselineSource, Teams};
pub use self::check::check_standard_input;
pub use self::job::CheckLimits;
use self::job::{CheckJob, Content, Finding, Job};
pub use self::pairing::Mounts;
use self::pairing::{ConfigMapKind, POLICY_LABEL, content, name};
use self::queue::CheckQueue;
use self::sandbox::Sandbox;
use super::admission::{AdmissionReview, AdmissionVerdict};
use super::document::at;
use super::lookup::ClusterReader;
use crate::mesh::BASELINE_COPY;

pub struct ConfigMaps {
    pub sidecars: Mounts,
    /// The shared authorizer's namespace, and what it mounts.
    pub authorizer: Option<(String, Mounts)>,
    /// The path that a policy must define unless its configuration or annotation names another.
    pub decision: String,
    /// Whether a policy is checked with the stored configuration, and a configuration with the stored policy.
    pub looks_up_partners: bool,
    /// The baseline's ConfigMap, in the webhook's own namespace. It needs `looks_up_partners`.
    pub baseline: Option<String>,
    pub limits: CheckLimits,
    pub concurrency: usize,
}

struct ConfigMapValidator {
    settings: ConfigMaps,
    lookup: Option<ClusterReader>,
    baseline: Option<BaselineSource>,
    sandbox: Sandbox,
    queue: CheckQueue,
}

pub async fn router(settings: ConfigMaps) -> anyhow::Result<Router> {
    let sandbox = Sandbox::new(settings.limits)?;
    let trial = sandbox
        .run(&Job::Team(CheckJob::trial().into()))
        .await
        .context("cannot start a process to check ConfigMaps in")?;
    ensure!(trial.refusal.is_none(), "no ConfigMap could pass: {}", trial.refusal.unwrap_or_default());
    let lookup =
        if settings.looks_up_partners { Some(ClusterReader::connect("--look-up-configmaps").await?) } else { None };
    let source = |name: &String| {
        let cluster = lookup.as_ref().context("--baseline-configmap needs --look-up-configmaps")?;
        anyhow::Ok(BaselineSource { namespace: cluster.own_namespace().into(), name: name.clone() })
    };
    let baseline = settings.baseline.as_ref().map(source).transpose()?;
    let queue = CheckQueue::new(settings.concurrency, settings.limits.time);
    let validator = ConfigMapValidator { settings, lookup, baseline, sandbox, queue };
    Ok(Router::new().route("/validate-configmap", post(validate)).with_state(Arc::new(validator)))
}

async fn validate(State(validator): State<Arc<ConfigMapValidator>>, mut review: AdmissionReview) -> Response {
    let verdict = validator.decide(&mut review).await.unwrap_or_else(|error| {
        tracing::error!(uid = review.uid, err = format!("{error:#}"), "Cannot check a ConfigMap.");
        AdmissionVerdict::failure(format!(
            "the ConfigMap was not checked: see the webhook's log for uid {}",
            review.uid
        ))
    });
    review.answer(&verdict)
}

/// What a review asks to have checked.
enum Edit<'a> {
    Team(ConfigMapKind, Box<CheckJob>),
    Baseline(BaselineEdit, Teams<'a>),
}

impl ConfigMapValidator {
    async fn decide(&self, review: &mut AdmissionReview) -> anyhow::Result<AdmissionVerdict> {
        let Some(edit) = self.edit(review).await? else {
            return Ok(AdmissionVerdict { allowed: true, ..AdmissionVerdict::default() });
        };
        review.drop_objects();
        let Some(_turn) = self.queue.turn(review.field("namespace").unwrap_or_default()).await else {
            let message = "too many policies are waiting to be checked: try again".into();
            return Ok(AdmissionVerdict::refusal(StatusCode::TOO_MANY_REQUESTS, message));
        };
        let finding = match edit {
            Edit::Baseline(edit, teams) => edit.check(&self.sandbox, teams).await?,
            Edit::Team(kind, job) => {
                let finding = self.sandbox.run(&Job::Team(job)).await?;
                Finding { refusal: finding.refusal.map(|cause| describe(kind, &cause)), ..finding }
            }
        };
        Ok(match finding.refusal {
            Some(message) => AdmissionVerdict::refusal(StatusCode::BAD_REQUEST, message),
            None => AdmissionVerdict::from_messages(Vec::new(), "", finding.warnings),
        })
    }

    /// `None` if there is nothing to check.
    async fn edit(&self, review: &AdmissionReview) -> anyhow::Result<Option<Edit<'_>>> {
        let ConfigMaps { sidecars, authorizer, decision, .. } = &self.settings;
        let namespace = review.field("namespace").unwrap_or_default();
        let object = |which| at(&review.document, &["request", which]).filter(|_| review.kind() == Some("ConfigMap"));
        let Some(new) = object("object") else { return Ok(None) };
        let old = object("oldObject");
        if let Some((source, cluster)) = self.baseline.as_ref().zip(self.lookup.as_ref()) {
            if source.namespace == namespace && source.name == name(new) {
                let teams = Teams { cluster, sidecars, authorizer: authorizer.as_ref() };
                return Ok(BaselineEdit::new(new, old).map(|edit| Edit::Baseline(edit, teams)));
            } else if name(new) == BASELINE_COPY {
                return Ok(None);
            }
        }
        let mounts = match authorizer {
            Some((home, mounts)) if home == namespace => mounts,
            _ => sidecars,
        };
        let Some(kind) = mounts.kind_of_change(new, old) else { return Ok(None) };
        let partner = match mounts.partner(new, kind) {
            Some(name) => self.stored(namespace, name).await?,
            None => None,
        };
        let job = mounts.job(kind, new, old, partner.as_ref(), decision);
        let baseline = self.baseline_for(namespace).await?;
        Ok(Some(Edit::Team(kind, CheckJob { baseline, ..job }.into())))
    }

    async fn stored(&self, namespace: &str, name: &str) -> anyhow::Result<Option<Value>> {
        let Some(cluster) = &self.lookup else { return Ok(None) };
        cluster.configmap(namespace, name).await.with_context(|| name.to_owned())
    }

    /// If the source has been deleted, sidecars go on with the namespace's copy.
    async fn baseline_for(&self, namespace: &str) -> anyhow::Result<Option<Content>> {
        let Some(source) = &self.baseline else { return Ok(None) };
        let found = match self.stored(&source.namespace, &source.name).await? {
            Some(found) => Some(found),
            None => self.stored(namespace, BASELINE_COPY).await.unwrap_or_default(),
        };
        Ok(Some(found.as_ref().map(content).unwrap_or_default()))
    }
}

fn describe(kind: ConfigMapKind, cause: &str) -> String {
    match kind {
        ConfigMapKind::Policy => format!("the policy would not load: {cause}"),
        ConfigMapKind::Config => format!("the configuration would not load: {cause}"),
        ConfigMapKind::LikelyPolicy => format!(
            "the policy would not load: {cause}\nIf no sidecar loads this ConfigMap, label it {POLICY_LABEL}=false."
        ),
    }
}
