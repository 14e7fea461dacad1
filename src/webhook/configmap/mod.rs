//! Refuses, at `kubectl apply`, a policy ConfigMap that a sidecar would refuse at load.
//!
//! The Rego is a tenant's and the server is shared, so none of it is compiled or run in this process.

mod check;
mod queue;
mod sandbox;

use std::sync::Arc;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use http::StatusCode;

pub use self::check::{CheckLimits, check_standard_input};
use self::check::{Content, DECISION_ANNOTATION, Finding, Job, Role};
use self::queue::Queue;
use self::sandbox::Sandbox;
use super::admission::{Review, Verdict};
use super::document::{at, text_at};
use crate::rego::Value;
use crate::rego::value::{as_str, items};

/// `true` marks a ConfigMap as a policy, and `false` as none.
const LABEL: &str = "regogate.io/policy";
/// Keys that make a ConfigMap a likely policy. A pod that names it may not exist yet, so pods cannot tell.
const POLICY_ENDING: &str = ".rego";

pub struct ConfigMaps {
    /// The one that injected pods mount as their policy unless annotated.
    pub name: String,
    /// The path that a policy must define unless annotated.
    pub decision: String,
    pub limits: CheckLimits,
    pub concurrency: usize,
}

struct Checker {
    name: String,
    decision: String,
    sandbox: Sandbox,
    queue: Queue,
}

pub async fn router(ConfigMaps { name, decision, limits, concurrency }: ConfigMaps) -> anyhow::Result<Router> {
    let sandbox = Sandbox::new(limits)?;
    let trial = sandbox.run(&Job::trial()).await.context("cannot start a process to check ConfigMaps in")?;
    ensure!(trial.refusal.is_none(), "no ConfigMap could pass: {}", trial.refusal.unwrap_or_default());
    let checker = Checker { name, decision, sandbox, queue: Queue::new(concurrency, limits.time) };
    Ok(Router::new().route("/validate-configmap", post(validate)).with_state(Arc::new(checker)))
}

async fn validate(State(checker): State<Arc<Checker>>, mut review: Review) -> Response {
    let Some(object) = changed_policy(&review, &checker.name) else {
        return review.answer(&Verdict { allowed: true, ..Verdict::default() });
    };
    let is_guess = !is_declared(object, &checker.name);
    let annotated = text_at(object, &["metadata", "annotations", DECISION_ANNOTATION]).map(str::trim);
    let role = match is_guess && annotated.is_none() {
        true => {
            Role::Guessed { replaced: at(&review.document, &["request", "oldObject"]).map(content).unwrap_or_default() }
        }
        false => Role::Declared,
    };
    let job = Job { content: content(object), decision: annotated.unwrap_or(&checker.decision).into(), role };
    review.drop_objects();

    let Some(_turn) = checker.queue.turn(review.field("namespace").unwrap_or_default()).await else {
        let message = "too many policies are waiting to be checked: try again".into();
        return review.answer(&Verdict::refusal(StatusCode::TOO_MANY_REQUESTS, message));
    };
    review.answer(&match checker.sandbox.run(&job).await {
        Ok(Finding { refusal: None, warning }) => Verdict::from_messages(Vec::new(), "", Vec::from_iter(warning)),
        Ok(Finding { refusal: Some(cause), .. }) => {
            let way_out = format!("\nIf no sidecar loads this ConfigMap, label it {LABEL}=false.");
            let message = format!("the policy would not load: {cause}{}", if is_guess { &way_out } else { "" });
            Verdict::refusal(StatusCode::BAD_REQUEST, message)
        }
        Err(error) => {
            tracing::error!(uid = review.uid, err = format!("{error:#}"), "Cannot check a ConfigMap.");
            Verdict::failure(format!("the policy was not checked: see the webhook's log for uid {}", review.uid))
        }
    })
}

/// An edit of metadata alone passes, so that a finalizer can be removed from a policy that is already broken.
fn changed_policy<'a>(review: &'a Review, name: &str) -> Option<&'a Value> {
    let policy = |which| at(&review.document, &["request", which]).filter(|object| is_policy(object, name));
    let new = policy("object").filter(|_| review.kind() == Some("ConfigMap"))?;
    let is_same = |old| ["data", "binaryData"].iter().all(|field| at(old, &[field]) == at(new, &[field]));
    (!policy("oldObject").is_some_and(is_same)).then_some(new)
}

fn is_policy(object: &Value, name: &str) -> bool {
    let mut keys = ["data", "binaryData"].into_iter().filter_map(|field| at(object, &[field])).flat_map(items);
    let holds_rego = keys.any(|(key, _)| as_str(&key).is_some_and(|key| key.ends_with(POLICY_ENDING)));
    label(object) != Some("false") && (holds_rego || is_declared(object, name))
}

fn is_declared(object: &Value, name: &str) -> bool {
    label(object) == Some("true") || text_at(object, &["metadata", "name"]) == Some(name)
}

fn label(object: &Value) -> Option<&str> {
    text_at(object, &["metadata", "labels", LABEL])
}

fn content(object: &Value) -> Content {
    Content { text: entries(object, "data"), base64: entries(object, "binaryData") }
}

fn entries(object: &Value, field: &str) -> Vec<(String, String)> {
    let members = at(object, &[field]).into_iter().flat_map(items);
    members.filter_map(|(key, value)| Some((as_str(&key)?.into(), as_str(value)?.into()))).collect()
}
