//! Calling the servers of the `services` section. No error holds a URL, a credential or a response's body.

mod client;
mod credentials;
mod transport;

use std::path::PathBuf;
use std::time::Duration;

pub use client::ServiceClient;
use http::StatusCode;

use crate::text::decode_lossy;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("the server replied with HTTP {0}")]
    Status(StatusCode),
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
    #[error("no OAuth2 token: {0}")]
    Token(Box<ServiceError>),
    #[error("{0}")]
    Invalid(&'static str),
}

impl ServiceError {
    /// The service's own reply, if that was the failure.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Status(status) => Some(*status),
            _ => None,
        }
    }
}

impl From<reqwest::Error> for ServiceError {
    fn from(error: reqwest::Error) -> Self {
        Self::Request(regogate_rego_io::client::root_cause(error))
    }
}

async fn read_file(path: &std::path::Path) -> Result<String, ServiceError> {
    let bytes = tokio::fs::read(path).await.map_err(|cause| ServiceError::File(path.into(), cause))?;
    Ok(decode_lossy(&bytes).into_owned())
}
