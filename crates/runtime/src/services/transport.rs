//! One HTTP exchange, with its redirects, bounded in time.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, header};
use regogate_rego_io::client::{BodyError, ClientPool, Connection, Route, Trust, read_body};
use tokio::time::timeout;
use url::Url;

use super::{ServiceError, read_file};
use crate::config::services::ClientTls;

const MAX_REDIRECTS: usize = 10;
/// How long a body may stall, and how long all of it may take.
const BODY_STALL: Duration = Duration::from_secs(30);
const BODY_TIME: Duration = Duration::from_secs(600);

pub struct ServiceRequest {
    pub method: Method,
    pub url: Url,
    /// Sent to the URL's origin only.
    pub private_headers: HeaderMap,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
    /// Until the response's headers are in.
    pub header_timeout: Duration,
}

pub struct Transport {
    tls: ClientTls,
    clients: ClientPool,
}

impl Transport {
    pub fn new(tls: ClientTls) -> Self {
        Self { tls, clients: ClientPool::default() }
    }

    pub async fn send(&self, request: ServiceRequest) -> Result<ServiceResponse, ServiceError> {
        timeout(request.header_timeout, self.follow(&request))
            .await
            .map_err(|_| ServiceError::Timeout(request.header_timeout))?
    }

    async fn follow(&self, request: &ServiceRequest) -> Result<ServiceResponse, ServiceError> {
        let mut url = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_same_origin = url.origin() == request.url.origin();
            let connection = self.connection(&url, is_same_origin).await?;
            let client = self.clients.get(&connection).await.map_err(ServiceError::Request)?;
            let mut outgoing = client.request(request.method.clone(), url.clone());
            if is_same_origin {
                outgoing = outgoing.headers(request.private_headers.clone());
            }
            if let Some(body) = &request.body {
                outgoing = outgoing.body(body.clone());
            }
            let response = outgoing.headers(request.headers.clone()).send().await?;
            if response.status().is_server_error() {
                // Envoy keeps an open connection on its old listener, where a route that has since been added is unknown.
                self.clients.discard(&connection);
            }
            let moved = match response.status().as_u16() {
                307 | 308 => true,
                // These would turn a POST into a GET, which succeeds and delivers nothing.
                301..=303 => request.method == Method::GET,
                _ => false,
            };
            let location = response.headers().get(header::LOCATION).filter(|_| moved);
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
                return Ok(ServiceResponse(response));
            };
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(ServiceError::Invalid("the server redirected from https to plain http"));
            }
            url = next;
        }
        Err(ServiceError::Invalid("the server redirected too many times"))
    }

    /// The files are read each time, so that a rotated certificate is taken up.
    async fn connection(&self, url: &Url, is_same_origin: bool) -> Result<Connection, ServiceError> {
        let mut trust = Trust {
            authorities: Vec::new(),
            identity: None,
            use_system_roots: self.tls.ca_cert.is_none() || self.tls.system_ca_required,
            skip_verification: self.tls.insecure,
        };
        if let Some(path) = &self.tls.ca_cert {
            trust.authorities.push(read_file(path).await?.into());
        }
        if let Some((certificate, key)) = self.tls.identity.as_ref().filter(|_| is_same_origin) {
            trust.identity = Some((read_file(certificate).await?.into(), read_file(key).await?.into()));
        }
        Ok(Connection { trust, is_https: url.scheme() == "https", route: Route::to(url) })
    }
}

/// A response whose body has yet to be read.
pub struct ServiceResponse(reqwest::Response);

impl ServiceResponse {
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    pub fn header(&self, name: header::HeaderName) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    pub fn successful(self) -> Result<Self, ServiceError> {
        if self.status().is_success() { Ok(self) } else { Err(ServiceError::Status(self.status())) }
    }

    pub async fn body(self, limit: u64) -> Result<Vec<u8>, ServiceError> {
        if self.0.content_length().is_some_and(|length| length > limit) {
            return Err(ServiceError::TooLarge(limit));
        }
        let read = timeout(BODY_TIME, read_body(self.0, limit, BODY_STALL)).await;
        read.map_err(|_| ServiceError::Timeout(BODY_TIME))?.map_err(|error| match error {
            BodyError::TooLarge => ServiceError::TooLarge(limit),
            BodyError::Stalled => ServiceError::Timeout(BODY_STALL),
            BodyError::Broken(cause) => ServiceError::Request(cause),
        })
    }
}
