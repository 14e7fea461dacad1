//! An access key, and what the services that hand one out have in common.

use aws_credential_types::Credentials;
use url::Url;

use crate::services::renewal::{Grant, time_until};
use crate::services::{ServiceError, variable};

#[derive(Clone)]
pub struct Keys {
    pub credentials: Credentials,
    pub region: String,
}

pub fn credentials(id: String, secret: String, session_token: Option<String>) -> Credentials {
    Credentials::new(id.trim(), secret.trim(), session_token.map(|token| token.trim().into()), None, "regogate")
}

/// Temporary keys, from the fields of a reply. Services differ in what they call the session token.
pub fn temporary(field: impl Fn(&str) -> Option<String>, token: &str) -> Result<Grant<Credentials>, ServiceError> {
    let (id, secret) =
        field("AccessKeyId").zip(field("SecretAccessKey")).ok_or(ServiceError::Invalid("the reply has no keys"))?;
    let lifetime = field("Expiration").and_then(|time| time.parse().ok()).map(time_until).unwrap_or_default();
    Ok(Grant { value: credentials(id, secret, field(token)), lifetime })
}

/// The URL in the variable `name`, as AWS's own clients read it, or else `default`.
pub fn endpoint(name: &'static str, default: &str) -> Result<Url, ServiceError> {
    Url::parse(variable(name).as_deref().unwrap_or(default))
        .map_err(|_| ServiceError::Invalid("the endpoint is not a URL"))
}

/// The domain of the region's partition.
pub fn domain_of(region: &str) -> &'static str {
    if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }
}
