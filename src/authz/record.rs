//! A Check that has ended, and those who are told of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use regogate_rego::{Observed, Value};
use regogate_runtime::audit::{DecisionLog, DecisionSpan, EventFields, EventWriter, LoggedDecision, Tracer, ValueKind};
use regogate_runtime::policy::Snapshot;
use regogate_runtime::telemetry::SpanIds;
use uuid::Uuid;

use super::{BaselineDenial, CheckError, CheckPlan, Enforcement};

pub struct CheckRecord {
    pub id: Uuid,
    pub at: SystemTime,
    pub took: Duration,
    pub evaluated_in: Duration,
    /// The encoded CheckRequest, unless it was too large or none arrived.
    pub request: Option<Bytes>,
    pub snapshot: Arc<Snapshot<CheckPlan>>,
    pub result: Option<Value>,
    pub fault: Option<CheckError>,
    /// What the policy decided, even if a dry run let the request through.
    pub allowed: bool,
    /// With one, the outcome is the baseline's and not the policy's.
    pub baseline: Option<BaselineDenial>,
    /// As it held for this outcome. The baseline has no dry run.
    pub enforcement: Enforcement,
    pub span: Option<SpanIds>,
    /// The evaluation's clock, the replies that it fetched, and the builtins that failed.
    pub observed: Observed,
}

impl CheckRecord {
    /// A copy for a queue, which would not count the fetched replies against its bound.
    pub fn without_replies(&self) -> Self {
        Self {
            request: self.request.clone(),
            snapshot: self.snapshot.clone(),
            result: self.result.clone(),
            fault: self.fault.clone(),
            baseline: self.baseline.clone(),
            observed: Observed::default(),
            ..*self
        }
    }
}

pub trait Observer: Send + Sync {
    /// Called before the answer is sent, so it may do no more than queue something.
    fn observe(&self, record: &CheckRecord);
}

impl Observer for DecisionLog {
    fn observe(&self, record: &CheckRecord) {
        if record.snapshot.plan.logs_decisions {
            let mut queued = Box::new(record.without_replies());
            let mut bytes = size_of::<CheckRecord>() + record.request.as_ref().map_or(0, Bytes::len);
            if let Some(observed) = record.observed() {
                queued.observed = observed.clone();
                bytes += regogate_runtime::audit::observed_bytes(observed);
            }
            self.offer(queued, bytes);
        }
    }
}

impl Observer for Tracer {
    fn observe(&self, record: &CheckRecord) {
        let CheckRecord { id, at, took, allowed, span: Some(ids), .. } = *record else { return };
        let name = "envoy.service.auth.v3.Authorization/Check";
        let error = record.fault.as_ref().map(CheckError::code);
        self.end(DecisionSpan { ids, name, is_grpc: true, at, took, decision_id: id, allowed: Some(allowed), error });
    }
}

impl LoggedDecision for CheckRecord {
    fn fields(&self) -> EventFields<'_> {
        let plan = &self.snapshot.plan;
        EventFields {
            id: self.id,
            at: self.at,
            took: self.took,
            evaluated_in: self.evaluated_in,
            span: self.span,
            asked: (plan.settings.written_as.0, &plan.settings.written_as.1),
            requested_by: None,
            result: self.result.as_ref(),
            error: self.fault.as_ref().map(|fault| (fault.code(), fault.to_string())),
            bundles: &self.snapshot.bundles,
            rules: &plan.log_rules,
        }
    }

    fn revision(&self) -> Option<&str> {
        Some(&self.snapshot.revision)
    }

    fn is_dry_run(&self) -> Option<bool> {
        Some(self.enforcement.is_dry_run())
    }

    fn baseline_reasons(&self) -> Option<Value> {
        // What the mask rules would hide is not known yet.
        let denial = self.baseline.as_ref().filter(|_| !self.snapshot.plan.is_waiting)?;
        let reasons = denial.reasons(self.request.as_deref().unwrap_or_default(), &[]);
        Some(reasons.into_iter().map(Value::from).collect::<Vec<_>>().into())
    }

    fn observed(&self) -> Option<&Observed> {
        self.snapshot.plan.log_rules.logs_calls.then_some(&self.observed)
    }

    fn write_input(&self, writer: &mut EventWriter) {
        // The mask rules have not loaded either, so what they would hide is not known.
        if self.snapshot.plan.is_waiting {
            // This lists the input as erased.
            writer.member("input", ValueKind::Other, |_| None);
        } else if let Some(request) = &self.request {
            self.snapshot.plan.input.write_whole(request, writer);
        }
    }
}
