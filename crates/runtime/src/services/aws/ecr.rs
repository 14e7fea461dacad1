//! The password of an ECR registry.

use http::{HeaderValue, Method};

use super::AwsSigner;
use super::keys::{domain_of, endpoint};
use crate::services::ServiceError;
use crate::services::renewal::{Grant, TokenReply};
use crate::services::transport::{ServiceRequest, Transport, authorization};

pub async fn ecr_token(signer: &AwsSigner, transport: &Transport) -> Result<Grant<HeaderValue>, ServiceError> {
    let keys = signer.keys().await?;
    let url = endpoint("AWS_ENDPOINT_URL_ECR", &format!("https://ecr.{}.{}", keys.region, domain_of(&keys.region)))?;
    let mut request = ServiceRequest::for_credentials(Method::POST, url)
        .with_header("x-amz-target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken")?
        .with_header("content-type", "application/x-amz-json-1.1")?;
    request.body = Some("{}".into());
    signer.sign(&mut request, &keys)?;
    let reply = TokenReply::parse(&transport.ask(request).await.inspect_err(|_| signer.forget())?)?;
    let first = TokenReply(reply.0.pointer("/authorizationData/0").cloned().unwrap_or_default());
    let token = first.text("authorizationToken").ok_or(ServiceError::Invalid("the reply has no token"))?;
    Ok(Grant { value: authorization("Basic", token)?, lifetime: first.time_until("expiresAt").unwrap_or_default() })
}
