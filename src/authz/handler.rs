//! One Check, from the request's bytes to its answer and its records.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::Guard;
use bytes::Bytes;
use regogate_rego::{Call, Environment, Observed, Value};
use regogate_runtime::policy::{LivePolicy, Snapshot};
use regogate_runtime::telemetry::SpanIds;
use uuid::Uuid;

use super::codec::CheckAnswer;
use super::evaluate::evaluate;
use super::metrics::CheckCounters;
use super::{CheckError, CheckPlan, CheckRecord, Evaluation, Observer, response};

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
        request: Result<Bytes, CheckError>,
        arrived: Instant,
        call: Call,
        span: Option<SpanIds>,
    ) -> CheckAnswer {
        let mut in_flight = CheckInFlight {
            handler: self,
            snapshot: self.policy.snapshot(),
            id: Uuid::new_v4(),
            began: arrived,
            span,
            request,
            result: None,
            allowed: Err(CheckError::Cancelled),
            evaluated_in: Duration::ZERO,
            observed: Observed::default(),
        };
        let plan = &in_flight.snapshot.plan;
        let decision_id = in_flight.id;
        let Evaluation { result, response, evaluated_in, observed } = match &in_flight.request {
            Ok(request) => evaluate(&in_flight.snapshot, request, &self.environment, arrived, call).await,
            Err(fault) => fault.clone().into(),
        };
        let dry_run = plan.settings.dry_run;
        in_flight.result = result;
        in_flight.evaluated_in = evaluated_in;
        in_flight.observed = observed;
        in_flight.allowed = response.as_ref().map(response::is_allowed).map_err(CheckError::clone);
        let mut response = response.unwrap_or_else(|fault| response::refusal(&fault));
        let allowed = response::is_allowed(&response);
        tracing::debug!(%decision_id, allowed, "dry-run" = dry_run, "Returning policy decision.");
        if dry_run && !allowed {
            response::let_through(&mut response);
        } else if !allowed {
            plan.name_decision(&mut response, decision_id);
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
    evaluated_in: Duration,
    observed: Observed,
}

impl Drop for CheckInFlight<'_> {
    fn drop(&mut self) {
        let CheckHandler { counters, observers, .. } = self.handler;
        let took = self.began.elapsed();
        counters.add(&self.allowed, took);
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
            span: self.span,
            observed: std::mem::take(&mut self.observed),
        };
        for observer in observers {
            // The answer is sent all the same.
            _ = catch_unwind(AssertUnwindSafe(|| observer.observe(&record)));
        }
    }
}
