//! The active policy, replaced whenever its files change and the new ones load.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use arc_swap::{ArcSwap, Guard};
use aws_lc_rs::digest;

use super::{Error, Files, Paths};
use crate::memory;
use crate::rego::{Options, Policy};
use crate::watch::{File, Generation, ReadError, Root, Watcher, Watching};

#[derive(Debug, Clone, Default)]
pub struct Sources {
    pub paths: Paths,
    /// Rego and data that come from the program itself, loaded together with the files.
    pub built_in: Files,
}

/// Makes what a server needs from each compiled policy, or refuses the policy. A closure is one.
pub trait Planner: Send + 'static {
    type Plan: Send + Sync + 'static;

    fn plan(&mut self, policy: &Policy) -> anyhow::Result<Self::Plan>;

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
    /// A digest of the files' names and contents.
    pub revision: String,
    pub loaded_at: SystemTime,
}

/// Cheap to clone. The files are followed until the last clone is dropped.
pub struct Live<P> {
    active: Arc<ArcSwap<Snapshot<P>>>,
    _watching: Arc<Watching>,
}

impl<P> Clone for Live<P> {
    fn clone(&self) -> Self {
        Self { active: self.active.clone(), _watching: self._watching.clone() }
    }
}

impl<P: Send + Sync + 'static> Live<P> {
    /// Loads the policy on this thread, which needs a large stack, and each later one on a thread of its own.
    pub fn start(sources: Sources, planner: impl Planner<Plan = P>) -> Result<Self, Error> {
        let mut roots = sources.paths.roots()?;
        roots.extend(planner.settings_files().into_iter().map(Root::file));
        let mut watcher = Watcher::new(roots);
        let mut loader = Loader { sources, planner };

        let began = Instant::now();
        let mut generation = watcher.read()?;
        loader.reconfigure(&mut generation);
        let snapshot = loader.load(revision(&generation), generation)?;
        announce(&snapshot, began);
        memory::release_freed();

        let active = Arc::new(ArcSwap::from_pointee(snapshot));
        let swapped = active.clone();
        let watching = watcher.follow(move |generation| {
            loader.reload(generation, &swapped);
            memory::release_freed();
        })?;
        Ok(Self { active, _watching: Arc::new(watching) })
    }

    /// The active snapshot, without a lock or a shared counter.
    pub fn snapshot(&self) -> Guard<Arc<Snapshot<P>>> {
        self.active.load()
    }
}

struct Loader<T> {
    sources: Sources,
    planner: T,
}

impl<T: Planner> Loader<T> {
    /// Takes the planner's files off the end of `generation`.
    fn reconfigure(&mut self, generation: &mut Generation) -> bool {
        let settings = generation.split_off(self.sources.paths.paths.len());
        self.planner.reconfigure(settings.into_iter().collect::<Result<Vec<_>, _>>().map(|roots| roots.concat()))
    }

    fn load(&mut self, revision: String, generation: Generation) -> Result<Snapshot<T::Plan>, Error> {
        let compile =
            || self.sources.paths.parse(generation, self.sources.built_in.clone())?.compile(&Options::default());
        let policy = surviving_panics(compile)?;
        self.plan(revision, policy)
    }

    fn plan(&mut self, revision: String, policy: Policy) -> Result<Snapshot<T::Plan>, Error> {
        let plan = surviving_panics(|| self.planner.plan(&policy).map_err(Error::Plan))?;
        Ok(Snapshot { policy, plan, revision, loaded_at: SystemTime::now() })
    }

    fn reload(&mut self, mut generation: Generation, active: &ArcSwap<Snapshot<T::Plan>>) {
        let began = Instant::now();
        let reconfigured = self.reconfigure(&mut generation);
        let (serving, revision) = (active.load_full(), revision(&generation));
        let activate = |loaded: Result<Snapshot<T::Plan>, Error>, what: &str| match loaded {
            Ok(snapshot) => {
                let snapshot = Arc::new(snapshot);
                active.store(snapshot.clone());
                announce(&snapshot, began);
                true
            }
            Err(error) => {
                let revision = serving.revision.as_str();
                tracing::error!(err = %error, revision, "The new {what} did not load; the last good one keeps serving.");
                false
            }
        };
        let replaced = revision != serving.revision && activate(self.load(revision, generation), "policy");
        if reconfigured && !replaced {
            activate(self.plan(serving.revision.clone(), serving.policy.clone()), "configuration");
        }
    }
}

fn surviving_panics<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Error::Panic))
}

fn announce<P>(snapshot: &Snapshot<P>, began: Instant) {
    tracing::info!(revision = snapshot.revision, took_ms = began.elapsed().as_millis() as u64, "Policy loaded.");
}

fn revision(generation: &Generation) -> String {
    let mut hasher = digest::Context::new(&digest::SHA256);
    let mut add = |bytes: &[u8]| {
        hasher.update(&bytes.len().to_le_bytes());
        hasher.update(bytes);
    };
    for root in generation {
        match root {
            Ok(files) => {
                files.iter().flat_map(|file| [file.path.as_os_str().as_encoded_bytes(), &file.bytes]).for_each(&mut add)
            }
            Err(error) => add(error.to_string().as_bytes()),
        }
    }
    data_encoding::HEXLOWER.encode(hasher.finish().as_ref()).chars().take(16).collect()
}
