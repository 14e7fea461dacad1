//! One Check, from the request's bytes to its answer and its records.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::Guard;
use bytes::Bytes;
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use regogate_rego::{Call, Environment, Observed, Value};
use regogate_runtime::policy::{LivePolicy, Snapshot};
use regogate_runtime::telemetry::SpanIds;
use uuid::Uuid;

use super::codec::CheckAnswer;
use super::evaluate::{Decider, evaluate};
use super::metrics::CheckCounters;
use super::platform::{BaselinePlan, InForce};
use super::{BaselineDenial, CheckError, CheckPlan, CheckRecord, Enforcement, Evaluation, Observer, response};

/// Answers each Check from the active policy, and records it.
pub struct CheckHandler {
    policy: LivePolicy<CheckPlan>,
    environment: Arc<Environment>,
    counters: CheckCounters,
    observers: Vec<Arc<dyn Observer>>,
}

impl CheckHandler {
    /// `observers` are told of every Check when it ends.
    pub fn new(
        policy: LivePolicy<CheckPlan>,
        environment: Arc<Environment>,
        counters: CheckCounters,
        observers: Vec<Arc<dyn Observer>>,
    ) -> Self {
        Self { policy, environment, counters, observers }
    }

    /// `request` is an encoded CheckRequest, or why none arrived.
    pub async fn handle(
        &self,
        mut request: Result<Bytes, CheckError>,
        arrived: Instant,
        call: Call,
        span: Option<SpanIds>,
    ) -> CheckAnswer {
        if self.policy.is_behind_writes() && !Box::pin(self.policy.catch_up(call.deadline)).await {
            request = Err(CheckError::NotReady);
        }
        let InForce { snapshot, baseline } = InForce::take(&self.policy);
        let mut in_flight = CheckInFlight {
            handler: self,
            enforcement: snapshot.plan.enforcement(),
            snapshot,
            id: Uuid::new_v4(),
            began: arrived,
            span,
            request,
            result: None,
            allowed: Err(CheckError::Cancelled),
            baseline: None,
            evaluated_in: Duration::ZERO,
            observed: Observed::default(),
        };
        let decision_id = in_flight.id;
        let mut denial = None;
        if let Some(baseline) = baseline {
            // Boxed, so that the Checks of a sidecar with no baseline do not carry its state.
            denial = Box::pin(in_flight.ask_baseline(baseline, call)).await;
        }
        let mut response = match denial {
            Some(denial) => denial,
            None => {
                let evaluation = in_flight.evaluate(&in_flight.snapshot, call).await;
                in_flight.conclude(evaluation)
            }
        };
        let allowed = response::is_allowed(&response);
        let dry_run = in_flight.enforcement.is_dry_run();
        tracing::debug!(%decision_id, allowed, "dry-run" = dry_run, "Returning policy decision.");
        if dry_run && !allowed {
            response::let_through(&mut response);
        } else if !allowed {
            in_flight.snapshot.plan.name_decision(&mut response, decision_id);
        }
        CheckAnswer { response, decision_id }
    }
}

/// Counts the Check and tells the observers when it is dropped, so that a cancelled one is recorded too.
struct CheckInFlight<'a> {
    handler: &'a CheckHandler,
    snapshot: Guard<Arc<Snapshot<CheckPlan>>>,
    id: Uuid,
    began: Instant,
    span: Option<SpanIds>,
    request: Result<Bytes, CheckError>,
    result: Option<Value>,
    allowed: Result<bool, CheckError>,
    baseline: Option<BaselineDenial>,
    enforcement: Enforcement,
    evaluated_in: Duration,
    observed: Observed,
}

impl CheckInFlight<'_> {
    async fn evaluate(&self, decider: &Arc<impl Decider>, call: Call) -> Evaluation {
        match &self.request {
            Ok(request) => evaluate(decider, request, &self.handler.environment, self.began, call).await,
            Err(fault) => fault.clone().into(),
        }
    }

    /// Takes this evaluation as the Check's outcome.
    fn conclude(&mut self, Evaluation { result, response, evaluated_in, mut observed }: Evaluation) -> CheckResponse {
        observed.failures.append(&mut self.observed.failures);
        self.result = result;
        self.evaluated_in += evaluated_in;
        self.observed = observed;
        self.allowed = response.as_ref().map(response::is_allowed).map_err(CheckError::clone);
        response.unwrap_or_else(|fault| response::refusal(&fault))
    }

    /// `None` if the baseline leaves the request to the policy.
    async fn ask_baseline(&mut self, plan: Result<Arc<BaselinePlan>, CheckError>, call: Call) -> Option<CheckResponse> {
        let mut evaluation = match &plan {
            Ok(plan) => self.evaluate(plan, call).await,
            Err(fault) => fault.clone().into(),
        };
        if evaluation.response.as_ref().is_ok_and(response::is_allowed) {
            self.evaluated_in = evaluation.evaluated_in;
            self.observed.failures = evaluation.observed.failures;
            return None;
        }
        // The members may hold credentials, so they are kept apart from the result, which logs show whole.
        let members = evaluation.result.take();
        evaluation.result = evaluation.response.is_ok().then_some(Value::Bool(false));
        self.baseline = plan.ok().map(|plan| BaselineDenial::new(plan, members.as_ref()));
        let denial = self.conclude(evaluation);
        if self.enforcement != Enforcement::Audit {
            self.enforcement = Enforcement::Enforcing;
            return Some(denial);
        }
        // The request goes on, so it needs the headers that the policy would add or remove.
        Some(self.evaluate(&self.snapshot, call).await.response.unwrap_or(denial))
    }
}

impl Drop for CheckInFlight<'_> {
    fn drop(&mut self) {
        let CheckHandler { counters, observers, .. } = self.handler;
        let took = self.began.elapsed();
        counters.add(&self.allowed, self.baseline.is_some(), took);
        if observers.is_empty() {
            return;
        }
        let record = CheckRecord {
            id: self.id,
            at: SystemTime::now() - took,
            took,
            evaluated_in: self.evaluated_in,
            request: self.request.as_mut().ok().map(std::mem::take),
            snapshot: self.snapshot.clone(),
            result: self.result.take(),
            fault: self.allowed.clone().err(),
            allowed: self.allowed == Ok(true),
            baseline: self.baseline.take(),
            enforcement: self.enforcement,
            span: self.span,
            observed: std::mem::take(&mut self.observed),
        };
        for observer in observers {
            // The answer is sent all the same.
            _ = catch_unwind(AssertUnwindSafe(|| observer.observe(&record)));
        }
    }
}
