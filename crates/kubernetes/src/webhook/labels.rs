//! Guards on the labels that decide what is checked.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;

use super::admission::{AdmissionReview, AdmissionVerdict};
use super::document::text_at;
use crate::mesh::INJECTED_LABEL;

/// Envoy sends bodies from pods that have it, and their sidecars count on that.
const REQUEST_BODY: &str = "regogate.io/request-body";
/// The admission webhooks are not asked about a namespace that has it.
const IGNORE: &str = "admission.gatekeeper.sh/ignore";

/// The namespaces that may have Gatekeeper's label.
#[derive(Debug, Default)]
pub struct ExemptNamespaces {
    pub names: Vec<String>,
    pub prefixes: Vec<String>,
    pub suffixes: Vec<String>,
}

impl ExemptNamespaces {
    fn contains(&self, namespace: &str) -> bool {
        self.names.iter().any(|name| name == namespace)
            || self.prefixes.iter().any(|prefix| namespace.starts_with(prefix))
            || self.suffixes.iter().any(|suffix| namespace.ends_with(suffix))
    }
}

pub fn pod_router() -> Router {
    Router::new().route("/validate-pod", post(keep_injected))
}

pub fn namespace_router(exempt: ExemptNamespaces) -> Router {
    Router::new().route("/v1/admitlabel", post(guard_ignore)).with_state(Arc::new(exempt))
}

fn label<'a>(review: &'a AdmissionReview, object: &str, name: &str) -> Option<&'a str> {
    text_at(&review.document, &["request", object, "metadata", "labels", name])
}

async fn keep_injected(review: AdmissionReview) -> Response {
    let is_injected = |object| label(&review, object, INJECTED_LABEL) == Some("true");
    let is_guarded = review.field("operation") == Some("UPDATE") && is_injected("oldObject");
    let body_label = |object| label(&review, object, REQUEST_BODY);
    let changes_bodies = is_guarded && body_label("oldObject").is_some_and(|old| Some(old) != body_label("object"));
    let body_denial = changes_bodies.then(|| {
        format!("the label {REQUEST_BODY} must stay as it is. Change the annotation of that name in the pod's template")
    });
    let denial = (is_guarded && !is_injected("object")).then(|| {
        format!(
            "the label {INJECTED_LABEL} must stay, since without it requests to the pod would not be checked. To run a pod \
             unchecked, create it with the label opa-istio-injection=disabled"
        )
    });
    review.answer(&AdmissionVerdict::from_messages(Vec::from_iter(denial.or(body_denial)), "", Vec::new()))
}

async fn guard_ignore(State(exempt): State<Arc<ExemptNamespaces>>, review: AdmissionReview) -> Response {
    let name = text_at(&review.document, &["request", "object", "metadata", "name"]).unwrap_or_default();
    let is_labelled = review.kind() == Some("Namespace") && label(&review, "object", IGNORE).is_some();
    let denial = (is_labelled && !exempt.contains(name)).then(|| {
        format!(
            "only an exempt namespace may have the label {IGNORE}: name it in the chart's \
             webhook.admission.exemptNamespaces, or with --exempt-namespace"
        )
    });
    review.answer(&AdmissionVerdict::from_messages(Vec::from_iter(denial), "", Vec::new()))
}
