//! One Check, from the request's bytes to its answer and its records.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::Guard;
use bytes::Bytes;
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use regogate_rego::{Call, Environment, Value};
use regogate_runtime::policy::{Live, Snapshot};
use regogate_runtime::telemetry::{SpanIds, Throttle};
use uuid::Uuid;

use super::metrics::Counts;
use super::{Checked, Decided, Fault, Observer, Plan, decision, tcp};

pub struct Answer {
    /// Without the decision's id, which is added to its dynamic metadata as it is encoded.
    pub response: CheckResponse,
    pub decision_id: Uuid,
}

pub struct Checker {
    policy: Live<Plan>,
    environment: Arc<Environment>,
    counts: Counts,
    observers: Vec<Arc<dyn Observer>>,
    /// Apart, so that a flood of bad requests cannot hide a fault in the policy.
    request_faults: Throttle,
    policy_faults: Throttle,
    tcp_denials: Throttle,
}

impl Checker {
    pub fn new(
        policy: Live<Plan>,
        environment: Arc<Environment>,
        counts: Counts,
        observers: Vec<Arc<dyn Observer>>,
    ) -> Self {
        Self {
            policy,
            environment,
            counts,
            observers,
            request_faults: Throttle::default(),
            policy_faults: Throttle::default(),
            tcp_denials: Throttle::default(),
        }
    }

    /// `request` is an encoded CheckRequest, or why none arrived.
    pub async fn check(&self, request: Result<Bytes, Fault>, call: Call, span: Option<SpanIds>) -> Answer {
        let mut record = Record {
            checker: self,
            snapshot: self.policy.snapshot(),
            id: Uuid::new_v4(),
            began: Instant::now(),
            span,
            request,
            result: None,
            allowed: Err(Fault::Cancelled),
            evaluated_in: Duration::ZERO,
        };
        let plan = &record.snapshot.plan;
        let decision_id = record.id;
        let Decided { result, response, evaluated_in } = match &record.request {
            Ok(request) => plan.decide(request, &self.environment, call).await,
            Err(fault) => fault.clone().into(),
        };
        let dry_run = plan.settings.dry_run;
        record.result = result;
        record.evaluated_in = evaluated_in;
        record.allowed = response.as_ref().map(decision::is_allowed).map_err(Fault::clone);
        let mut response = response.unwrap_or_else(|fault| {
            self.log(&fault, decision_id, dry_run);
            decision::refusal(&fault)
        });
        let allowed = decision::is_allowed(&response);
        tracing::debug!(%decision_id, allowed, "dry-run" = dry_run, "Returning policy decision.");
        if !allowed && let Ok(request) = &record.request {
            self.log_if_tcp(request, decision_id, dry_run);
        }
        if dry_run && !allowed {
            decision::let_through(&mut response);
        }
        Answer { response, decision_id }
    }

    fn log(&self, fault: &Fault, decision_id: Uuid, dry_run: bool) {
        let is_callers = matches!(fault, Fault::Request(_) | Fault::Oversized);
        let throttle = if is_callers { &self.request_faults } else { &self.policy_faults };
        let Some(suppressed) = throttle.admit() else { return };
        let code = fault.code();
        let suppressed = (suppressed > 0).then_some(suppressed);
        let outcome = denial(dry_run);
        if is_callers {
            tracing::warn!(%decision_id, code, err = %fault, suppressed, "A malformed request {outcome}.");
        } else {
            tracing::error!(%decision_id, code, err = %fault, suppressed, "A request got no decision and {outcome}.");
        }
    }

    fn log_if_tcp(&self, request: &[u8], decision_id: Uuid, dry_run: bool) {
        let Some(tcp::Connection { port, principal }) = tcp::Connection::of(request) else { return };
        let Some(suppressed) = self.tcp_denials.admit() else { return };
        tracing::warn!(
            %decision_id,
            port,
            principal,
            suppressed = (suppressed > 0).then_some(suppressed),
            "A TCP connection to port {port} {}. It has no input.attributes.request, so it needs a rule on \
             input.attributes.destination.address.socketAddress.portValue.",
            denial(dry_run),
        );
    }
}

fn denial(dry_run: bool) -> &'static str {
    if dry_run { "would be denied but for the dry run" } else { "was denied" }
}

/// Counts the Check and tells the observers when it is dropped, so that a cancelled one is recorded too.
struct Record<'a> {
    checker: &'a Checker,
    snapshot: Guard<Arc<Snapshot<Plan>>>,
    id: Uuid,
    began: Instant,
    span: Option<SpanIds>,
    request: Result<Bytes, Fault>,
    result: Option<Value>,
    allowed: Result<bool, Fault>,
    evaluated_in: Duration,
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let Checker { counts, observers, .. } = self.checker;
        let took = self.began.elapsed();
        counts.add(&self.allowed, took);
        if observers.is_empty() {
            return;
        }
        let checked = Checked {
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
        };
        observers.iter().for_each(|observer| observer.observe(&checked));
    }
}
