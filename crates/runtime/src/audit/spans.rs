//! A span for each decision, exported by OTLP. A request only queues a few numbers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use http::HeaderMap;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::otlp::exporter;
use crate::config::traces::{Sampling, Traces};
use crate::lifecycle::Background;
use crate::telemetry::{Bounds, Counter, Metrics, Queue, SpanIds};

/// A bound on any one export, whatever `OTEL_EXPORTER_OTLP_TIMEOUT` allows.
const LONGEST_EXPORT: Duration = Duration::from_secs(30);

/// It holds no text from a request.
pub struct DecisionSpan {
    /// From [`Tracer::begin`].
    pub ids: SpanIds,
    /// `SERVICE/METHOD` for a gRPC call.
    pub name: &'static str,
    /// Whether it gets the `rpc.*` attributes.
    pub is_grpc: bool,
    /// When the request arrived.
    pub at: SystemTime,
    /// From the request to its answer.
    pub took: Duration,
    /// Ties the span to its event in the decision log.
    pub decision_id: Uuid,
    /// `None` for a query of the Data API.
    pub allowed: Option<bool>,
    /// The code of the fault, if there was one.
    pub error: Option<&'static str>,
}

/// Samples requests, and queues their spans for export.
pub struct Tracer {
    sampling: Sampling,
    queue: Queue<DecisionSpan>,
    exported: Counter,
    queue_full: Counter,
    export_failed: Counter,
}

impl Tracer {
    /// Once `prompt` is cancelled, spans are exported without delay.
    pub fn start(
        settings: Option<&Traces>,
        prompt: &CancellationToken,
        metrics: &mut Metrics,
    ) -> anyhow::Result<Option<(Arc<Self>, Background)>> {
        let exported = metrics.counter("regogate_spans_exported", "Spans that the collector took.");
        let [queue_full, export_failed] = metrics.counters(
            "regogate_spans_dropped",
            "Spans that were lost.",
            "reason",
            ["queue_full", "export_failed"],
        );
        let Some(settings) = settings else { return Ok(None) };
        let items = settings.queue_spans;
        let batch = settings.batch_spans;
        let bounds = Bounds { items, bytes: usize::MAX, batch: batch.min(items), linger: settings.batch_delay };
        let queue = Queue::new(bounds).prompt_after(prompt);
        let tracer = Arc::new(Self { sampling: settings.sampling, queue, exported, queue_full, export_failed });
        let reader = tracer.clone();
        let work = move |exporter, stop| async move { reader.export(&exporter, batch, &stop).await };
        Ok(Some((tracer, Background::spawn_with("traces", || exporter(settings).context("traces"), work)?)))
    }

    /// The ids of a new span, under the parent that `headers` name.
    pub fn begin(&self, headers: &HeaderMap) -> SpanIds {
        SpanIds::child_of(headers, self.sampling.share, self.sampling.follows_parent)
    }

    /// Queues the span if it is sampled. It never waits.
    pub fn end(&self, span: DecisionSpan) {
        if span.ids.sampled && !self.queue.offer(span, 0) {
            self.queue_full.inc();
        }
    }

    async fn export(&self, exporter: &SpanExporter, batch: usize, stop: &CancellationToken) {
        let scope = InstrumentationScope::builder("regogate").with_version(env!("CARGO_PKG_VERSION")).build();
        let mut waiting = Vec::new();
        let mut is_failing = false;
        while self.queue.take(&mut waiting, stop).await {
            for spans in waiting.chunks(batch) {
                let export = exporter.export(spans.iter().map(|span| span.data(&scope)).collect());
                let exported = tokio::time::timeout(LONGEST_EXPORT, export).await;
                let exported = exported.map_err(anyhow::Error::from).and_then(|answer| Ok(answer?));
                if !is_failing && let Err(error) = &exported {
                    tracing::error!(err = %error, "Spans are being lost: the collector does not take them.");
                }
                is_failing = exported.is_err();
                let counter = if is_failing { &self.export_failed } else { &self.exported };
                counter.inc_by(spans.len() as u64);
            }
        }
    }
}

impl DecisionSpan {
    fn data(&self, scope: &InstrumentationScope) -> SpanData {
        let mut attributes = vec![KeyValue::new("opa.decision_id", self.decision_id.to_string())];
        attributes.extend(self.allowed.map(|allowed| KeyValue::new("regogate.allowed", allowed)));
        attributes.extend(self.error.map(|code| KeyValue::new("error.type", code)));
        if let Some((service, method)) = self.name.split_once('/').filter(|_| self.is_grpc) {
            let call = [("rpc.system", "grpc"), ("rpc.service", service), ("rpc.method", method)];
            attributes.extend(call.map(|(key, value)| KeyValue::new(key, value)));
        }
        let SpanIds { trace, span, parent, .. } = self.ids;
        SpanData {
            span_context: SpanContext::new(trace.into(), span.into(), TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: parent.into(),
            parent_span_is_remote: parent != 0,
            span_kind: SpanKind::Server,
            name: self.name.into(),
            start_time: self.at,
            end_time: self.at + self.took,
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: self.error.map_or(Status::Unset, Status::error),
            instrumentation_scope: scope.clone(),
        }
    }
}
