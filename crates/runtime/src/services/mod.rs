//! Calling the servers of the `services` section. No error holds a URL, a credential or a response's body.

mod authorizer;
mod aws;
mod client;
mod identity;
mod oauth2;
mod refusal;
mod registry;
mod renewal;
mod transport;

use std::path::PathBuf;
use std::time::Duration;

pub use client::ServiceClient;
use http::StatusCode;
pub use refusal::Refusal;
pub use registry::Registry;
pub use transport::ServiceResponse;

use crate::config::credentials::TokenSetting;
use crate::text::decode_lossy;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("the server replied with HTTP {0}")]
    Status(Refusal),
    #[error("the server did not answer within {0:?}")]
    Timeout(Duration),
    #[error("the response is larger than the limit of {0} bytes")]
    TooLarge(u64),
    #[error("the response does not fit in memory: it is larger than the {0} bytes that there is room for")]
    DoesNotFit(u64),
    #[error("the request failed: {0}")]
    Request(String),
    #[error("cannot read {path}: {1}", path = .0.display())]
    File(PathBuf, std::io::Error),
    /// What could not be had, and why.
    #[error("no {0}: {1}")]
    Credentials(&'static str, String),
    #[error("the variable {0} is not set")]
    Unset(&'static str),
    #[error("{0}")]
    Invalid(&'static str),
}

impl ServiceError {
    /// The service's own reply, if that was the failure.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Status(refusal) => Some(refusal.status),
            _ => None,
        }
    }

    /// How long the service asked to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status(refusal) => refusal.retry_after,
            _ => None,
        }
    }
}

impl From<reqwest::Error> for ServiceError {
    fn from(error: reqwest::Error) -> Self {
        Self::Request(regogate_rego_io::client::root_cause(error))
    }
}

/// An empty variable counts as one that is not set.
fn variable(name: &'static str) -> Result<String, ServiceError> {
    std::env::var(name).ok().filter(|value| !value.is_empty()).ok_or(ServiceError::Unset(name))
}

async fn read_token(token: &TokenSetting) -> Result<String, ServiceError> {
    Ok(match token {
        TokenSetting::Given(text) => text.reveal().into(),
        TokenSetting::File(path) => read_file(path).await?.trim().into(),
    })
}

async fn read_file(path: &std::path::Path) -> Result<String, ServiceError> {
    let bytes = tokio::fs::read(path).await.map_err(|cause| ServiceError::File(path.into(), cause))?;
    Ok(decode_lossy(&bytes).into_owned())
}
