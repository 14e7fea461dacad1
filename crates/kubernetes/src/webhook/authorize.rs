//! The authorization webhook: `package k8s.authz` answers each SubjectAccessReview.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Json, Router};
use http::StatusCode;
use regogate_rego::value::{as_str, items, json};
use regogate_rego::{Entry, Environment, Policy, Value};
use regogate_runtime::policy::{LivePolicy, PolicyPaths, PolicySources};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::document::{at, messages, text_at};
use super::evaluator::Evaluator;
use super::metrics::ReviewOutcome;

const VERSIONS: [&str; 2] = ["authorization.k8s.io/v1", "authorization.k8s.io/v1beta1"];

#[derive(Clone)]
enum AuthorizationPlan {
    Decision(Entry),
    Rules { deny: Entry, allow: Entry },
}

/// With neither `allowed` nor `denied` it is no opinion, and the API server asks its next authorizer.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct AccessStatus {
    allowed: bool,
    denied: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
}

struct Authorizer {
    policy: LivePolicy<AuthorizationPlan>,
    evaluator: Evaluator,
}

pub fn router(paths: PolicyPaths, environment: &Arc<Environment>) -> anyhow::Result<Router> {
    let policy = LivePolicy::start(PolicySources { paths, ..PolicySources::default() }, plan)?;
    let authorizer = Authorizer { policy, evaluator: Evaluator::new("authorization", environment) };
    let router = Router::new().route("/authorize", post(authorize));
    Ok(router.route("/v0/data/k8s/authz/decision", post(authorize)).with_state(Arc::new(authorizer)))
}

fn plan(policy: &Policy) -> anyhow::Result<AuthorizationPlan> {
    let [decision, deny, allow] = ["decision", "deny", "allow"].map(|rule| policy.entry(&["k8s", "authz", rule]));
    if decision.exists() {
        return Ok(AuthorizationPlan::Decision(decision));
    }
    ensure!(
        deny.exists() || allow.exists(),
        "the policy needs `package k8s.authz`, with `allow`, `deny` or `decision`"
    );
    Ok(AuthorizationPlan::Rules { deny, allow })
}

/// The review's version, and the policy's input.
fn parse(body: &[u8]) -> Result<(&'static str, Value), String> {
    let mut review = json::parse(body).map_err(|error| format!("the body is not JSON: {error}"))?;
    let version = VERSIONS
        .into_iter()
        .find(|version| text_at(&review, &["apiVersion"]) == Some(version))
        .filter(|_| text_at(&review, &["kind"]) == Some("SubjectAccessReview"))
        .ok_or_else(|| format!("the body must be a SubjectAccessReview of {}", VERSIONS.join(" or ")))?;
    let spec = review.as_object_mut().ok().and_then(|review| review.get_mut(&"spec".into())?.as_object_mut().ok());
    let spec = spec.ok_or("the SubjectAccessReview has no spec")?;
    // v1beta1, the API server's default, calls it `group`. A rule that denies by `groups` must still hold.
    if let (Some(groups), None) = (spec.get(&"group".into()).cloned(), spec.get(&"groups".into())) {
        spec.insert("groups".into(), groups);
    }
    Ok((version, review))
}

async fn authorize(
    State(authorizer): State<Arc<Authorizer>>,
    body: Bytes,
) -> Result<(Extension<ReviewOutcome>, Json<serde_json::Value>), (StatusCode, String)> {
    let (version, review) = parse(&body).map_err(|cause| (StatusCode::BAD_REQUEST, cause))?;
    let judged = authorizer.decide(&review).await;
    let outcome = match &judged {
        Ok(AccessStatus { denied: false, .. }) => ReviewOutcome::Allowed,
        Ok(_) => ReviewOutcome::Refused,
        Err(_) => ReviewOutcome::Failed,
    };
    let status = judged.unwrap_or_else(|error| {
        let reason = authorizer.evaluator.failure(&uuid::Uuid::new_v4().to_string(), &error);
        AccessStatus { allowed: false, denied: true, reason }
    });
    let AccessStatus { allowed, denied, reason } = &status;
    tracing::debug!(user = text_at(&review, &["spec", "user"]), allowed, denied, reason, "Reviewed access.");
    Ok((Extension(outcome), Json(json!({"apiVersion": version, "kind": "SubjectAccessReview", "status": status}))))
}

impl Authorizer {
    async fn decide(&self, review: &Value) -> anyhow::Result<AccessStatus> {
        let plan = self.policy.snapshot().plan.clone();
        let call = Evaluator::call();
        match plan {
            AuthorizationPlan::Decision(decision) => {
                read_decision(self.evaluator.evaluate(&decision, review, call).await?)
            }
            AuthorizationPlan::Rules { deny, allow } => {
                let reasons = messages("deny", self.evaluator.evaluate(&deny, review, call).await?.as_ref())?;
                if !reasons.is_empty() {
                    return Ok(AccessStatus { allowed: false, denied: true, reason: reasons.join(", ") });
                }
                read_allow(self.evaluator.evaluate(&allow, review, call).await?)
            }
        }
    }
}

fn read_decision(decision: Option<Value>) -> anyhow::Result<AccessStatus> {
    let decision = decision.context("data.k8s.authz.decision is undefined")?;
    let status = at(&decision, &["status"]).filter(|status| matches!(status, Value::Object(_)));
    let status = json::to_string(status.context("data.k8s.authz.decision has no status object")?);
    let status: AccessStatus = serde_json::from_str(&status).context("the status of data.k8s.authz.decision")?;
    Ok(AccessStatus { allowed: status.allowed && !status.denied, ..status })
}

/// Stricter than [`messages`], since a shape that is misread here would let a request in.
fn read_allow(allow: Option<Value>) -> anyhow::Result<AccessStatus> {
    match allow {
        None => Ok(AccessStatus::default()),
        Some(Value::Bool(allowed)) => Ok(AccessStatus { allowed, ..AccessStatus::default() }),
        Some(set @ Value::Set(_)) => {
            let reasons: Option<Vec<_>> = items(&set).map(|(_, reason)| as_str(reason)).collect();
            let reasons = reasons.context("data.k8s.authz.allow holds a reason that is not a string")?;
            Ok(AccessStatus { allowed: !reasons.is_empty(), denied: false, reason: reasons.join(", ") })
        }
        Some(_) => bail!("data.k8s.authz.allow must be a boolean or a set of reasons"),
    }
}
