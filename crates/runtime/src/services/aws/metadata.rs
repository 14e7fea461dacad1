//! Keys from the metadata services of EC2, ECS and EKS Pod Identity.

use std::path::Path;

use aws_credential_types::Credentials;
use http::Method;
use url::Url;

use super::keys::{endpoint, temporary};
use crate::services::renewal::{Grant, TokenReply};
use crate::services::transport::{ServiceRequest, Transport};
use crate::services::{ServiceError, read_file, variable};

const EC2_ENDPOINT: &str = "http://169.254.169.254";
const ECS_ENDPOINT: &str = "http://169.254.170.2";

pub async fn from_metadata(role: Option<&str>, transport: &Transport) -> Result<Grant<Credentials>, ServiceError> {
    let request = match role {
        Some(role) => instance_request(role, transport).await?,
        None => container_request().await?,
    };
    let reply = TokenReply::parse(&transport.ask(request).await?)?;
    if reply.text("Code").is_some_and(|code| code != "Success") {
        return Err(ServiceError::Invalid("the metadata service could not assume the role"));
    }
    temporary(|name| reply.text(name).map(String::from), "Token")
}

/// IMDSv2, which first hands out a token for the session.
async fn instance_request(role: &str, transport: &Transport) -> Result<ServiceRequest, ServiceError> {
    let base = endpoint("AWS_EC2_METADATA_SERVICE_ENDPOINT", EC2_ENDPOINT)?;
    let request = |method, path: &str| {
        let mut url = base.clone();
        url.set_path(path);
        ServiceRequest::for_credentials(method, url)
    };
    let session =
        request(Method::PUT, "/latest/api/token").with_header("x-aws-ec2-metadata-token-ttl-seconds", "60")?;
    let session = transport.ask(session.with_header("content-length", "0")?).await?;
    request(Method::GET, &format!("/latest/meta-data/iam/security-credentials/{role}"))
        .with_header("x-aws-ec2-metadata-token", &String::from_utf8_lossy(&session))
}

async fn container_request() -> Result<ServiceRequest, ServiceError> {
    let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("{ECS_ENDPOINT}{path}"));
    let url = relative.or_else(|_| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI"));
    let url =
        url.map_err(|_| ServiceError::Unset("AWS_CONTAINER_CREDENTIALS_FULL_URI, which stands in for iam_role,"))?;
    let url = Url::parse(&url).map_err(|_| ServiceError::Invalid("the container's endpoint is not a URL"))?;
    let request = ServiceRequest::for_credentials(Method::GET, url);
    let token = match variable("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
        Ok(path) => Some(read_file(Path::new(&path)).await?),
        Err(_) => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN").ok(),
    };
    match token {
        Some(token) => request.with_header("authorization", &token),
        None => Ok(request),
    }
}
