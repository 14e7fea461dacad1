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
use self::job::{Finding, Job};
pub use self::pairing::Mounts;
use self::pairing::{Kind, POLICY_LABEL};
use self::queue::Queue;
use self::sandbox::Sandbox;
use super::admission::{Review, Verdict};
use super::document::at;
use super::lookup::Lookup;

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

struct Checker {
    settings: ConfigMaps,
    lookup: Option<Lookup>,
    sandbox: Sandbox,
    queue: Queue,
}

pub async fn router(settings: ConfigMaps) -> anyhow::Result<Router> {
    let sandbox = Sandbox::new(settings.limits)?;
    let trial = sandbox.run(&Job::trial()).await.context("cannot start a process to check ConfigMaps in")?;
    ensure!(trial.refusal.is_none(), "no ConfigMap could pass: {}", trial.refusal.unwrap_or_default());
    let lookup = if settings.looks_up_partners { Some(Lookup::connect("--look-up-configmaps").await?) } else { None };
    let queue = Queue::new(settings.concurrency, settings.limits.time);
    let checker = Checker { settings, lookup, sandbox, queue };
    Ok(Router::new().route("/validate-configmap", post(validate)).with_state(Arc::new(checker)))
}

async fn validate(State(checker): State<Arc<Checker>>, mut review: Review) -> Response {
    let verdict = checker.judge(&mut review).await.unwrap_or_else(|error| {
        tracing::error!(uid = review.uid, err = format!("{error:#}"), "Cannot check a ConfigMap.");
        Verdict::failure(format!("the ConfigMap was not checked: see the webhook's log for uid {}", review.uid))
    });
    review.answer(&verdict)
}

impl Checker {
    async fn judge(&self, review: &mut Review) -> anyhow::Result<Verdict> {
        let Some((kind, job)) = self.job(review).await? else {
            return Ok(Verdict { allowed: true, ..Verdict::default() });
        };
        review.drop_objects();
        let Some(_turn) = self.queue.turn(review.field("namespace").unwrap_or_default()).await else {
            let message = "too many policies are waiting to be checked: try again".into();
            return Ok(Verdict::refusal(StatusCode::TOO_MANY_REQUESTS, message));
        };
        let Finding { refusal, warnings } = self.sandbox.run(&job).await?;
        let Some(cause) = refusal else { return Ok(Verdict::from_messages(Vec::new(), "", warnings)) };
        let message = match kind {
            Kind::Policy => format!("the policy would not load: {cause}"),
            Kind::Config => format!("the configuration would not load: {cause}"),
            Kind::LikelyPolicy => format!(
                "the policy would not load: {cause}\nIf no sidecar loads this ConfigMap, label it {POLICY_LABEL}=false."
            ),
        };
        Ok(Verdict::refusal(StatusCode::BAD_REQUEST, message))
    }

    /// `None` if there is nothing to check.
    async fn job(&self, review: &Review) -> anyhow::Result<Option<(Kind, Job)>> {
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
