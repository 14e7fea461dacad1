//! A query of the Data API that has been answered, as it is counted, logged and traced.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use regogate_rego::value::json;
use regogate_rego::{EvalError, Observed, Value};
use regogate_runtime::audit::{DecisionSpan, EventFields, EventWriter, LoggedDecision, observed_bytes};
use regogate_runtime::policy::Snapshot;
use regogate_runtime::telemetry::SpanIds;
use uuid::Uuid;

use super::Api;
use crate::authz::CheckPlan;

#[derive(Clone)]
pub struct QueryRecord {
    pub id: Uuid,
    pub at: SystemTime,
    pub took: Duration,
    pub span: Option<SpanIds>,
    pub path: String,
    pub peer: Option<SocketAddr>,
    pub snapshot: Arc<Snapshot<CheckPlan>>,
    pub input: Value,
    pub outcome: Result<Option<Value>, EvalError>,
    /// Only if the decision log wants it.
    pub observed: Option<Observed>,
    pub request_context: Option<Value>,
}

impl QueryRecord {
    pub fn record(&self, api: &Api, endpoint: &'static str, input_bytes: usize) {
        api.queries.add(&self.outcome);
        if let Some(log) = api.log.as_ref().filter(|_| self.snapshot.plan.logs_decisions) {
            let observed = self.observed.as_ref().map_or(0, observed_bytes);
            let context = self.request_context.as_ref().map_or(0, |context| json::to_string(context).len());
            log.offer(Box::new(self.clone()), size_of::<Self>() + self.path.len() + input_bytes + observed + context);
        }
        if let Some((tracer, ids)) = api.tracer.as_ref().zip(self.span) {
            let Self { id: decision_id, at, took, .. } = *self;
            let error = self.outcome.as_ref().err().map(EvalError::code);

            tracer.end(DecisionSpan {
                ids,
                name: endpoint,
                is_grpc: false,
                at,
                took,
                decision_id,
                allowed: None,
                error,
            });
        }
    }
}

impl LoggedDecision for QueryRecord {
    fn fields(&self) -> EventFields<'_> {
        EventFields {
            id: self.id,
            at: self.at,
            took: self.took,
            evaluated_in: self.took,
            span: self.span,
            asked: ("path", &self.path),
            requested_by: self.peer,
            result: self.outcome.as_ref().ok().and_then(Option::as_ref),
            error: self.outcome.as_ref().err().map(|error| (error.code(), error.to_string())),
            bundles: &self.snapshot.bundles,
            rules: &self.snapshot.plan.log_rules,
        }
    }

    fn revision(&self) -> Option<&str> {
        Some(&self.snapshot.revision)
    }

    fn observed(&self) -> Option<&Observed> {
        self.observed.as_ref()
    }

    fn request_context(&self) -> Option<&Value> {
        self.request_context.as_ref()
    }

    fn write_input(&self, writer: &mut EventWriter) {
        if self.input != Value::Undefined {
            writer.member_value("input", &self.input);
        }
    }
}
