//! One decision as an event in OPA's schema.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use regogate_rego::value::json;
use regogate_rego::{Environment, Observed, Value};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::calls::LoggedCalls;
use super::mask::{self, LogRules};
use super::{EventWriter, SecretDetector, printing};
use crate::telemetry::{SpanIds, Throttle};

/// A decision that has been made. Its event is written later, on another thread.
pub trait LoggedDecision: Send + Sync {
    /// All of the event but its input.
    fn fields(&self) -> EventFields<'_>;

    /// Of the policy that decided.
    fn revision(&self) -> Option<&str> {
        None
    }

    /// Whether the request was let through whatever was decided. `None` if nothing enforces the decision.
    fn is_dry_run(&self) -> Option<bool> {
        None
    }

    /// The reasons of the baseline, if it denied the request before the policy was asked.
    fn baseline_reasons(&self) -> Option<Value> {
        None
    }

    /// What its evaluation learnt from outside, if [`LogRules::logs_calls`].
    fn observed(&self) -> Option<&Observed> {
        None
    }

    /// What the event has of the HTTP request that asked, as OPA's `request_context`.
    fn request_context(&self) -> Option<&Value> {
        None
    }

    /// Writes the member `input`, if there was any.
    fn write_input(&self, writer: &mut EventWriter);
}

/// What an event says of a decision, apart from its input.
pub struct EventFields<'a> {
    /// The `decision_id`.
    pub id: Uuid,
    /// When the request arrived.
    pub at: SystemTime,
    /// From the request to its answer.
    pub took: Duration,
    /// The part of that time that the policy took.
    pub evaluated_in: Duration,
    /// Its place in a trace, if tracing is on.
    pub span: Option<SpanIds>,
    /// `path` or `query`, and its value.
    pub asked: (&'static str, &'a str),
    /// The client of the Data API. A Check has none.
    pub requested_by: Option<SocketAddr>,
    /// `None` if the decision was undefined or failed.
    pub result: Option<&'a Value>,
    /// A code and a message.
    pub error: Option<(&'static str, String)>,
    /// Of the policy that decided.
    pub bundles: &'a [(String, String)],
    /// The mask and drop rules of the policy that decided.
    pub rules: &'a LogRules,
}

#[derive(Serialize)]
struct Timers {
    timer_rego_query_eval_ns: u128,
    timer_server_handler_ns: u128,
}

/// What an event has besides its input and its [`EventFields`].
#[derive(Default)]
struct Additions<'a> {
    further: &'a [(&'a str, Value)],
    calls: Option<LoggedCalls>,
}

/// Why a decision has no event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Omitted {
    ByRule,
    /// It is not known what the rules would have hidden.
    RuleFailed,
}

/// Turns decisions into redacted events, for the decision log and the shadow.
pub struct EventFormatter {
    labels: Box<RawValue>,
    secrets: Arc<SecretDetector>,
    environment: Arc<Environment>,
    failures: Throttle,
}

impl EventFormatter {
    /// Every event gets `labels`. Mask and drop rules run in `environment`.
    pub fn new(
        labels: &serde_json::Value,
        secrets: Arc<SecretDetector>,
        environment: Arc<Environment>,
    ) -> serde_json::Result<Self> {
        let labels = serde_json::value::to_raw_value(labels)?;
        Ok(Self { labels, secrets, environment, failures: Throttle::default() })
    }

    /// The event as a JSON object, with further members that are redacted as a result is. `None` if the policy's
    /// rules drop it, or fail.
    pub async fn describe(&self, decision: &dyn LoggedDecision, further: &[(&str, Value)]) -> Option<String> {
        let mut event = Vec::new();
        self.write_with(decision, &Additions { further, calls: None }, &mut event).await.ok()?;
        String::from_utf8(event).ok()
    }

    /// Replaces what `event` holds.
    pub(super) async fn write(&self, decision: &dyn LoggedDecision, event: &mut Vec<u8>) -> Result<(), Omitted> {
        let calls = decision.observed().map(|observed| {
            let input = if observed.answers.is_empty() { Value::Null } else { whole_input(decision) };
            LoggedCalls::of(observed, &input, &self.environment.runtime, &self.secrets)
        });
        self.write_with(decision, &Additions { calls, ..Additions::default() }, event).await
    }

