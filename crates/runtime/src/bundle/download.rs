//! Asking a service for a bundle.

use std::time::Duration;

use http::{StatusCode, header};

use super::archive::total_limit;
use crate::config::keys::Secret;
use crate::services::{ServiceClient, ServiceError};
use crate::watch::room_for_download;

/// The content type by which a server says that it holds requests.
const LONG_POLLING: &str = "application/vnd.openpolicyagent.bundles";

pub struct Download {
    pub tarball: Vec<u8>,
    pub etag: Option<String>,
}

pub struct Downloader {
    client: ServiceClient,
    resource: Secret,
    size_limit: u64,
    long_wait: Option<Duration>,
    server_waits: bool,
}

impl Downloader {
    pub fn new(client: ServiceClient, resource: Secret, size_limit: u64, long_wait: Option<Duration>) -> Self {
        Self { client, resource, size_limit, long_wait, server_waits: true }
    }

    /// Whether the server will hold the next request until it has something new.
    pub fn is_long_polling(&self) -> bool {
        self.server_waits && self.long_wait.is_some()
    }

    /// `None` if the server still has the bundle of `etag`.
    pub async fn fetch(&mut self, etag: Option<&str>) -> Result<Option<Download>, ServiceError> {
        let wait = self.long_wait.filter(|_| self.server_waits);
        let prefer =
            format!("modes=snapshot{}", wait.map(|wait| format!(";wait={}", wait.as_secs())).unwrap_or_default());
        let headers: Vec<_> =
            [("prefer", &*prefer)].into_iter().chain(etag.map(|tag| ("if-none-match", tag))).collect();
        let response = self.client.get(self.resource.reveal(), &headers, wait.unwrap_or_default()).await?;
        match response.status() {
            StatusCode::OK => {
                self.server_waits = response.header(header::CONTENT_TYPE) == Some(LONG_POLLING);
                let etag = response.header(header::ETAG).map(String::from);
                let limit = total_limit(self.size_limit);
                let room = room_for_download().map_or(limit, |room| limit.min(room as u64));
                match response.body(room).await {
                    Err(ServiceError::TooLarge(_)) if room < limit => Err(ServiceError::DoesNotFit(room)),
                    tarball => Ok(Some(Download { tarball: tarball?, etag })),
                }
            }
            StatusCode::NOT_MODIFIED if etag.is_some() => Ok(None),
            other => Err(ServiceError::Status(other)),
        }
    }
}
