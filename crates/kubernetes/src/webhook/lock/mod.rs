//! Refuses what would escape checking. The chart sends only the objects of locked namespaces here.

mod config;
mod pod;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use regogate_rego::Value;
use regogate_rego::value::json;

use super::admission::{AdmissionReview, AdmissionVerdict};
use super::document::{at, text_at};
use crate::mesh::{Installation, MODE_CONFIGMAP, MODE_LABEL, Pod, SIDECAR_CONTAINER};

pub fn router(installation: Installation) -> Router {
    Router::new()
        .route("/lock/before-injection", post(before_injection))
        .route("/lock", post(after_mutation))
        .with_state(Arc::new(installation))
}

/// Only before the injector's turn can a team's own container be told from the injected one.
async fn before_injection(review: AdmissionReview) -> Response {
    let escapes = read_pod(&review, "object").map(|pod| {
        let has_own = pod.is_some_and(|pod| pod.container(SIDECAR_CONTAINER).is_some());
        Vec::from_iter(has_own.then(|| format!("has a container {SIDECAR_CONTAINER}, which is the sidecar's name")))
    });
    answer(&review, escapes)
}

async fn after_mutation(State(installation): State<Arc<Installation>>, review: AdmissionReview) -> Response {
    answer(&review, escapes(&review, &installation))
}

/// An update is refused only for what it adds, so that what was there before the lock can still be managed.
fn escapes(review: &AdmissionReview, installation: &Installation) -> anyhow::Result<Vec<String>> {
    if review.kind() == Some("ConfigMap") {
        // Where there is a controller, its writes are not sent here. Where there is none, nothing else guards this.
        if text_at(&review.document, &["request", "object", "metadata", "name"]) == Some(MODE_CONFIGMAP) {
            return Ok(vec!["would set the sidecars' mode".into()]);
        }
        let file = |which| object(review, which).and_then(config::file);
        let changed = file("object").filter(|new| Some(new) != file("oldObject").as_ref());
        return Ok(Vec::from_iter(changed.and_then(|file| config::escape(&file))));
    }
    let Some(new) = read_pod(review, "object")? else { return Ok(Vec::new()) };
    let mut escapes = pod::escapes(&new, installation);
    if let Some(old) = read_pod(review, "oldObject")? {
        let known = pod::escapes(&old, installation);
        escapes.retain(|escape| !known.contains(escape));
        escapes.extend(pod::replaced_images(&old, &new));
    }
    Ok(escapes)
}

fn object<'a>(review: &'a AdmissionReview, which: &str) -> Option<&'a Value> {
    at(&review.document, &["request", which]).filter(|object| matches!(object, Value::Object(_)))
}

fn read_pod(review: &AdmissionReview, which: &str) -> anyhow::Result<Option<Pod>> {
    let Some(object) = object(review, which).filter(|_| review.kind() == Some("Pod")) else { return Ok(None) };
    let mut pod: Pod = serde_json::from_str(&json::to_string(object)).context("the pod cannot be read")?;
    pod.metadata.namespace = review.field("namespace").map(String::from);
    Ok(Some(pod))
}

fn answer(review: &AdmissionReview, escapes: anyhow::Result<Vec<String>>) -> Response {
    let escapes = escapes.unwrap_or_else(|error| vec![format!("cannot be checked: {error:#}")]);
    let kind = if review.kind() == Some("ConfigMap") { "ConfigMap" } else { "pod" };
    let denial = (!escapes.is_empty())
        .then(|| format!("the namespace is locked ({MODE_LABEL}=locked), and the {kind} {}", escapes.join("; it ")));
    review.answer(&AdmissionVerdict::from_messages(Vec::from_iter(denial), "", Vec::new()))
}
