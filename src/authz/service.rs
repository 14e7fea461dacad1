//! The gRPC port: Check, health and reflection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use tonic::body::Body;
use tonic::codec::EncodeBody;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::service::Routes;
use tonic::{Code, Streaming};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::codec::CheckCodec;
use super::{Checker, DESCRIPTORS, Fault};
use crate::config::Serving;
use crate::lifecycle::Drain;
use crate::net::{self, Listener, Tls};
use crate::rego::Call;

const SERVICE: &str = "envoy.service.auth.v3.Authorization";
const CHECK: &str = "/envoy.service.auth.v3.Authorization/Check";

pub struct Services {
    checker: Checker,
    max_request_bytes: usize,
    health: HealthReporter,
    others: Routes,
}

impl Services {
    pub async fn new(checker: Checker, settings: &Serving) -> anyhow::Result<Arc<Self>> {
        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_service_status(SERVICE, ServingStatus::Serving).await;
        let mut others = Routes::new(health_service);
        if settings.reflection {
            let reflection = || {
                tonic_reflection::server::Builder::configure()
                    .register_encoded_file_descriptor_set(DESCRIPTORS)
                    .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            };
            others = others.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
        }
        Ok(Arc::new(Self { checker, max_request_bytes: settings.max_request_bytes, health, others: others.prepare() }))
    }

    pub async fn serve(self: Arc<Self>, listener: Listener, tls: Option<Tls>, drain: Drain) -> io::Result<()> {
        let service = hyper::service::service_fn(move |request| self.clone().route(request));
        net::serve_grpc(listener, service, tls, drain).await
    }

    /// Fails gRPC health checks from now on. Checks are still answered.
    pub async fn report_stopping(&self) {
        for service in ["", SERVICE] {
            self.health.set_service_status(service, ServingStatus::NotServing).await;
        }
    }

    /// Check skips tonic's router and its `Grpc` wrapper, which box a future each and turn a bad message into
    /// a gRPC error.
    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        if request.uri().path() != CHECK {
            return Box::pin(self.others.clone().oneshot(request)).await;
        }
        let call = Call { deadline: deadline(request.headers()), ..Call::default() };
        let stream = Streaming::new_request(CheckCodec, request.into_body(), None, Some(self.max_request_bytes));
        let answer = self.checker.check(only_message(stream).await, call).await;

        let body = EncodeBody::new_server(CheckCodec, tokio_stream::once(Ok(answer)), None, Default::default(), None);
        let mut response = Response::new(Body::new(body));
        response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
        Ok(response)
    }
}

async fn only_message(mut stream: Streaming<Bytes>) -> Result<Bytes, Fault> {
    match stream.message().await {
        Ok(Some(message)) if matches!(stream.message().await, Ok(None)) => Ok(message),
        Err(status) if matches!(status.code(), Code::OutOfRange | Code::ResourceExhausted) => Err(Fault::Oversized),
        _ => Err(Fault::request("the call does not hold exactly one uncompressed gRPC message")),
    }
}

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
    Instant::now().checked_add(unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)?)
}
