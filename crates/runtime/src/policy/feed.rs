//! Keeps one bundle up to date from its service.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use regogate_rego_io::client::Backoff;
use regogate_rego_io::memory;
use tokio::sync::watch;
use tokio::time::timeout;

use super::bundles::Bundled;
use super::delta;
use super::documents::DocumentReader;
use super::loader::{Loader, VersionOrigin};
use super::sources::{SourceVersion, digest_of};
use super::status::StatusTracker;
use super::{BundleStatus, Failure, Files, Planner, PolicyError};
use crate::bundle::store::Store;
use crate::bundle::{BundleVerifier, Delta, Download, Downloader, Served};
use crate::config::bundles::Polling;
use crate::lifecycle::on_large_stack;
use crate::services::ServiceError;

/// The least time from one request to the next, however fast the server and short the configured delay.
const SHORTEST_POLL: Duration = Duration::from_millis(100);
/// The same after a long poll that brought nothing new, for a server that only claims to hold requests.
const SHORTEST_LONG_POLL: Duration = Duration::from_secs(1);
/// The most of a `Retry-After` that is obeyed, unless the polling delay is longer.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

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
#[derive(Clone, Default)]
pub struct Current {
    etag: Option<String>,
    digest: String,
    /// A later snapshot has not become active, so a delta would be meant for other data than ours.
    awaits_snapshot: bool,
}

