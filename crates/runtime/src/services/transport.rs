//! One HTTP exchange, with its redirects, bounded in time.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use regogate_rego_io::client::{BodyError, ClientPool, Connection, Route, Trust, read_body};
use tokio::time::timeout;
use url::Url;

use super::{Refusal, ServiceError, read_file};
use crate::config::services::ClientTls;
use crate::opa_flags::allowed_cipher_suites;

const MAX_REDIRECTS: usize = 10;
/// How long a body may stall, and how long all of it may take.
const BODY_STALL: Duration = Duration::from_secs(30);
const BODY_TIME: Duration = Duration::from_secs(600);
/// Of an exchange with a server that hands out credentials.
const CREDENTIALS_TIME: Duration = Duration::from_secs(10);
const MAX_CREDENTIALS_BYTES: u64 = 1 << 20;
/// Of the body of an error, which is read only for its code.
const REFUSAL_TIME: Duration = Duration::from_secs(1);
const MAX_REFUSAL_BYTES: u64 = 16 << 10;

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

impl ServiceRequest {
    /// A request to a server that hands out credentials.
    pub fn for_credentials(method: Method, url: Url) -> Self {
        let none = HeaderMap::new;
        Self { method, url, private_headers: none(), headers: none(), body: None, header_timeout: CREDENTIALS_TIME }
    }

    /// Adds a header that goes to the URL's origin only.
    pub fn with_header(mut self, name: &'static str, value: &str) -> Result<Self, ServiceError> {
        self.private_headers.insert(name, secret_header(value)?);
        Ok(self)
    }

    pub fn with_form(self, form: String) -> Result<Self, ServiceError> {
        Self { body: Some(form.into()), ..self }.with_header("content-type", "application/x-www-form-urlencoded")
    }
}

pub fn secret_header(value: &str) -> Result<HeaderValue, ServiceError> {
    let header = HeaderValue::try_from(value.trim());
    let mut header = header.map_err(|_| ServiceError::Invalid("the token holds a character that no header can"))?;
    header.set_sensitive(true);
    Ok(header)
}

pub fn authorization(scheme: &str, token: &str) -> Result<HeaderValue, ServiceError> {
    secret_header(&format!("{scheme} {}", token.trim()))
}

/// The kind of server that a transport talks to.
#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Service,
    /// It hands out credentials, often for a secret in the request's body. So it may not redirect to another origin.
    Issuer,
    /// An issuer that tells by the connection who asks. So it is never reached through a proxy.
    Metadata,
}

pub struct Transport {
    peer: Peer,
    tls: ClientTls,
    clients: ClientPool,
}

impl Transport {
    pub fn new(peer: Peer, tls: ClientTls) -> Self {
        Self { peer, tls, clients: ClientPool::default() }
    }

    /// The body of an issuer's reply. Any status but 2xx is an error.
    pub async fn ask(&self, request: ServiceRequest) -> Result<Vec<u8>, ServiceError> {
        let exchange = async { self.follow(&request).await?.successful().await?.body(MAX_CREDENTIALS_BYTES).await };
        timeout(request.header_timeout, exchange).await.map_err(|_| ServiceError::Timeout(request.header_timeout))?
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
            if self.peer != Peer::Service && next.origin() != url.origin() {
                return Err(ServiceError::Invalid("the server redirected a request for credentials to another host"));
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
        let route = if self.peer == Peer::Metadata { Route::Direct } else { Route::to(url) };
        Ok(Connection { trust, is_https: url.scheme() == "https", route, cipher_suites: allowed_cipher_suites() })
    }
}

/// A response whose body has yet to be read.
pub struct ServiceResponse(reqwest::Response);

impl ServiceResponse {
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    pub fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.0.headers()
    }

    /// Where it came from, after any redirects.
    pub fn url(&self) -> &Url {
        self.0.url()
    }

    pub async fn successful(self) -> Result<Self, ServiceError> {
        if self.status().is_success() { Ok(self) } else { Err(self.into_error().await) }
    }

    /// For a response whose status is not one that was hoped for.
    pub async fn into_error(self) -> ServiceError {
        let mut refusal = Refusal::new(self.status(), self.header(header::RETRY_AFTER));
        if let Ok(Ok(body)) = timeout(REFUSAL_TIME, self.body(MAX_REFUSAL_BYTES)).await {
            refusal.find_code(&body);
        }
        ServiceError::Status(refusal)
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
