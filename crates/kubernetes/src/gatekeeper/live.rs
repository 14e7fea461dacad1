//! The active Constraints, replaced whenever their files change and the new ones load.

use std::panic::catch_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, anyhow};
use arc_swap::ArcSwap;
use globset::{Glob, GlobSet};
use regogate_rego_io::memory;
use regogate_runtime::watch::{Generation, Root, Watcher, Watching};

use super::constraints::Constraints;

const ENDINGS: &[&str] = &[".yaml", ".yml", ".json"];

/// Files, or folders of them.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    /// ConstraintTemplates and Constraints.
    pub policies: Vec<PathBuf>,
    /// Kubernetes objects for `data.inventory`.
    pub inventory: Vec<PathBuf>,
    /// Globs of base names to leave out of folders.
    pub ignore: Vec<String>,
    /// Whether each review is given its Namespace, when [`Constraints::needs_namespace`] says so.
    pub looks_up_namespaces: bool,
}

/// Cheap to clone. The files are followed until the last clone is dropped.
#[derive(Clone)]
pub struct Live {
    active: Arc<ArcSwap<Constraints>>,
    _watching: Arc<Watching>,
}

impl Live {
    pub fn start(sources: Sources) -> anyhow::Result<Self> {
        let globs: Result<Vec<_>, _> = sources.ignore.iter().map(|glob| Glob::new(glob)).collect();
        let ignore = globs.and_then(GlobSet::new).context("--ignore")?;
        let policy_roots = sources.policies.len();
        let looks_up_namespaces = sources.looks_up_namespaces;
        let load = move |generation| load(generation, policy_roots, looks_up_namespaces);
        let paths = sources.policies.into_iter().chain(sources.inventory);
        let mut watcher =
            Watcher::new(paths.map(|path| Root { path, endings: ENDINGS, ignore: ignore.clone() }).collect());

        let began = Instant::now();
        let generation = watcher.read()?;
        let first = load(generation)?;
        announce(first.enforced.len(), began);
        let active = Arc::new(ArcSwap::from_pointee(first));
        let swapped = active.clone();
        let watching = watcher.follow(move |generation| {
            let began = Instant::now();
            match catch_unwind(|| load(generation)).unwrap_or_else(|_| Err(anyhow!("a panic"))) {
                Ok(loaded) => {
                    let count = loaded.enforced.len();
                    swapped.store(Arc::new(loaded));
                    announce(count, began);
                }
                Err(error) => tracing::error!(
                    err = format!("{error:#}"),
                    "The new constraints did not load; the last good ones keep serving."
                ),
            }
            memory::release_freed();
        })?;
        Ok(Self { active, _watching: Arc::new(watching) })
    }

    /// A request takes this once, and so sees one version of everything.
    pub fn current(&self) -> Arc<Constraints> {
        self.active.load_full()
    }
}

fn load(generation: Generation, policy_roots: usize, looks_up_namespaces: bool) -> anyhow::Result<Constraints> {
    let mut policies = Vec::new();
    let mut inventory = Vec::new();
    for (index, files) in generation.into_iter().enumerate() {
        if index < policy_roots { &mut policies } else { &mut inventory }.extend(files?);
    }
    Constraints::load(&policies, &inventory, looks_up_namespaces)
}

fn announce(constraints: usize, began: Instant) {
    tracing::info!(constraints, took_ms = began.elapsed().as_millis() as u64, "Constraints loaded.");
}
