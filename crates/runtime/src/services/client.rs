//! Requests to one service, with its headers and credentials.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use url::Url;

use super::ServiceError;
use super::authorizer::Authorizer;
use super::transport::{Peer, ServiceRequest, ServiceResponse, Transport};
use crate::config::services::Service;

/// What a `response_header_timeout_seconds` of 0 comes to.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The slowest upload that is waited for, in bytes a second.
const SLOWEST_UPLOAD: u64 = 64 << 10;

/// Cheap to clone.
#[derive(Clone)]
pub struct ServiceClient(Arc<ClientState>);

struct ClientState {
    service: Service,
    transport: Transport,
    authorizer: Option<Authorizer>,
}

impl ServiceClient {
    pub fn new(service: Service) -> Self {
        let authorizer = Authorizer::of(&service);
        let transport = Transport::new(Peer::Service, service.tls.clone());
        Self(Arc::new(ClientState { service, transport, authorizer }))
    }

    pub fn service(&self) -> &Service {
        &self.0.service
    }

    pub fn name(&self) -> &str {
        &self.0.service.name
    }

    /// Any status is a response. `wait` is how long the server has been asked to hold the request.
    pub async fn get(
        &self,
        resource: &str,
        headers: &[(&str, &str)],
        wait: Duration,
    ) -> Result<ServiceResponse, ServiceError> {
        self.send(Method::GET, resource, headers, None, wait).await
    }

    /// Any status but 2xx is an error.
    pub async fn post(&self, resource: &str, headers: &[(&str, &str)], body: Bytes) -> Result<(), ServiceError> {
        let upload = Duration::from_secs(body.len() as u64 / SLOWEST_UPLOAD);
        self.send(Method::POST, resource, headers, Some(body), upload).await?.successful().await.map(drop)
    }

    async fn send(
        &self,
        method: Method,
        resource: &str,
        headers: &[(&str, &str)],
        body: Option<Bytes>,
        wait: Duration,
    ) -> Result<ServiceResponse, ServiceError> {
        let url = format!("{}/{}", self.0.service.url.reveal().trim_end_matches('/'), resource.trim_matches('/'));
        let url =
            Url::parse(&url).map_err(|_| ServiceError::Invalid("the service's url and the resource make no URL"))?;
        let mut request = self.request(method, url, headers)?;
        request.body = body;
        request.header_timeout += wait;
        self.authorize(&mut request).await?;
        self.exchange(request).await
    }

    /// With the service's headers, and as yet without its credentials.
    pub(super) fn request(
        &self,
        method: Method,
        url: Url,
        headers: &[(&str, &str)],
    ) -> Result<ServiceRequest, ServiceError> {
        let service = &self.0.service;
        let header = |(name, value): &(&str, &str)| {
            Some((HeaderName::try_from(*name).ok()?, HeaderValue::try_from(*value).ok()?))
        };
        let headers: Option<HeaderMap> = headers.iter().map(header).collect();
        let headers = headers.ok_or(ServiceError::Invalid("a header is not valid"))?;
        let header_timeout = if service.header_timeout.is_zero() { LONGEST_WAIT } else { service.header_timeout };
        Ok(ServiceRequest {
            method,
            url,
            private_headers: service.headers.clone(),
            headers,
            body: None,
            header_timeout,
        })
    }

    pub(super) async fn authorize(&self, request: &mut ServiceRequest) -> Result<(), ServiceError> {
        match &self.0.authorizer {
            // Boxed, since it is large and most services do without it.
            Some(authorizer) => Box::pin(authorizer.authorize(request)).await,
            None => Ok(()),
        }
    }

    pub(super) async fn exchange(&self, request: ServiceRequest) -> Result<ServiceResponse, ServiceError> {
        let response = self.0.transport.send(request).await?;
        self.note_status(response.status());
        Ok(response)
    }

    /// Of a reply to a request that had the service's credentials.
    pub(super) fn note_status(&self, status: StatusCode) {
        if let Some(authorizer) = &self.0.authorizer {
            authorizer.note_status(status);
        }
    }
}
