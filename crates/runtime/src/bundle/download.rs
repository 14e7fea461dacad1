//! Asking a service for a bundle.

use std::time::{Duration, Instant};

use http::{StatusCode, header};

use super::oci::Puller;
use super::tarball::{Download, read_tarball};
use crate::config::keys::Secret;
use crate::config::services::ImageReference;
use crate::services::{ServiceClient, ServiceError};

/// The content type by which a server says that it holds requests.
const LONG_POLLING: &str = "application/vnd.openpolicyagent.bundles";
const MAX_SUPERSEDED: usize = 8;

pub struct Downloader {
    client: ServiceClient,
    resource: Secret,
    /// For a service that is a registry.
    puller: Option<Box<Puller>>,
    size_limit: u64,
    long_wait: Option<Duration>,
    server_waits: bool,
    /// Whether the server is told that it may send a delta.
    pub offers_deltas: bool,
    pub etags: Etags,
}

impl Downloader {
    pub fn new(client: ServiceClient, resource: Secret, size_limit: u64, long_wait: Option<Duration>) -> Self {
        let image = ImageReference::parse(resource.reveal()).filter(|_| client.service().is_registry);
        let puller = image.map(|image| Puller::new(client.clone(), image).into());
        let server_waits = puller.is_none();
        Self {
            client,
            resource,
            puller,
            size_limit,
            long_wait,
            server_waits,
            offers_deltas: false,
            etags: Etags::default(),
        }
    }

    /// Whether the server will hold the next request until it has something new.
    pub fn is_long_polling(&self) -> bool {
        self.server_waits && self.long_wait.is_some()
    }

    /// `None` if the server still has the bundle of `etag`.
    pub async fn fetch(&mut self, etag: Option<&str>) -> Result<Option<Download>, ServiceError> {
        if let Some(puller) = &mut self.puller {
            return Box::pin(puller.pull(etag, self.size_limit)).await;
        }
        let wait = self.long_wait.filter(|_| self.server_waits);
        let modes = if self.offers_deltas { "snapshot,delta" } else { "snapshot" };
        let prefer =
            format!("modes={modes}{}", wait.map(|wait| format!(";wait={}", wait.as_secs())).unwrap_or_default());
        let known = etag.map(|etag| self.etags.if_none_match(etag));
        let headers: Vec<_> =
            [("prefer", &*prefer)].into_iter().chain(known.as_deref().map(|tags| ("if-none-match", tags))).collect();
        let response = self.client.get(self.resource.reveal(), &headers, wait.unwrap_or_default()).await?;
        match response.status() {
            StatusCode::OK => {
                self.server_waits = response.header(header::CONTENT_TYPE) == Some(LONG_POLLING);
                let etag = response.header(header::ETAG).map(String::from);
                Ok(Some(Download { tarball: read_tarball(response, self.size_limit).await?, etag }))
            }
            StatusCode::NOT_MODIFIED if etag.is_some() => Ok(None),
            _ => Err(response.into_error().await),
        }
    }
}

/// The `ETag`s of the bundles that have been active. Sending them keeps a replica that lags from undoing a change.
#[derive(Default)]
pub struct Etags {
    /// How long one is sent after its bundle has been replaced.
    pub superseded_ttl: Duration,
    active: Option<String>,
    /// The latest first, each with the time at which it was replaced.
    superseded: Vec<(String, Instant)>,
}

impl Etags {
    fn if_none_match(&mut self, active: &str) -> String {
        if let Some(replaced) = self.active.replace(active.into()) {
            self.superseded.insert(0, (replaced, Instant::now()));
        }
        self.superseded.retain(|(etag, since)| etag != active && since.elapsed() < self.superseded_ttl);
        self.superseded.truncate(MAX_SUPERSEDED);
        let etags: Vec<_> = [active].into_iter().chain(self.superseded.iter().map(|(etag, _)| etag.as_str())).collect();
        etags.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replaced_etags_are_sent_for_as_long_as_is_set() {
        let sent = |superseded_ttl| {
            let mut etags = Etags { superseded_ttl, ..Etags::default() };
            ["a", "a", "b", "c", "a"].map(|etag| etags.if_none_match(etag))
        };
        assert_eq!(sent(Duration::ZERO), ["a", "a", "b", "c", "a"]);
        assert_eq!(sent(Duration::from_secs(3600)), ["a", "a", "b, a", "c, b, a", "a, c, b"]);
    }
}
