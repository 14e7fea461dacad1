//! Guards on the two labels that decide whether anything is checked at all.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;

use super::admission::{AdmissionReview, AdmissionVerdict};
use super::document::text_at;

/// Istio asks the sidecar only about pods that have it.
const INJECTED: &str = "regogate.io/injected";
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
    let is_injected = |object| label(&review, object, INJECTED) == Some("true");
    let is_lost = review.field("operation") == Some("UPDATE") && is_injected("oldObject") && !is_injected("object");
    let denial = is_lost.then(|| {
        format!(
            "the label {INJECTED} must stay, since without it requests to the pod would not be checked. To run a pod \
             unchecked, create it with the label opa-istio-injection=disabled"
        )
    });
    review.answer(&AdmissionVerdict::from_messages(Vec::from_iter(denial), "", Vec::new()))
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
