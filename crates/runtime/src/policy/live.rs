//! The active policy, replaced whenever its files or bundles change and the new ones load.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use arc_swap::Guard;
use regogate_rego_io::memory;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::baseline_feed::BaselineFeed;
use super::feed::Feed;
use super::loader::{Inheritance, Loader, SharedLoader};
use super::sources::{Local, LocalBundle};
use super::status::StatusTracker;
use super::writes::Writer;
use super::{
    Baseline, BundleStatus, Failure, LoadOptions, Management, Module, Planner, PolicyError, PolicySources,
    PolicyStatus, Snapshot, Write, WriteError, Written, reports,
};
use crate::bundle::store::Store;
use crate::bundle::{BundleVerifier, Downloader};
use crate::config::bundles::{BundleSource, Location, Reports};
use crate::services::ServiceClient;
use crate::watch::{WatchRoot, Watched};

/// Cheap to clone. The files and bundles are followed until the last clone is dropped.
pub struct LivePolicy<P> {
    active: Watched<Snapshot<P>>,
    tracker: watch::Sender<StatusTracker>,
    loader: SharedLoader,
    writer: Option<Arc<Writer>>,
    baseline: Option<Arc<BaselineFeed>>,
    /// Dropping it stops the downloads.
    feeds: Arc<Mutex<JoinSet<()>>>,
}

impl<P> Clone for LivePolicy<P> {
    fn clone(&self) -> Self {
        Self {
            active: self.active.clone(),
            tracker: self.tracker.clone(),
            baseline: self.baseline.clone(),
            loader: self.loader.clone(),
            writer: self.writer.clone(),
            feeds: self.feeds.clone(),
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
        Self::start_managed(sources, loading, planner, Management::default(), None)
    }

    /// With an `inheritance`, it starts from what another policy is serving, and may then
    /// [take over from it](LivePolicy::take_over_from).
    pub fn start_managed(
        sources: PolicySources,
        loading: LoadOptions,
        planner: impl Planner<Plan = P>,
        management: Management,
        inheritance: Option<Inheritance>,
    ) -> Result<Self, PolicyError> {
        let mut local = Local::new(sources, loading.paths_are_bundles, &loading.verifier);
        let tracker = watch::Sender::new(StatusTracker::new());
        tracker.send_modify(|tracker| tracker.has_predecessor = inheritance.is_some());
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
        let takes_writes = management.takes_writes;
        let mut loader = Loader::new(local, &loading, management, planner, tracker.clone());
        inheritance.iter().for_each(|inheritance| loader.inherit(inheritance));
        let loader = Arc::new(Mutex::new(loader));
        let baseline = loading.expects_baseline.then(|| Arc::new(BaselineFeed::new(loader.clone(), tracker.clone())));
        let active = Watched::start_with(roots, |first| {
            let loader = loader.clone();
            let active = locked(&loader).start(first)?;

            // Every persisted copy is in before any download starts, so that none replaces a newer one.
            let mut feeds = Vec::new();
            for (name, feed_for, downloader) in remote {
                let feed = feed_for(name, loader.clone());
                // A copy that another configuration has kept under this name may be of another bundle.
                if inheritance.is_none() {
                    feed.restore();
                }
                feeds.push((feed.inherited(), Arc::new(feed), downloader));
            }
            downloads.extend(feeds.into_iter().map(|(current, feed, downloader)| feed.run(downloader, current)));
            memory::release_freed();

            let reload = move |generation| locked(&loader).reload(generation);
            Ok::<_, PolicyError>((active, reload))
        })?;
        let writer = takes_writes.then(|| Writer::start(loader.clone()).map(Arc::new)).transpose();
        let writer = writer.map_err(|cause| PolicyError::Plan(cause.into()))?;
        Ok(Self { active, tracker, loader, writer, baseline, feeds: Arc::new(downloads.into()) })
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
        _ = self.tracker.subscribe().wait_for(StatusTracker::is_ready).await;
    }

    /// Sends OPA's status reports for as long as the policy is followed.
    pub fn report(&self, settings: Reports, labels: serde_json::Value) -> impl Future<Output = ()> + use<P> {
        reports::send(settings, labels, self.tracker.subscribe())
    }
}

/// Writes through the API.
impl<P: Send + Sync + 'static> LivePolicy<P> {
    /// Makes the whole of `write` or none of it.
    pub async fn write(&self, write: Write) -> Result<Written, WriteError> {
        self.writer.as_ref().ok_or(WriteError::Unavailable("writes are off"))?.write(write).await
    }

    /// A request asks this before it takes a snapshot. If it is true, the request must [`LivePolicy::catch_up`].
    #[inline]
    pub fn is_behind_writes(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.note_read())
    }

    /// Waits until the snapshot has every write that has been answered. False if `deadline` comes first.
    pub async fn catch_up(&self, deadline: Option<Instant>) -> bool {
        let Some(writer) = &self.writer else { return true };
        match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), writer.catch_up()).await.unwrap_or(false),
            None => writer.catch_up().await,
        }
    }

    /// Those that are not protected.
    pub async fn modules(&self) -> Result<Vec<Module>, WriteError> {
        self.find_modules(None).await
    }

    /// One of [`LivePolicy::modules`].
    pub async fn module(&self, id: String) -> Result<Module, WriteError> {
        self.find_modules(Some(id.clone())).await?.pop().ok_or_else(|| WriteError::no_module(&id))
    }

    async fn find_modules(&self, id: Option<String>) -> Result<Vec<Module>, WriteError> {
        let loader = self.loader.clone();
        let found = tokio::task::spawn_blocking(move || locked(&loader).modules(id.as_deref())).await;
        found.unwrap_or(Err(WriteError::Unavailable("the modules could not be listed")))
    }
}

/// A change of configuration by discovery.
impl<P: Send + Sync + 'static> LivePolicy<P> {
    /// For the policy of the next configuration to start from. It blocks while a version loads.
    pub fn inheritance(&self) -> Inheritance {
        locked(&self.loader).inheritance()
    }

    /// Waits until it is ready, or until something that it waits for has failed once.
    pub async fn ready_or_failed(&self) -> Result<(), Failure> {
        let mut tracker = self.tracker.subscribe();
        _ = tracker.wait_for(|tracker| tracker.is_ready() || tracker.awaited_failure().is_some()).await;
        let tracker = tracker.borrow();
        tracker.awaited_failure().filter(|_| !tracker.is_ready()).cloned().map_or(Ok(()), Err)
    }

    /// Takes what `former` has been given since this one started, which may compile on this thread. After that,
    /// `former` downloads nothing and takes no write.
    pub fn take_over_from(&self, former: &Self) -> Result<(), PolicyError> {
        locked(&self.loader).take_over_from(&mut *locked(&former.loader))?;
        locked(&former.feeds).abort_all();
        Ok(())
    }

    /// Shows in the status how the discovery bundle fares.
    pub fn set_discovery_status(&self, bundle: Option<BundleStatus>) {
        self.tracker.send_modify(|tracker| tracker.set_discovery(bundle));
    }

    /// Tells `observe` the status now, and whenever it changes. It never ends.
    pub async fn on_status(&self, mut observe: impl FnMut(PolicyStatus)) {
        let mut tracker = self.tracker.subscribe();
        tracker.mark_changed();
        while tracker.changed().await.is_ok() {
            let status = tracker.borrow_and_update().status();
            observe(status);
        }
    }
}

fn locked<T: ?Sized>(shared: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
