//! The active policy, replaced whenever its files or bundles change and the new ones load.

use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::Guard;
use regogate_rego_io::memory;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::baseline_feed::BaselineFeed;
use super::feed::Feed;
use super::loader::Loader;
use super::sources::{Local, LocalBundle};
use super::status::StatusTracker;
use super::{Baseline, LoadOptions, Planner, PolicyError, PolicySources, PolicyStatus, Snapshot, reports};
use crate::bundle::store::Store;
use crate::bundle::{BundleVerifier, Downloader};
use crate::config::bundles::{BundleSource, Location, Reports};
use crate::services::ServiceClient;
use crate::watch::{WatchRoot, Watched};

/// Cheap to clone. The files and bundles are followed until the last clone is dropped.
pub struct LivePolicy<P> {
    active: Watched<Snapshot<P>>,
    tracker: watch::Receiver<StatusTracker>,
    baseline: Option<Arc<BaselineFeed>>,
    /// Dropping it stops the downloads.
    _feeds: Arc<JoinSet<()>>,
}

impl<P> Clone for LivePolicy<P> {
    fn clone(&self) -> Self {
        Self {
            active: self.active.clone(),
            tracker: self.tracker.clone(),
            baseline: self.baseline.clone(),
            _feeds: self._feeds.clone(),
        }
    }
}

impl<P: Send + Sync + 'static> LivePolicy<P> {
    /// Loads the policy on this thread, which needs a large stack, and each later one on a thread of its own.
    pub fn start(sources: PolicySources, planner: impl Planner<Plan = P>) -> Result<Self, PolicyError> {
        Self::start_with(sources, LoadOptions::default(), planner)
    }

    /// With bundles from services, it must be called in a tokio runtime. It does not wait for them.
    pub fn start_with(
        sources: PolicySources,
        loading: LoadOptions,
        planner: impl Planner<Plan = P>,
    ) -> Result<Self, PolicyError> {
        let mut local = Local::new(sources, loading.paths_are_bundles, &loading.verifier);
        let (tracker, status) = watch::channel(StatusTracker::new());
        let mut remote = Vec::new();
        for BundleSource { name, location, signing, polling, size_limit, persist_in } in loading.bundles.clone() {
            let verifier = BundleVerifier::new(&signing).map_err(|cause| PolicyError::bundle(&name, cause))?;
            tracker.send_modify(|tracker| _ = tracker.bundle(&name));
            match location {
                Location::Path(path) => local.bundles.push(LocalBundle { name, path, verifier, size_limit }),
                Location::Service(service, resource) => {
                    let downloader = Downloader::new(ServiceClient::new(*service), resource, size_limit, polling.long);
                    let store = persist_in.map(|folder| Store::new(&folder, &name));
                    let tracker = tracker.clone();
                    // The loader that a feed needs can be made only once every local bundle is known.
                    let feed = move |name, loader| Feed { name, verifier, size_limit, polling, store, loader, tracker };
                    remote.push((name, feed, downloader));
                }
            }
        }

        let mut roots = local.roots()?;
        roots.extend(planner.settings_files().into_iter().map(WatchRoot::file));
        let mut downloads = JoinSet::new();
        let mut baseline = None;
        let active = Watched::start_with(roots, |first| {
            let mut loader = Loader::new(local, &loading, planner, tracker.clone());
            let active = loader.start(first)?;
            let loader = Arc::new(Mutex::new(loader));
            baseline = loading.expects_baseline.then(|| Arc::new(BaselineFeed::new(loader.clone(), tracker)));

            // Every persisted copy is in before any download starts, so that none replaces a newer one.
            let mut feeds = Vec::new();
            for (name, feed_for, downloader) in remote {
                let feed = feed_for(name, loader.clone());
                feed.restore();
                feeds.push((Arc::new(feed), downloader));
            }
            downloads.extend(feeds.into_iter().map(|(feed, downloader)| feed.run(downloader)));
            memory::release_freed();

            let reload = move |generation| loader.lock().unwrap_or_else(PoisonError::into_inner).reload(generation);
            Ok::<_, PolicyError>((active, reload))
        })?;
        Ok(Self { active, tracker: status, baseline, _feeds: Arc::new(downloads) })
    }

    /// The active snapshot, without a lock or a shared counter.
    pub fn snapshot(&self) -> Guard<Arc<Snapshot<P>>> {
        self.active.get()
    }

    /// Compiles the policy with this baseline, and swaps that in. It blocks, also while another version loads.
    /// It does nothing without [`LoadOptions::expects_baseline`].
    pub fn take_baseline(&self, baseline: Arc<Baseline>) -> Result<(), PolicyError> {
        self.baseline.as_ref().map_or(Ok(()), |feed| feed.offer(baseline))
    }

    /// Puts in the status that the latest baseline does not load by itself.
    pub fn refuse_baseline(&self, error: &PolicyError) {
        self.baseline.iter().for_each(|feed| feed.refuse(error));
    }

    /// How loading has gone so far.
    pub fn status(&self) -> PolicyStatus {
        self.tracker.borrow().status()
    }

    /// False until every bundle of the configuration is active.
    pub fn is_ready(&self) -> bool {
        self.tracker.borrow().is_ready()
    }

    /// Waits until [`LivePolicy::is_ready`].
    pub async fn ready(&self) {
        _ = self.tracker.clone().wait_for(StatusTracker::is_ready).await;
    }

    /// Sends OPA's status reports for as long as the policy is followed.
    pub fn report(&self, settings: Reports, labels: serde_json::Value) -> impl Future<Output = ()> + use<P> {
        reports::send(settings, labels, self.tracker.clone())
    }
}