    async fn write_with(
        &self,
        decision: &dyn LoggedDecision,
        additions: &Additions<'_>,
        event: &mut Vec<u8>,
    ) -> Result<(), Omitted> {
        let fields = decision.fields();
        let render = |secrets, event: &mut Vec<u8>| self.render(decision, &fields, additions, secrets, event);
        if fields.rules.are_absent() {
            render(Some(&*self.secrets), event);
            return Ok(());
        }
        let parse = |event: &[u8]| json::parse(event).map_err(|error| self.failed(fields.id, &error));
        // As in OPA, the rules see the whole request: a mask may want to log a token's hash.
        let whole = if fields.rules.read_the_event() {
            render(None, event);
            parse(event)?
        } else {
            Value::new_object()
        };
        let edits = printing(whole.clone(), fields.rules.edits(&whole, &self.environment)).await;
        let edits = edits.map_err(|error| self.failed(fields.id, &error))?.ok_or(Omitted::ByRule)?;
        render(Some(&*self.secrets), event);
        if !edits.is_empty() {
            let mut edited = parse(event)?;
            mask::apply(&edits, &mut edited, additions.further.iter().map(|(name, _)| *name));
            *event = json::to_string(&edited).into_bytes();
        }
        Ok(())
    }

    fn failed(&self, decision_id: Uuid, error: &dyn std::fmt::Display) -> Omitted {
        if self.failures.admit().is_some() {
            tracing::error!(%decision_id, err = %error, "A mask or drop rule failed, so the decision was not logged.");
        }
        Omitted::RuleFailed
    }

    fn render(
        &self,
        decision: &dyn LoggedDecision,
        fields: &EventFields,
        additions: &Additions,
        secrets: Option<&SecretDetector>,
        event: &mut Vec<u8>,
    ) {
        event.clear();
        let mut writer = EventWriter::open(event, secrets);
        writer.fact("labels", &*self.labels);
        writer.fact("decision_id", format_args!("{}", fields.id));
        if let Some(ids) = fields.span {
            writer.fact("trace_id", format_args!("{:032x}", ids.trace));
            writer.fact("span_id", format_args!("{:016x}", ids.span));
        }
        if !fields.bundles.is_empty() {
            let bundle = |(name, revision): &(String, String)| {
                (name.clone(), if revision.is_empty() { json!({}) } else { json!({"revision": revision}) })
            };
            writer.fact("bundles", fields.bundles.iter().map(bundle).collect::<serde_json::Map<_, _>>());
        }
        if let Some(revision) = decision.revision() {
            writer.fact("revision", revision);
        }
        if let Some(is_dry_run) = decision.is_dry_run() {
            writer.fact("dry_run", is_dry_run);
        }
        writer.fact(fields.asked.0, fields.asked.1);
        decision.write_input(&mut writer);
        match (&fields.error, fields.result) {
            (Some((code, message)), _) => writer.fact("error", json!({"code": code, "message": message})),
            (None, Some(result)) => writer.member_value("result", result),
            (None, None) => {}
        }
        if let Some(reasons) = decision.baseline_reasons() {
            writer.member_value("baseline", &reasons);
        }
        additions.further.iter().for_each(|(name, value)| writer.member_value(name, value));
        if let Some(context) = decision.request_context() {
            writer.member_value("request_context", context);
        }
        if let Some(calls) = &additions.calls {
            writer = writer.hiding(calls.runs());
            calls.write(&mut writer);
        }
        if let Some(peer) = fields.requested_by {
            writer.fact("requested_by", peer);
        }
        writer.fact("timestamp", format_args!("{}", jiff::Timestamp::try_from(fields.at).unwrap_or_default()));
        let evaluation = fields.evaluated_in.as_nanos();
        let all = fields.took.as_nanos();
        writer.fact("metrics", Timers { timer_rego_query_eval_ns: evaluation, timer_server_handler_ns: all });
        writer.close();
    }
}

/// With nothing redacted.
fn whole_input(decision: &dyn LoggedDecision) -> Value {
    let mut text = Vec::new();
    let mut writer = EventWriter::open(&mut text, None);
    decision.write_input(&mut writer);
    writer.close();
    json::parse(&text).map_or(Value::Null, |event| event["input"].clone())
}
