//! AdmissionReview, v1 and v1beta1: the question, and an answer in the version that it was asked in.

use std::collections::BTreeMap;

use anyhow::Context;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use regogate_rego::Value;
use regogate_rego::value::json;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::document::{at, text_at};
use super::metrics::ReviewOutcome;

const VERSIONS: [&str; 2] = ["admission.k8s.io/v1", "admission.k8s.io/v1beta1"];

pub struct AdmissionReview {
    /// The whole AdmissionReview, which is a policy's `input`.
    pub document: Value,
    pub uid: String,
    version: &'static str,
}

impl AdmissionReview {
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        let document = json::parse(body).map_err(|error| format!("the body is not JSON: {error}"))?;
        let version = VERSIONS
            .into_iter()
            .find(|version| text_at(&document, &["apiVersion"]) == Some(version))
            .filter(|_| text_at(&document, &["kind"]) == Some("AdmissionReview"))
            .ok_or_else(|| format!("the body must be an AdmissionReview of {}", VERSIONS.join(" or ")))?;
        let uid = text_at(&document, &["request", "uid"]).ok_or("the AdmissionReview has no request.uid")?.into();
        Ok(Self { document, uid, version })
    }

    /// A text field of the request, such as `namespace`.
    pub fn field(&self, name: &str) -> Option<&str> {
        text_at(&self.document, &["request", name])
    }

    pub fn kind(&self) -> Option<&str> {
        text_at(&self.document, &["request", "kind", "kind"])
    }

    /// Frees the bulk of a review that has to wait.
    pub fn drop_objects(&mut self) {
        let request = self.document.as_object_mut().ok().and_then(|review| review.get_mut(&"request".into()));
        if let Some(Ok(request)) = request.map(Value::as_object_mut) {
            for field in ["object", "oldObject"] {
                request.remove(&field.into());
            }
        }
    }

    pub fn answer(&self, verdict: &AdmissionVerdict) -> Response {
        let uid = self.uid.as_str();
        let version = self.version;
        let kind = self.kind();
        let namespace = self.field("namespace");
        let allowed = verdict.allowed;
        let reason = verdict.message();
        let patched = verdict.patch.is_some();
        tracing::debug!(uid, version, kind, namespace, allowed, patched, reason, "Reviewed.");
        let patch_type = patched.then_some("JSONPatch");
        let response = AdmissionAnswer { uid, patch_type, verdict };
        let review = json!({"apiVersion": self.version, "kind": "AdmissionReview", "response": response});
        (Extension(verdict.outcome()), Json(review)).into_response()
    }
}

impl<S: Send + Sync> FromRequest<S> for AdmissionReview {
    type Rejection = (StatusCode, String);

    async fn from_request(request: Request, state: &S) -> Result<Self, Self::Rejection> {
        let body = Bytes::from_request(request, state).await.map_err(|cause| (cause.status(), cause.body_text()))?;
        Self::parse(&body).map_err(|cause| (StatusCode::BAD_REQUEST, cause))
    }
}

/// What a policy may say in a response. Nothing else that its document holds is sent.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionVerdict {
    pub allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<ByteString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warnings: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit_annotations: Option<BTreeMap<String, String>>,
}

#[derive(Serialize)]
struct AdmissionAnswer<'a> {
    uid: &'a str,
    #[serde(rename = "patchType", skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(flatten)]
    verdict: &'a AdmissionVerdict,
}

impl AdmissionVerdict {
    /// Reads a policy's whole AdmissionReview.
    pub fn from_review(document: &Value) -> anyhow::Result<Self> {
        let response = at(document, &["response"]).filter(|response| matches!(response, Value::Object(_)));
        let mut verdict: Self = serde_json::from_str(&json::to_string(response.context("it has no response object")?))?;
        verdict.patch.take_if(|patch| patch.0.is_empty());
        if let Some(patch) = &verdict.patch {
            serde_json::from_slice::<Vec<serde::de::IgnoredAny>>(&patch.0).context("its patch is not a JSON array")?;
        }
        Ok(verdict)
    }

