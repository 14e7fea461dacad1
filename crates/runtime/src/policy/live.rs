//! The active policy, replaced whenever its files or bundles change and the new ones load.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use arc_swap::Guard;
use regogate_rego::Policy;
use regogate_rego_io::memory;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::feed::Feed;
use super::loader::{Active, Loader};
use super::sources::{Local, LocalBundle};
use super::status::Board;
use super::{Error, Loading, Sources, Status, reports};
use crate::bundle::store::Store;
use crate::bundle::{Downloader, Verifier};
use crate::config::bundles::{Location, Reports, Source};
use crate::services::Client;
use crate::watch::{File, ReadError, Root, Watcher, Watching};

/// Makes what a server needs from each compiled policy, or refuses the policy. A closure is one.
pub trait Planner: Send + 'static {
    type Plan: Send + Sync + 'static;

    fn plan(&mut self, policy: &Policy) -> anyhow::Result<Self::Plan>;

    /// Plans for the empty policy that serves until every configured bundle is active.
    fn plan_waiting(&mut self, empty: &Policy) -> anyhow::Result<Self::Plan> {
        self.plan(empty)
    }

    /// Files of the planner's own. They are read in the same generation as the policy, so that a new
    /// decision path and the policy that defines it take effect together.
    fn settings_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Takes a generation of [`Planner::settings_files`]. True if plans will differ from now on.
    fn reconfigure(&mut self, _files: Result<Vec<File>, ReadError>) -> bool {
        false
    }
}

impl<P: Send + Sync + 'static, F: FnMut(&Policy) -> anyhow::Result<P> + Send + 'static> Planner for F {
    type Plan = P;

    fn plan(&mut self, policy: &Policy) -> anyhow::Result<P> {
        self(policy)
    }
}

/// One version of policy and data. A request takes one and sees nothing else.
pub struct Snapshot<P> {
    pub policy: Policy,
    pub plan: P,
    /// A digest of the files and bundles.
    pub revision: String,
    /// Each bundle's name, and the revision in its manifest.
    pub bundles: Vec<(String, String)>,
    pub loaded_at: SystemTime,
}

/// Cheap to clone. The files and bundles are followed until the last clone is dropped.
pub struct Live<P> {
    active: Active<P>,
    board: watch::Receiver<Board>,
    _following: Arc<(Watching, JoinSet<()>)>,
}

impl<P> Clone for Live<P> {
    fn clone(&self) -> Self {
        Self { active: self.active.clone(), board: self.board.clone(), _following: self._following.clone() }
    }
}

impl<P: Send + Sync + 'static> Live<P> {
    /// Loads the policy on this thread, which needs a large stack, and each later one on a thread of its own.
    pub fn start(sources: Sources, planner: impl Planner<Plan = P>) -> Result<Self, Error> {
        Self::start_with(sources, Loading::default(), planner)
    }

    /// With bundles from services, it must be called in a tokio runtime. It does not wait for them.
    pub fn start_with(sources: Sources, loading: Loading, planner: impl Planner<Plan = P>) -> Result<Self, Error> {
        let mut local = Local::new(sources, loading.paths_are_bundles, &loading.verifier);
        let (board, status) = watch::channel(Board::new());
        let mut remote = Vec::new();
        for Source { name, location, signing, polling, size_limit, persist_in } in loading.bundles.clone() {
            let verifier = Verifier::new(&signing).map_err(|cause| Error::bundle(&name, cause))?;
            board.send_modify(|board| _ = board.bundle(&name));
            match location {
                Location::Path(path) => local.bundles.push(LocalBundle { name, path, verifier, size_limit }),
                Location::Service(service, resource) => {
                    let downloader = Downloader::new(Client::new(*service), resource, size_limit, polling.long);
                    let store = persist_in.map(|folder| Store::new(&folder, &name));
                    let board = board.clone();
                    let feed = move |name, loader| Feed { name, verifier, size_limit, polling, store, loader, board };
                    remote.push((name, feed, downloader));
                }
            }
        }

        let mut roots = local.roots()?;
        roots.extend(planner.settings_files().into_iter().map(Root::file));
        let mut watcher = Watcher::new(roots);
        let mut loader = Loader::new(local, &loading, planner, board);
        let active = loader.start(watcher.read())?;
        let loader = Arc::new(Mutex::new(loader));

        let feeds = remote.into_iter().map(|(name, feed, downloader)| (feed(name, loader.clone()), downloader));
        // Every persisted copy is in before any download starts, so that none replaces a newer one.
        let feeds: Vec<_> = feeds.inspect(|(feed, _)| feed.restore()).collect();
        let feeds = feeds.into_iter().map(|(feed, downloader)| Arc::new(feed).run(downloader)).collect();
        memory::release_freed();

        let watching = watcher.follow(move |generation| {
            loader.lock().unwrap_or_else(PoisonError::into_inner).reload(generation);
            memory::release_freed();
        })?;
        Ok(Self { active, board: status, _following: Arc::new((watching, feeds)) })
    }

    /// The active snapshot, without a lock or a shared counter.
    pub fn snapshot(&self) -> Guard<Arc<Snapshot<P>>> {
        self.active.load()
    }

    pub fn status(&self) -> Status {
        self.board.borrow().status()
    }

    /// False until every bundle of the configuration is active.
    pub fn is_ready(&self) -> bool {
        self.board.borrow().is_ready()
    }

    pub async fn ready(&self) {
        _ = self.board.clone().wait_for(Board::is_ready).await;
    }

    /// Sends OPA's status reports for as long as the policy is followed.
    pub fn report(&self, settings: Reports, labels: serde_json::Value) -> impl Future<Output = ()> + use<P> {
        reports::send(settings, labels, self.board.clone())
    }
}
