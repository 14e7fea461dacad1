//! Keeps one bundle up to date from its service.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use regogate_rego_io::client::Backoff;
use regogate_rego_io::memory;
use tokio::sync::watch;
use tokio::time::timeout;

use super::bundles::Bundled;
use super::documents::DocumentReader;
use super::loader::{Loader, VersionOrigin};
use super::sources::{SourceVersion, digest_of};
use super::status::StatusTracker;
use super::{BundleStatus, Failure, Planner, PolicyError};
use crate::bundle::store::Store;
use crate::bundle::{Bundle, BundleVerifier, Download, Downloader};
use crate::config::bundles::Polling;
use crate::lifecycle::on_large_stack;
use crate::services;

/// The least time from one request to the next, however fast the server and short the configured delay.
const SHORTEST_POLL: Duration = Duration::from_millis(100);
/// The same after a long poll that brought nothing new, for a server that only claims to hold requests.
const SHORTEST_LONG_POLL: Duration = Duration::from_secs(1);

pub struct Feed<T: Planner> {
    pub name: String,
    pub verifier: BundleVerifier,
    pub size_limit: u64,
    pub polling: Polling,
    pub store: Option<Store>,
    pub loader: Arc<Mutex<Loader<T>>>,
    pub tracker: watch::Sender<StatusTracker>,
}

/// What is known of the last download that became active.
#[derive(Default)]
struct Current {
    etag: Option<String>,
    digest: String,
}

enum Polled {
    New,
    Unchanged,
    /// It waits for other bundles, and a whole delay has gone by.
    Waiting,
}

impl<T: Planner> Feed<T> {
    /// Loads the persisted copy, which is trusted no more than a download.
    pub fn restore(&self) {
        let Some(store) = &self.store else { return };
        let restored = match store.load(self.size_limit) {
            Ok(tarball) => tarball.map_or(Ok(()), |tarball| self.offer(&tarball, &digest_of([&*tarball]))),
            Err(cause) => Err(PolicyError::bundle(&self.name, cause)),
        };
        if let Err(error) = restored {
            let folder = store.folder.display();
            tracing::error!(name = self.name, %folder, err = %error, "The persisted bundle did not load.");
            self.note(|status| status.set_failure(Some((&error).into()), None));
        }
    }

    pub async fn run(self: Arc<Self>, mut downloader: Downloader) {
        let mut current = Current::default();
        let mut backoff = Backoff::up_to(self.polling.max_delay);
        loop {
            let began = Instant::now();
            let polled = self.poll(&mut downloader, &mut current).await;
            let delay = match polled {
                None => backoff.next_wait(),
                Some(Polled::Waiting) => Duration::ZERO,
                Some(_) if !downloader.is_long_polling() => self.delay(),
                Some(Polled::Unchanged) => SHORTEST_LONG_POLL.saturating_sub(began.elapsed()),
                Some(Polled::New) => Duration::ZERO,
            };
            if polled.is_some() {
                backoff.reset();
            }
            tokio::time::sleep(delay.max(SHORTEST_POLL.saturating_sub(began.elapsed()))).await;
        }
    }

    fn delay(&self) -> Duration {
        let Polling { min_delay, max_delay, .. } = self.polling;
        min_delay + max_delay.saturating_sub(min_delay).mul_f64(fastrand::f64())
    }

    /// `None` if it failed.
    async fn poll(self: &Arc<Self>, downloader: &mut Downloader, current: &mut Current) -> Option<Polled> {
        let requested = Some(SystemTime::now());
        let fetched = downloader.fetch(current.etag.as_deref()).await;
        // Returning false wakes no reader, so that one status report covers the whole poll.
        self.tracker.send_if_modified(|tracker| {
            let status = tracker.bundle(&self.name);
            status.last_request = requested;
            if let Ok(download) = &fetched {
                status.last_successful_request = requested;
                if let Some(download) = download {
                    status.last_successful_download = requested;
                    status.size = Some(download.tarball.len());
                }
            }
            false
        });
        let http_code = fetched.as_ref().err().and_then(services::ServiceError::status).map(|status| status.as_u16());
        let polled = match fetched {
            Ok(Some(download)) => self.take(download, current).await,
            Ok(None) => Ok(Polled::Unchanged),
            Err(cause) => Err(PolicyError::bundle(&self.name, cause)),
        };
        if let Err(error) = &polled {
            let is_ready = self.tracker.borrow().is_ready();
            let outcome =
                if is_ready { "the last good one keeps serving" } else { "every request is denied until it loads" };
            tracing::error!(name = self.name, err = %error, "Bundle load failed; {outcome}.");
        }
        if !matches!(polled, Ok(Polled::Waiting)) {
            self.note(|status| status.set_failure(polled.as_ref().err().map(Failure::from), http_code));
        }
        polled.ok()
    }

