//! A span for each decision, exported by OTLP. A request only queues a few numbers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use http::HeaderMap;
use hyper_util::rt::TokioIo;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use regogate_rego_io::client::Trust;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};
use url::Url;
use uuid::Uuid;

use crate::config::traces::{Protocol, Sampling, Traces};
use crate::lifecycle::Background;
use crate::net::{self, Address};
use crate::telemetry::{Bounds, Counter, Metrics, Queue, SpanIds};

/// A bound on any one export, whatever `OTEL_EXPORTER_OTLP_TIMEOUT` allows.
const LONGEST_EXPORT: Duration = Duration::from_secs(30);

/// It holds no text from a request.
pub struct Span {
    pub ids: SpanIds,
    /// `SERVICE/METHOD` for a gRPC call.
    pub name: &'static str,
    pub is_grpc: bool,
    pub at: SystemTime,
    pub took: Duration,
    pub decision_id: Uuid,
    pub allowed: Option<bool>,
    /// The code of the fault, if there was one.
    pub error: Option<&'static str>,
}

pub struct Tracer {
    sampling: Sampling,
    queue: Queue<Span>,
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

    pub fn begin(&self, headers: &HeaderMap) -> SpanIds {
        SpanIds::child_of(headers, self.sampling.share, self.sampling.follows_parent)
    }

    pub fn end(&self, span: Span) {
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
                if let (Err(error), false) = (&exported, is_failing) {
                    tracing::error!(err = %error, "Spans are being lost: the collector does not take them.");
                }
                is_failing = exported.is_err();
                if is_failing { &self.export_failed } else { &self.exported }.inc_by(spans.len() as u64);
            }
        }
    }
}

impl Span {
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

/// The exporter reads `OTEL_EXPORTER_OTLP_HEADERS` and `_TIMEOUT` itself.
fn exporter(settings: &Traces) -> anyhow::Result<SpanExporter> {
    fn timed<B: WithExportConfig>(builder: B, settings: &Traces) -> B {
        settings.export_timeout.into_iter().fold(builder, B::with_timeout)
    }
    let url = Url::parse(settings.endpoint.reveal())?;
    let tls = trust(settings)?.config(url.scheme() == "https").map_err(anyhow::Error::msg)?;
    let built = match settings.protocol {
        Protocol::Grpc => {
            let builder = SpanExporter::builder().with_tonic().with_protocol(opentelemetry_otlp::Protocol::Grpc);
            timed(builder.with_channel(channel(&url, tls)?), settings).build()
        }
        Protocol::Http => {
            let client = reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy();
            let client = client.redirect(reqwest::redirect::Policy::none()).build()?;
            let builder = SpanExporter::builder().with_http().with_protocol(opentelemetry_otlp::Protocol::HttpBinary);
            timed(builder.with_http_client(client).with_endpoint(url), settings).build()
        }
    };
    // Its own message would quote the endpoint, which may hold a token.
    let mut exporter = built.map_err(|_| anyhow!("the exporter does not take the endpoint or an OTEL_ variable"))?;
    let attributes = settings.resource.iter().map(|(key, value)| KeyValue::new(*key, value.clone()));
    exporter.set_resource(&Resource::builder().with_attributes(attributes).build());
    Ok(exporter)
}

fn trust(settings: &Traces) -> anyhow::Result<Trust> {
    let read = |path: &PathBuf| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let identity = settings.tls.identity.as_ref().map(|(chain, key)| anyhow::Ok((read(chain)?, read(key)?)));
    Ok(Trust {
        authorities: settings.tls.ca_cert.iter().map(read).collect::<Result<_, _>>()?,
        identity: identity.transpose()?,
        use_system_roots: settings.tls.ca_cert.is_none(),
        skip_verification: settings.tls.insecure,
    })
}

/// With our own TLS in place of tonic's, so that certificates are judged as they are for `services`.
fn channel(url: &Url, mut tls: ClientConfig) -> anyhow::Result<Channel> {
    let (host, port) = url.host_str().zip(url.port_or_known_default()).context("the endpoint has no host")?;
    let authority = format!("{host}:{port}");
    let address: Address = authority.parse()?;
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let tls = (url.scheme() == "https").then(|| TlsConnector::from(Arc::new(tls)));
    let connector = tower::service_fn(move |_| {
        let address = address.clone();
        let name = name.clone();
        let tls = tls.clone();
        async move {
            let stream = net::connect(&address).await?;
            std::io::Result::Ok(TokioIo::new(match tls {
                Some(tls) => Either::Left(tls.connect(name, stream).await?),
                None => Either::Right(stream),
            }))
        }
    });
    let origin = format!("{}://{authority}", url.scheme()).parse()?;
    Ok(Endpoint::from_shared(format!("http://{authority}"))?.origin(origin).connect_with_connector_lazy(connector))
}
