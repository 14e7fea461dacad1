//! A Check that has ended, and those who are told of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use regogate_rego::Value;
use regogate_runtime::audit::{Decision, DecisionLog, Facts, Holds, Span, Tracer, Writer};
use regogate_runtime::policy::Snapshot;
use regogate_runtime::telemetry::SpanIds;
use uuid::Uuid;

use super::{Fault, Plan};

/// Cheap to clone.
#[derive(Clone)]
pub struct Checked {
    pub id: Uuid,
    pub at: SystemTime,
    pub took: Duration,
    pub evaluated_in: Duration,
    /// The encoded CheckRequest, unless it was too large or none arrived.
    pub request: Option<Bytes>,
    pub snapshot: Arc<Snapshot<Plan>>,
    pub result: Option<Value>,
    pub fault: Option<Fault>,
    /// Whatever a dry run then made of it.
    pub allowed: bool,
    pub span: Option<SpanIds>,
}

pub trait Observer: Send + Sync {
    /// Called before the answer is sent, so it may do no more than queue something.
    fn observe(&self, checked: &Checked);
}

impl Observer for DecisionLog {
    fn observe(&self, checked: &Checked) {
        self.offer(Box::new(checked.clone()), size_of::<Checked>() + checked.request.as_ref().map_or(0, Bytes::len));
    }
}

impl Observer for Tracer {
    fn observe(&self, checked: &Checked) {
        let Checked { id, at, took, allowed, span: Some(ids), .. } = *checked else { return };
        let name = "envoy.service.auth.v3.Authorization/Check";
        let error = checked.fault.as_ref().map(Fault::code);
        self.end(Span { ids, name, is_grpc: true, at, took, decision_id: id, allowed: Some(allowed), error });
    }
}

impl Decision for Checked {
    fn facts(&self) -> Facts<'_> {
        let plan = &self.snapshot.plan;
        Facts {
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

    fn write_input(&self, writer: &mut Writer) {
        // The mask rules have not loaded either, so what they would hide is not known.
        if self.snapshot.plan.is_waiting {
            writer.member("input", Holds::Other, |_| None);
        } else if let Some(request) = &self.request {
            self.snapshot.plan.input.write_whole(request, writer);
        }
    }
}