    /// Allows unless there is a denial.
    pub fn from_messages(mut denials: Vec<String>, separator: &str, mut warnings: Vec<String>) -> Self {
        for messages in [&mut denials, &mut warnings] {
            messages.sort();
            messages.dedup();
        }
        // The API server drops a warning that holds a control character.
        let warnings: Vec<_> = warnings.iter().map(|warning| warning.replace(char::is_control, " ")).collect();
        let verdict = match denials.is_empty() {
            true => Self { allowed: true, ..Self::default() },
            false => Self::refusal(StatusCode::FORBIDDEN, denials.join(separator)),
        };
        Self { warnings: (!warnings.is_empty()).then_some(warnings), ..verdict }
    }

    pub fn refusal(code: StatusCode, message: String) -> Self {
        let status = Status { code: Some(code.as_u16().into()), message: Some(message), ..Status::default() };
        Self { status: Some(status), ..Self::default() }
    }

    /// A refusal for a fault of ours or the policy's. An HTTP error would pass under `failurePolicy: Ignore`.
    pub fn failure(message: String) -> Self {
        Self::refusal(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    fn outcome(&self) -> ReviewOutcome {
        match self.status.as_ref().and_then(|status| status.code) {
            _ if self.allowed => ReviewOutcome::Allowed,
            Some(500..) => ReviewOutcome::Failed,
            _ => ReviewOutcome::Refused,
        }
    }

    pub fn message(&self) -> Option<&str> {
        self.status.as_ref()?.message.as_deref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(document: &str) -> anyhow::Result<AdmissionVerdict> {
        AdmissionVerdict::from_review(&json::parse(document.as_bytes()).unwrap())
    }

    #[tokio::test]
    async fn the_answer_has_the_questions_version_and_uid_and_only_known_fields() {
        let said =
            r#"{"apiVersion": "x", "data": 1, "response": {"allowed": true, "uid": "x", "patch": "W10=", "b": 1}}"#;
        for version in VERSIONS {
            let asked = json!({"apiVersion": version, "kind": "AdmissionReview", "request": {"uid": "7"}});
            let answer = AdmissionReview::parse(asked.to_string().as_bytes()).unwrap().answer(&verdict(said).unwrap());
            let body = axum::body::to_bytes(answer.into_body(), usize::MAX).await.unwrap();
            let response = json!({"uid": "7", "allowed": true, "patchType": "JSONPatch", "patch": "W10="});
            assert_eq!(
                serde_json::from_slice::<serde_json::Value>(&body).unwrap(),
                json!({"apiVersion": version, "kind": "AdmissionReview", "response": response})
            );
        }
    }

    #[test]
    fn an_ill_formed_document_is_no_verdict() {
        for document in [
            "true",
            "{}",
            r#"{"response": {}}"#,
            r#"{"response": [true, null, null, null, null]}"#,
            r#"{"response": {"allowed": "true"}}"#,
            r#"{"response": {"allowed": true, "patch": [{"op": "add"}]}}"#,
            r#"{"response": {"allowed": true, "patch": "not base64"}}"#,
            r#"{"response": {"allowed": true, "patch": "e30="}}"#,
        ] {
            assert!(verdict(document).is_err(), "{document}");
        }
    }

    #[test]
    fn what_is_not_a_review_is_refused_with_the_cause() {
        for (body, cause) in [
            ("{", "not JSON"),
            ("[]", "must be an AdmissionReview"),
            (r#"{"apiVersion": "admission.k8s.io/v2", "kind": "AdmissionReview"}"#, "must be an AdmissionReview"),
            (r#"{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": 1}"#, "request.uid"),
        ] {
            assert!(AdmissionReview::parse(body.as_bytes()).err().unwrap().contains(cause), "{body}");
        }
    }
}
