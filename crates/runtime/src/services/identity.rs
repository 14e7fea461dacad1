//! Tokens for the machine's own identity, from the metadata servers of Google Cloud and Azure.

use http::{HeaderValue, Method};
use regogate_rego_io::jws::Compact;
use url::Url;

use super::renewal::{Grant, TokenReply};
use super::transport::{ServiceRequest, Transport, authorization};
use super::{ServiceError, variable};
use crate::config::credentials::identity::{AzureIdentity, GcpIdentity};

const AZURE_ENDPOINT: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

pub async fn gcp_token(identity: &GcpIdentity, transport: &Transport) -> Result<Grant<HeaderValue>, ServiceError> {
    let request = ServiceRequest::for_credentials(Method::GET, identity.url.clone());
    let body = transport.ask(request.with_header("metadata-flavor", "Google")?).await?;
    if !identity.is_id_token {
        return TokenReply::parse(&body)?.bearer();
    }
    let token = String::from_utf8_lossy(&body);
    let lifetime = || TokenReply::parse(&Compact::split(token.trim()).ok()?.payload().ok()?).ok()?.time_until("exp");
    Ok(Grant { value: authorization("Bearer", &token)?, lifetime: lifetime().unwrap_or_default() })
}

pub async fn azure_token(identity: &AzureIdentity, transport: &Transport) -> Result<Grant<HeaderValue>, ServiceError> {
    let of_app_service = variable("IDENTITY_ENDPOINT").ok().filter(|_| identity.endpoint.is_none());
    let is_app_service = identity.is_app_service || of_app_service.is_some();
    let endpoint = identity.endpoint.as_deref().or(of_app_service.as_deref()).unwrap_or(AZURE_ENDPOINT);
    let version = identity.api_version.as_deref().unwrap_or(if is_app_service { "2019-08-01" } else { "2018-02-01" });
    let query = identity.query.iter().map(|(name, value)| (*name, value.as_str())).chain([("api-version", version)]);
    let url =
        Url::parse_with_params(endpoint, query).map_err(|_| ServiceError::Invalid("the endpoint is not a URL"))?;
    let request = ServiceRequest::for_credentials(Method::GET, url);
    let request = if is_app_service {
        request.with_header("x-identity-header", &variable("IDENTITY_HEADER")?)
    } else {
        request.with_header("metadata", "true")
    };
    let reply = TokenReply::parse(&transport.ask(request?).await?)?;
    let grant = reply.bearer()?;
    // The service keeps tokens, and `expires_in` may count from when one was issued.
    Ok(Grant { lifetime: reply.time_until("expires_on").unwrap_or(grant.lifetime), ..grant })
}
