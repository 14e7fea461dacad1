//! The gRPC port: Check, health and reflection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use regogate_rego::Call;
use regogate_runtime::audit::Tracer;
use regogate_runtime::config::Config;
use regogate_runtime::config::SourcePrincipal;
use regogate_runtime::lifecycle::Drain;
use regogate_runtime::net::{self, Listener, ServerTls};
use tonic::body::Body;
use tonic::codec::EncodeBody;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::service::Routes;
use tonic::{Code, Streaming};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::codec::CheckCodec;
use super::principal::MissingPrincipal;
use super::{CheckError, CheckHandler, DESCRIPTORS};

const SERVICE: &str = "envoy.service.auth.v3.Authorization";
const CHECK: &str = "/envoy.service.auth.v3.Authorization/Check";
const LONGEST_MARGIN: Duration = Duration::from_millis(250);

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
        let service = hyper::service::service_fn(move |request| self.clone().route(request));
        net::serve_grpc(listener, service, tls, drain).await
    }

    /// Sets what gRPC health checks are told. Checks are answered either way.
    pub async fn report_serving(&self, is_serving: bool) {
        let status = if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE] {
            self.health.set_service_status(service, status).await;
        }
    }

    /// Check skips tonic's router and its `Grpc` wrapper, which box a future each and turn a bad message into
    /// a gRPC error.
    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        if request.uri().path() != CHECK {
            return Box::pin(self.others.clone().oneshot(request)).await;
        }
        let call = Call { deadline: deadline(request.headers()), ..Call::default() };
        let span = self.tracer.as_ref().map(|tracer| tracer.begin(request.headers()));
        let missing_principal = MissingPrincipal::of(&self.source_principal, request.headers());
        let stream = Streaming::new_request(CheckCodec, request.into_body(), None, Some(self.max_request_bytes));
        let message = only_message(stream).await.map(|message| missing_principal.complete(message));
        let answer = self.handler.handle(message, call, span).await;

        let body = EncodeBody::new_server(CheckCodec, tokio_stream::once(Ok(answer)), None, Default::default(), None);
        let mut response = Response::new(Body::new(body));
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        Ok(response)
    }
}

async fn only_message(mut stream: Streaming<Bytes>) -> Result<Bytes, CheckError> {
    match stream.message().await {
        Ok(Some(message)) if matches!(stream.message().await, Ok(None)) => Ok(message),
        Err(status) if matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted) => {
            Err(CheckError::Oversized)
        }
        _ => Err(CheckError::request("the call does not hold exactly one uncompressed gRPC message")),
    }
}

/// A little before the caller's own, so that a denial reaches Envoy before `failure_mode_allow` can apply.
fn deadline(headers: &HeaderMap) -> Option<Instant> {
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
    Instant::now().checked_add(timeout - margin)
}