/// A tarball that has been handed to the loader.
struct Offered {
    /// Of the version that it makes.
    digest: String,
    /// `None` if it did not unpack, or is the active snapshot again.
    kind: Option<Kind>,
    /// A change of configuration has made another version active than the one that was last downloaded here.
    is_overtaken: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Snapshot,
    Delta,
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
            Ok(tarball) => tarball.map_or(Ok(()), |tarball| self.offer(&tarball, None, &Current::default()).1),
            Err(cause) => Err(PolicyError::bundle(&self.name, cause)),
        };
        if let Err(error) = restored {
            let folder = store.folder.display();
            tracing::error!(name = self.name, %folder, err = %error, "The persisted bundle did not load.");
            self.note(|status| status.set_failure(Some((&error).into()), None));
        }
    }

    /// Where an earlier configuration left off, so that a delta changes the version that was carried over.
    pub fn inherited(&self) -> Current {
        let loader = self.loader.lock().unwrap_or_else(PoisonError::into_inner);
        // A bundle that is to be persisted is downloaded again, since the earlier configuration may have kept no copy.
        let version =
            loader.active_version(&VersionOrigin::Service(self.name.clone())).filter(|_| self.store.is_none());
        version.map_or_else(Current::default, |version| Current {
            etag: version.etag.clone(),
            digest: version.digest.clone(),
            awaits_snapshot: version.etag.is_none(),
        })
    }

    pub async fn run(self: Arc<Self>, mut downloader: Downloader, mut current: Current) {
        let mut backoff = Backoff::up_to(self.polling.max_delay);
        downloader.etags.superseded_ttl = self.polling.superseded_ttl;
        loop {
            let began = Instant::now();
            let polled = self.poll(&mut downloader, &mut current).await;
            let delay = match polled {
                Err(asked) => backoff.next_wait().max(asked.min(LONGEST_RETRY_AFTER.max(self.polling.max_delay))),
                Ok(Polled::Waiting) => Duration::ZERO,
                Ok(_) if !downloader.is_long_polling() => self.delay(),
                Ok(Polled::Unchanged) => SHORTEST_LONG_POLL.saturating_sub(began.elapsed()),
                Ok(Polled::New) => Duration::ZERO,
            };
            if polled.is_ok() {
                backoff.reset();
            }
            tokio::time::sleep(delay.max(SHORTEST_POLL.saturating_sub(began.elapsed()))).await;
        }
    }

    fn delay(&self) -> Duration {
        let Polling { min_delay, max_delay, .. } = self.polling;
        min_delay + max_delay.saturating_sub(min_delay).mul_f64(fastrand::f64())
    }

    /// If it failed, the wait that the service asked for, or zero.
    async fn poll(self: &Arc<Self>, downloader: &mut Downloader, current: &mut Current) -> Result<Polled, Duration> {
        downloader.offers_deltas = self.store.is_none() && self.verifier.takes_deltas() && !current.awaits_snapshot;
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
        let http_code = fetched.as_ref().err().and_then(ServiceError::status).map(|status| status.as_u16());
        let retry_after = fetched.as_ref().err().and_then(ServiceError::retry_after).unwrap_or_default();
        let polled = match fetched {
            Ok(Some(download)) => self.take(download, current).await,
            Ok(None) => Ok(Polled::Unchanged),
            Err(cause) => Err(PolicyError::bundle(&self.name, cause)),
        };
        if let Err(error) = &polled {
            let is_ready = self.tracker.borrow().is_ready() || self.tracker.borrow().has_predecessor;
            let outcome =
                if is_ready { "the last good one keeps serving" } else { "every request is denied until it loads" };
            tracing::error!(name = self.name, err = %error, "Bundle load failed; {outcome}.");
        }
        if !matches!(polled, Ok(Polled::Waiting)) {
            self.note(|status| status.set_failure(polled.as_ref().err().map(Failure::from), http_code));
        }
        polled.map_err(|_| retry_after)
    }

    async fn take(self: &Arc<Self>, download: Download, current: &mut Current) -> Result<Polled, PolicyError> {
        let Download { tarball, etag } = download;
        let before = current.clone();
        let offered_etag = etag.clone();
        let (tarball, offered, outcome) = self
            .off_the_runtime(move |feed| {
                let (offered, mut outcome) = feed.offer(&tarball, offered_etag, &before);
                // A restart must not bring back the data that this version has replaced.
                if let Err(PolicyError::Tests { is_data_served: true, .. }) = outcome {
                    outcome = feed.save(&tarball).and(outcome);
                }
                Ok((tarball, offered, outcome))
            })
            .await?;
        // Anything else that fails changes nothing, and the server needs our ETag to know what to send instead.
        if offered.kind == Some(Kind::Snapshot) || offered.is_overtaken {
            // Until this one is active and saved, the server must not think that we have it.
            current.etag = None;
            current.awaits_snapshot = true;
        }
        outcome.inspect_err(|_| self.tracker.send_modify(StatusTracker::count_refusal))?;
        let Offered { digest, kind, .. } = offered;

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
        if kind == Some(Kind::Delta) {
            self.note(|status| status.kind = Some("delta"));
        }
        *current = Current { etag, digest, awaits_snapshot: false };
        Ok(if is_new { Polled::New } else { Polled::Unchanged })
    }

    fn offer(&self, tarball: &[u8], etag: Option<String>, current: &Current) -> (Offered, Result<(), PolicyError>) {
        let origin = VersionOrigin::Service(self.name.clone());
        let digest = digest_of([tarball]);
        let mut loader = self.loader.lock().unwrap_or_else(PoisonError::into_inner);
        let active = loader.active_version(&origin).filter(|active| active.digest == current.digest);
        let is_overtaken = active.is_none() && !current.digest.is_empty();
        let mut offered = Offered { digest: digest.clone(), kind: None, is_overtaken };
        let before = active.and_then(|active| active.bundles.first().cloned());
        let disk = loader.held_version(&VersionOrigin::Disk).or(loader.active_version(&VersionOrigin::Disk));
        let loose = disk.map(|disk| disk.loose.clone()).unwrap_or_default();
        let parse = |_: &_, mut reader: DocumentReader| {
            let served = Served::unpack(&self.name, tarball, self.size_limit, &self.verifier);
            let bundle = match served.map_err(|cause| PolicyError::bundle(&self.name, cause))? {
                Served::Snapshot(bundle) => {
                    offered.kind = Some(Kind::Snapshot);
                    Bundled::parse(&self.name, Path::new(&self.name), bundle, &mut reader)?
                }
                Served::Delta(delta) => {
                    offered.digest = digest_of([current.digest.as_bytes(), tarball]);
                    offered.kind = Some(Kind::Delta);
                    self.patched(delta, before, &loose, current)?
                }
            };
            let digest = offered.digest.clone();
            Ok(SourceVersion {
                digest,
                bundles: vec![bundle],
                packed: reader.into_packed(),
                etag,
                ..SourceVersion::default()
            })
        };
        let outcome = loader.offer(&origin, &digest, parse).map(drop);
        if offered.kind == Some(Kind::Delta) && outcome.is_err() && !current.digest.is_empty() {
            loader.withdraw(&origin);
        }
        (offered, outcome)
    }

    fn patched(
        &self,
        delta: Delta,
        before: Option<Bundled>,
        loose: &Files,
        current: &Current,
    ) -> Result<Bundled, PolicyError> {
        let refuse = |cause| Err(PolicyError::bundle(&self.name, cause));
        if self.store.is_some() {
            // A restart would bring back what the delta had revoked.
            return refuse("a delta bundle cannot be persisted: serve snapshots, or turn persist off");
        }
        match before {
            Some(before) if !current.awaits_snapshot => delta::apply(&before, delta),
            None if !current.awaits_snapshot && current.digest.is_empty() => {
                delta::apply(&delta::empty_bundle(&self.name, &delta.manifest, loose)?, delta)
            }
            _ => refuse("a delta bundle came after a snapshot that is not active: send a snapshot"),
        }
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
