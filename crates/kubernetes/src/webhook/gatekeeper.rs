//! Validating admission by Gatekeeper's templates and constraints.

use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use regogate_rego::{Environment, Value};
use regogate_runtime::telemetry::Throttle;

use super::admission::{AdmissionReview, AdmissionVerdict};
use super::document::at;
use super::evaluator::Evaluator;
use super::lookup::ClusterReader;
use crate::gatekeeper::{Action, ConstraintSources, LiveConstraints, Violation};

struct Enforcer {
    constraints: LiveConstraints,
    namespaces: Option<ClusterReader>,
    lookup_failures: Throttle,
    evaluator: Evaluator,
}

pub async fn router(sources: ConstraintSources, environment: &Arc<Environment>) -> anyhow::Result<Router> {
    let namespaces =
        if sources.looks_up_namespaces { Some(ClusterReader::connect("--look-up-namespaces").await?) } else { None };
    let constraints = LiveConstraints::start(sources)?;
    let evaluator = Evaluator::new("Gatekeeper", environment);
    let enforcer = Enforcer { constraints, namespaces, lookup_failures: Throttle::default(), evaluator };
    Ok(Router::new().route("/v1/admit", post(admit)).with_state(Arc::new(enforcer)))
}

async fn admit(State(enforcer): State<Arc<Enforcer>>, review: AdmissionReview) -> Response {
    let verdict = enforcer.decide(&review).await;
    review.answer(
        &verdict.unwrap_or_else(|error| AdmissionVerdict::failure(enforcer.evaluator.failure(&review.uid, &error))),
    )
}

impl Enforcer {
    async fn decide(&self, review: &AdmissionReview) -> anyhow::Result<AdmissionVerdict> {
        let constraints = self.constraints.current();
        let call = Evaluator::call();
        let request = at(&review.document, &["request"]).context("the review has no request")?;
        let namespace = match (&self.namespaces, review.field("namespace")) {
            (Some(lookup), Some(name)) if constraints.needs_namespace(request) => self.namespace(lookup, name).await,
            _ => None,
        };
        let mut denials = Vec::new();
        let mut warnings = Vec::new();
        for violation in constraints.review(request, namespace.as_ref(), &self.evaluator.environment, call).await {
            let action = violation.action;
            let message = self.word(violation, review);
            match action {
                Action::Deny => denials.push(message),
                Action::Warn => warnings.push(message),
                Action::Dryrun => {
                    let namespace = review.field("namespace");
                    let name = review.field("name");
                    let uid = review.uid.as_str();
                    let kind = review.kind();
                    tracing::info!(uid, kind, namespace, name, violation = message, "A dryrun constraint is violated.");
                }
            }
        }
        Ok(AdmissionVerdict::from_messages(denials, "\n", warnings))
    }

    /// `None` if it cannot be read, which is logged.
    async fn namespace(&self, lookup: &ClusterReader, name: &str) -> Option<Value> {
        let read = lookup.namespace(name).await;
        if let Err(error) = &read
            && let Some(suppressed) = self.lookup_failures.admit()
        {
            tracing::error!(namespace = name, suppressed, err = format!("{error:#}"), "Cannot read a Namespace.");
        }
        read.ok()
    }

    fn word(&self, mut violation: Violation, review: &AdmissionReview) -> String {
        if let Some(error) = violation.error.take() {
            let error = anyhow::Error::new(error).context(violation.constraint.clone());
            violation.message = self.evaluator.failure(&review.uid, &error);
        }
        violation.to_string()
    }
}
