//! Refuses, at `kubectl apply`, a policy or configuration that a sidecar would refuse at load.
//!
//! The Rego is a tenant's and the server is shared, so none of it is compiled or run in this process.

mod check;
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

pub use self::check::check_standard_input;
pub use self::job::CheckLimits;
use self::job::{CheckJob, Finding};
pub use self::pairing::Mounts;
use self::pairing::{ConfigMapKind, POLICY_LABEL};
use self::queue::CheckQueue;
use self::sandbox::Sandbox;
use super::admission::{AdmissionReview, AdmissionVerdict};
use super::document::at;
use super::lookup::ClusterReader;

pub struct ConfigMaps {
    pub sidecars: Mounts,
    /// The shared authorizer's namespace, and what it mounts.
    pub authorizer: Option<(String, Mounts)>,
    /// The path that a policy must define unless its configuration or annotation names another.
    pub decision: String,
    /// Whether a policy is checked with the stored configuration, and a configuration with the stored policy.
    pub looks_up_partners: bool,
    pub limits: CheckLimits,
    pub concurrency: usize,
}

struct ConfigMapValidator {
    settings: ConfigMaps,
    lookup: Option<ClusterReader>,
    sandbox: Sandbox,
    queue: CheckQueue,
}

pub async fn router(settings: ConfigMaps) -> anyhow::Result<Router> {
    let sandbox = Sandbox::new(settings.limits)?;
    let trial = sandbox.run(&CheckJob::trial()).await.context("cannot start a process to check ConfigMaps in")?;
    ensure!(trial.refusal.is_none(), "no ConfigMap could pass: {}", trial.refusal.unwrap_or_default());
    let lookup =
        if settings.looks_up_partners { Some(ClusterReader::connect("--look-up-configmaps").await?) } else { None };
    let queue = CheckQueue::new(settings.concurrency, settings.limits.time);
    let validator = ConfigMapValidator { settings, lookup, sandbox, queue };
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

impl ConfigMapValidator {
    async fn decide(&self, review: &mut AdmissionReview) -> anyhow::Result<AdmissionVerdict> {
        let Some((kind, job)) = self.job(review).await? else {
            return Ok(AdmissionVerdict { allowed: true, ..AdmissionVerdict::default() });
        };
        review.drop_objects();
        let Some(_turn) = self.queue.turn(review.field("namespace").unwrap_or_default()).await else {
            let message = "too many policies are waiting to be checked: try again".into();
            return Ok(AdmissionVerdict::refusal(StatusCode::TOO_MANY_REQUESTS, message));
        };
        let Finding { refusal, warnings } = self.sandbox.run(&job).await?;
        let Some(cause) = refusal else { return Ok(AdmissionVerdict::from_messages(Vec::new(), "", warnings)) };
        let message = match kind {
            ConfigMapKind::Policy => format!("the policy would not load: {cause}"),
            ConfigMapKind::Config => format!("the configuration would not load: {cause}"),
            ConfigMapKind::LikelyPolicy => format!(
                "the policy would not load: {cause}\nIf no sidecar loads this ConfigMap, label it {POLICY_LABEL}=false."
            ),
        };
        Ok(AdmissionVerdict::refusal(StatusCode::BAD_REQUEST, message))
    }

    /// `None` if there is nothing to check.
    async fn job(&self, review: &AdmissionReview) -> anyhow::Result<Option<(ConfigMapKind, CheckJob)>> {
        let namespace = review.field("namespace").unwrap_or_default();
        let mounts = match &self.settings.authorizer {
            Some((home, mounts)) if home == namespace => mounts,
            _ => &self.settings.sidecars,
        };
        let object = |which| at(&review.document, &["request", which]).filter(|_| review.kind() == Some("ConfigMap"));
        let Some(new) = object("object") else { return Ok(None) };
        let old = object("oldObject");
        let Some(kind) = mounts.kind_of_change(new, old) else { return Ok(None) };
        let partner = match (&self.lookup, mounts.partner(new, kind)) {
            (Some(lookup), Some(name)) => lookup.configmap(namespace, name).await.with_context(|| name.to_owned())?,
            _ => None,
        };
        Ok(Some((kind, mounts.job(kind, new, old, partner.as_ref(), &self.settings.decision))))
    }
}
