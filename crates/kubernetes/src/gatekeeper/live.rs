//! The active Constraints, replaced whenever their files change and the new ones load.

use std::panic::catch_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use globset::{Glob, GlobSet};
use regogate_runtime::watch::{Generation, WatchRoot, Watched};

use super::constraints::ConstraintSet;

const ENDINGS: &[&str] = &[".yaml", ".yml", ".json"];

/// Files, or folders of them.
#[derive(Debug, Clone, Default)]
pub struct ConstraintSources {
    /// ConstraintTemplates and Constraints.
    pub policies: Vec<PathBuf>,
    /// Kubernetes objects for `data.inventory`.
    pub inventory: Vec<PathBuf>,
    /// Globs of base names to leave out of folders.
    pub ignore: Vec<String>,
    /// Whether each review is given its Namespace, when [`ConstraintSet::needs_namespace`] says so.
    pub looks_up_namespaces: bool,
}

/// Cheap to clone. The files are followed until the last clone is dropped.
#[derive(Clone)]
pub struct LiveConstraints(Watched<ConstraintSet>);

impl LiveConstraints {
    pub fn start(sources: ConstraintSources) -> anyhow::Result<Self> {
        let globs: Result<Vec<_>, _> = sources.ignore.iter().map(|glob| Glob::new(glob)).collect();
        let ignore = globs.and_then(GlobSet::new).context("--ignore")?;
        let policy_roots = sources.policies.len();
        let looks_up_namespaces = sources.looks_up_namespaces;
        let paths = sources.policies.into_iter().chain(sources.inventory);
        let roots = paths.map(|path| WatchRoot { path, endings: ENDINGS, ignore: ignore.clone() }).collect();
        let load = move |generation| {
            catch_unwind(|| load(generation, policy_roots, looks_up_namespaces))
                .unwrap_or_else(|_| Err(anyhow!("a panic")))
        };
        let on_error = |error| {
            tracing::error!(
                err = format!("{error:#}"),
                "The new constraints did not load; the last good ones keep serving."
            );
        };

        let began = Instant::now();
        let watched = Watched::start(roots, load, announce, || None, on_error)?;
        announce(&watched.get(), began.elapsed());
        Ok(Self(watched))
    }

    /// A request takes this once, and so sees one version of everything.
    pub fn current(&self) -> Arc<ConstraintSet> {
        Arc::clone(&self.0.get())
    }
}

fn load(generation: Generation, policy_roots: usize, looks_up_namespaces: bool) -> anyhow::Result<ConstraintSet> {
    let mut policies = Vec::new();
    let mut inventory = Vec::new();
    for (index, files) in generation.into_iter().enumerate() {
        let list = if index < policy_roots { &mut policies } else { &mut inventory };
        list.extend(files?);
    }
    ConstraintSet::load(&policies, &inventory, looks_up_namespaces)
}

fn announce(loaded: &ConstraintSet, took: Duration) {
    tracing::info!(constraints = loaded.enforced.len(), took_ms = took.as_millis() as u64, "Constraints loaded.");
}