    async fn take(self: &Arc<Self>, download: Download, current: &mut Current) -> Result<Polled, PolicyError> {
        // Until this one is active and saved, the server must not think that we have it.
        current.etag = None;
        let Download { tarball, etag } = download;
        let (tarball, digest) = self
            .off_the_runtime(move |feed| {
                let digest = digest_of([&*tarball]);
                let offered = feed.offer(&tarball, &digest);
                // A restart must not bring back the data that this version has replaced.
                if let Err(PolicyError::Tests { is_data_served: true, .. }) = offered {
                    feed.save(&tarball)?;
                }
                offered.map(|()| (tarball, digest))
            })
            .await
            .inspect_err(|_| self.tracker.send_modify(StatusTracker::count_refusal))?;

        let mut tracker = self.tracker.subscribe();
        if !tracker.borrow().is_active(&self.name, &digest) {
            self.note(|status| status.set_failure(None, None));
            let activated = async { tracker.wait_for(|tracker| tracker.is_active(&self.name, &digest)).await.is_ok() };
            if timeout(self.delay(), activated).await != Ok(true) {
                return Ok(Polled::Waiting);
            }
        }
        let is_new = current.digest != digest;
        if is_new && self.store.is_some() {
            self.off_the_runtime(move |feed| feed.save(&tarball)).await?;
        }
        *current = Current { etag, digest };
        Ok(if is_new { Polled::New } else { Polled::Unchanged })
    }

    fn offer(&self, tarball: &[u8], digest: &str) -> Result<(), PolicyError> {
        let parse = |_: &_, mut reader: DocumentReader| {
            let bundle = Bundle::unpack_served(&self.name, tarball, self.size_limit, &self.verifier);
            let bundle = bundle.map_err(|cause| PolicyError::bundle(&self.name, cause))?;
            let bundles = vec![Bundled::parse(&self.name, Path::new(&self.name), bundle, &mut reader)?];
            Ok(SourceVersion {
                digest: digest.into(),
                bundles,
                packed: reader.into_packed(),
                ..SourceVersion::default()
            })
        };
        let mut loader = self.loader.lock().unwrap_or_else(PoisonError::into_inner);
        loader.offer(&VersionOrigin::Service(self.name.clone()), digest, parse).map(drop)
    }

    fn save(&self, tarball: &[u8]) -> Result<(), PolicyError> {
        let Some(store) = &self.store else { return Ok(()) };
        store.save(tarball).map_err(|cause| {
            PolicyError::bundle(
                &self.name,
                format!("it is active, but cannot be persisted in {}: {cause}", store.folder.display()),
            )
        })
    }

    /// On a thread that then ends, so that what it allocated can be given back by whichever thread frees it.
    async fn off_the_runtime<R: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<R, PolicyError> + Send + 'static,
    ) -> Result<R, PolicyError> {
        let feed = self.clone();
        let run = move || {
            let outcome = on_large_stack(|| work(&feed));
            memory::release_freed();
            outcome.map_err(|cause| PolicyError::bundle(&feed.name, cause))?
        };
        tokio::task::spawn_blocking(run).await.unwrap_or(Err(PolicyError::Panic))
    }

    fn note(&self, change: impl FnOnce(&mut BundleStatus)) {
        self.tracker.send_modify(|tracker| change(tracker.bundle(&self.name)));
    }
}
