//! Requests to one service, with its headers and credentials.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use url::Url;

use super::ServiceError;
use super::credentials::TokenProvider;
use super::transport::{ServiceRequest, ServiceResponse, Transport};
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
    authorizer: Option<TokenProvider>,
}

impl ServiceClient {
    pub fn new(service: Service) -> Self {
        let authorizer = service.credentials.clone().map(|credentials| TokenProvider::new(credentials, &service.tls));
        Self(Arc::new(ClientState { transport: Transport::new(service.tls.clone()), authorizer, service }))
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
        self.send(Method::POST, resource, headers, Some(body), upload).await?.successful().map(drop)
    }

    async fn send(
        &self,
        method: Method,
        resource: &str,
        headers: &[(&str, &str)],
        body: Option<Bytes>,
        wait: Duration,
    ) -> Result<ServiceResponse, ServiceError> {
        let ClientState { service, transport, authorizer } = &*self.0;
        let url = format!("{}/{}", service.url.reveal().trim_end_matches('/'), resource.trim_matches('/'));
        let url =
            Url::parse(&url).map_err(|_| ServiceError::Invalid("the service's url and the resource make no URL"))?;
        let header = |(name, value): &(&str, &str)| {
            Some((HeaderName::try_from(*name).ok()?, HeaderValue::try_from(*value).ok()?))
        };
        let headers: Option<HeaderMap> = headers.iter().map(header).collect();
        let headers = headers.ok_or(ServiceError::Invalid("a header is not valid"))?;
        let mut private_headers = service.headers.clone();
        if let Some(authorizer) = authorizer {
            private_headers.insert(header::AUTHORIZATION, authorizer.header().await?);
        }
        let header_timeout =
            wait + if service.header_timeout.is_zero() { LONGEST_WAIT } else { service.header_timeout };
        let response =
            transport.send(ServiceRequest { method, url, private_headers, headers, body, header_timeout }).await?;
        if let (StatusCode::UNAUTHORIZED, Some(authorizer)) = (response.status(), authorizer) {
            authorizer.forget().await;
        }
        Ok(response)
    }
}
