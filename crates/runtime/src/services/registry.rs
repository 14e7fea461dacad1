//! Requests to one repository of an OCI registry, with the token that its challenge calls for.

use std::time::Duration;

use http::{HeaderValue, Method, StatusCode, header};
use url::Url;

use super::renewal::{Grant, Renewed, TokenReply};
use super::transport::{Peer, ServiceRequest, ServiceResponse, Transport, authorization};
use super::{ServiceClient, ServiceError};
use crate::config::credentials::ServiceCredentials;

/// Of a token that comes with no `expires_in`.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(60);

pub struct Registry {
    client: ServiceClient,
    repository: String,
    /// Where tokens come from, once the registry has asked for one.
    realm: Option<Url>,
    issuer: Transport,
    token: Renewed<HeaderValue>,
}

impl Registry {
    pub fn new(client: ServiceClient, repository: String) -> Self {
        let issuer = Transport::new(Peer::Issuer, client.service().issuer_tls());
        Self { client, repository, realm: None, issuer, token: Renewed::default() }
    }

    /// `path` is under the repository, such as `manifests/latest`. Any status is a response.
    pub async fn send(&mut self, method: Method, path: &str, accept: &str) -> Result<ServiceResponse, ServiceError> {
        // As in OPA, the path of the service's URL is not used.
        let url = Url::parse(self.client.service().url.reveal());
        let url = url.and_then(|base| base.join(&format!("/v2/{}/{path}", self.repository)));
        let url = url.map_err(|_| ServiceError::Invalid("the service's url and the resource make no URL"))?;
        let response = self.attempt(method.clone(), &url, accept).await?;
        // Storage that the registry redirects to has no say in where the credentials go.
        if response.status() != StatusCode::UNAUTHORIZED || response.url().origin() != url.origin() {
            return Ok(response);
        }
        self.token.forget();
        self.realm = self.realm_in(&response);
        match &self.realm {
            Some(realm) if url.scheme() == "https" && realm.scheme() != "https" => {
                self.realm = None;
                Err(ServiceError::Invalid("the registry sends for its token over plain http"))
            }
            Some(_) => self.attempt(method, &url, accept).await,
            None => Ok(response),
        }
    }

    async fn attempt(&self, method: Method, url: &Url, accept: &str) -> Result<ServiceResponse, ServiceError> {
        let mut request = self.client.request(method, url.clone(), &[("accept", accept)])?;
        match &self.realm {
            Some(realm) => {
                let token = self.token.get(self.fetch_token(realm, url)).await;
                let token = token.map_err(|cause| ServiceError::Credentials("registry token", cause.to_string()))?;
                request.private_headers.insert(header::AUTHORIZATION, token);
            }
            None => self.client.authorize(&mut request).await?,
        }
        self.client.exchange(request).await
    }

    /// The URL that a `Bearer` challenge gives for a token.
    fn realm_in(&self, response: &ServiceResponse) -> Option<Url> {
        let headers = response.headers().get_all(header::WWW_AUTHENTICATE).iter();
        let mut challenges =
            headers.filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok()).flatten();
        let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |wanted: &str| {
            bearer
                .params
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
                .map(|(_, value)| value.to_unescaped())
        };
        let scopes = parameter("scope").unwrap_or_else(|| format!("repository:{}:pull", self.repository));
        let service = parameter("service");
        let query = service.iter().map(|name| ("service", name.as_str()));
        Url::parse_with_params(&parameter("realm")?, query.chain(scopes.split(' ').map(|scope| ("scope", scope)))).ok()
    }

    /// The token service gets the credentials even on a host of its own, as Docker Hub's and GitLab's are. It gets
    /// the service's other headers only on the registry's, and ECR's password is never for another host.
    async fn fetch_token(&self, realm: &Url, registry: &Url) -> Result<Grant<HeaderValue>, ServiceError> {
        let service = self.client.service();
        let is_same_origin = realm.origin() == registry.origin();
        let mut request = ServiceRequest::for_credentials(Method::GET, realm.clone());
        if is_same_origin {
            request.private_headers = service.headers.clone();
        }
        if is_same_origin || !matches!(service.credentials, Some(ServiceCredentials::Aws(_))) {
            self.client.authorize(&mut request).await?;
        }
        let reply = self.issuer.ask(request).await;
        if let Some(status) = reply.as_ref().err().and_then(ServiceError::status) {
            self.client.note_status(status);
        }
        let reply = TokenReply::parse(&reply?)?;
        let token = reply.text("token").or(reply.text("access_token"));
        let value = authorization("Bearer", token.ok_or(ServiceError::Invalid("the reply has no token"))?)?;
        Ok(Grant { value, lifetime: reply.seconds("expires_in").unwrap_or(DEFAULT_LIFETIME) })
    }
}
