//! The gRPC port: Check, health and reflection.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::HeaderMap;
use regogate_rego::Call;
use regogate_runtime::audit::Tracer;
use regogate_runtime::config::{Config, SourcePrincipal};
use regogate_runtime::lifecycle::Drain;
use regogate_runtime::net::{self, GrpcCall, Listener, ServerTls};
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use uuid::Uuid;

use super::codec::CheckAnswer;
use super::principal::MissingPrincipal;
use super::{CheckError, CheckHandler, DESCRIPTORS, response};

const SERVICE: &str = "envoy.service.auth.v3.Authorization";
const CHECK: &str = "/envoy.service.auth.v3.Authorization/Check";
const LONGEST_MARGIN: Duration = Duration::from_millis(250);
/// Only a larger message takes a proxy long to send.
const LARGE_BYTES: usize = 64 << 10;
/// A message has this long to arrive, or half of its call's time if that is less.
const MESSAGE_TIME: Duration = Duration::from_secs(30);

/// All that the gRPC port serves.
pub struct GrpcServices {
    handler: CheckHandler,
    tracer: Option<Arc<Tracer>>,
    max_request_bytes: usize,
    source_principal: SourcePrincipal,
    health: HealthReporter,
    others: Routes,
}

impl GrpcServices {
    /// They are not healthy until [`GrpcServices::report_serving`] says so.
    pub async fn new(handler: CheckHandler, tracer: Option<Arc<Tracer>>, config: &Config) -> anyhow::Result<Arc<Self>> {
        let (health, health_service) = tonic_health::server::health_reporter();
        let mut others = Routes::new(health_service);
        if config.serving.reflection {
            let reflection = || {
                tonic_reflection::server::Builder::configure()
                    .register_encoded_file_descriptor_set(DESCRIPTORS)
                    .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            };
            others = others.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
        }
        let services = Self {
            handler,
            tracer,
            max_request_bytes: config.serving.max_request_bytes,
            source_principal: config.source_principal.clone(),
            health,
            others: others.prepare(),
        };
        services.report_serving(false).await;
        Ok(Arc::new(services))
    }

    /// Serves until the drain starts.
    pub async fn serve(self: Arc<Self>, listener: Listener, tls: Option<ServerTls>, drain: Drain) -> io::Result<()> {
        net::serve_grpc(listener, move |call| self.clone().route(call), tls, drain).await
    }

    /// Sets what gRPC health checks are told. Checks are answered either way.
    pub async fn report_serving(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE] {
            self.health.set_service_status(service, status).await;
        }
    }

    /// Check skips tonic, which costs more than a quick policy and turns a bad message into a gRPC error.
    pub async fn route(self: Arc<Self>, mut grpc: GrpcCall) {
        if grpc.head.uri.path() != CHECK {
            return Box::pin(grpc.route(self.others.clone())).await;
        }
        let refusal = |_| {
            Some(CheckAnswer { response: response::refusal(&CheckError::Panic), decision_id: Uuid::new_v4() }.encode())
        };
        if let Some(answer) = AssertUnwindSafe(self.check(&mut grpc)).catch_unwind().await.unwrap_or_else(refusal) {
            grpc.answer(answer);
        }
    }

    /// The encoded answer, unless the caller has gone.
    async fn check(&self, grpc: &mut GrpcCall) -> Option<Bytes> {
        let arrived = grpc.arrived;
        let metadata = std::mem::take(&mut grpc.head.headers);
        let allowed = time_allowed(&metadata);
        let span = self.tracer.as_ref().map(|tracer| tracer.begin(&metadata));
        let missing_principal = MissingPrincipal::of(&self.source_principal, &metadata);
        // It may be large, and no budget counts it while the call waits.
        drop(metadata);

        let message_time = allowed.map_or(MESSAGE_TIME, |allowed| MESSAGE_TIME.min(allowed / 2));
        let message = grpc.read_message(self.max_request_bytes, arrived + message_time).await;
        let message = message.map(|message| missing_principal.complete(message)).map_err(Into::into);
        let is_large = message.as_ref().is_ok_and(|message: &Bytes| message.len() > LARGE_BYTES);
        let allowed = allowed.map(|allowed| if is_large { shortened(allowed, arrived.elapsed()) } else { allowed });
        let call = Call { deadline: allowed.and_then(|allowed| arrived.checked_add(allowed)), ..Call::default() };
        tokio::select! {
            biased;
            answer = self.handler.handle(message, arrived, call, span) => Some(answer.encode()),
            () = grpc.cancelled() => None,
        }
    }
}

/// A proxy that was slow to send a message is busy. It was probably as slow to begin, with its timer running, and
/// will be as slow to read the answer.
fn shortened(allowed: Duration, sending_took: Duration) -> Duration {
    allowed.saturating_sub(sending_took * 2).max(allowed / 2)
}

/// A little less than the caller's timeout, so that a denial reaches Envoy before `failure_mode_allow` can apply.
fn time_allowed(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get("grpc-timeout")?.as_bytes().split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    let timeout = unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)?;
    let margin = (timeout / 5).min(LONGEST_MARGIN);
    Some(timeout - margin)
}
