//! Watch and swap: a value that is built from files, and replaced whole whenever they change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use regogate_rego_io::memory;

use super::retire::retire;
use super::watcher::{Outcome, Watcher, Watching};
use super::{Generation, ReadError, WatchRoot};

/// The version of a value that readers get now. Clones share it.
pub struct Active<T>(Arc<ArcSwap<T>>);

impl<T> Clone for Active<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Active<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(ArcSwap::from_pointee(value)))
    }

    /// Takes no lock and touches no shared counter.
    pub fn get(&self) -> Guard<Arc<T>> {
        self.0.load()
    }

    /// Readers keep the old version for as long as they hold it. It is then freed on a thread that serves nothing.
    pub fn replace(&self, value: T) {
        retire(self.0.swap(Arc::new(value)));
    }
}

/// A value that follows its files until the last clone is dropped.
pub struct Watched<T> {
    active: Active<T>,
    _watching: Arc<Watching>,
}

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self { active: self.active.clone(), _watching: self._watching.clone() }
    }
}

impl<T: Send + Sync + 'static> Watched<T> {
    /// Loads the first version on this thread, and fails if that does. Each later one loads on a thread of its own.
    ///
    /// `on_reload` is told of each later version once it is active, and of how long it took to load. When one does
    /// not load, `fallback`'s value becomes active, or with `None` the last good one stays. Then `on_error` is told.
    pub fn start<E: From<ReadError>>(
        roots: Vec<WatchRoot>,
        load: impl Fn(Generation) -> Result<T, E> + Send + 'static,
        on_reload: impl Fn(&T, Duration) + Send + 'static,
        fallback: fn() -> Option<T>,
        on_error: impl Fn(E) + Send + 'static,
    ) -> Result<Self, E> {
        Self::start_with(roots, |first| {
            let active = Active::new(load(first?)?);
            let swapped = active.clone();
            let reload = move |generation| {
                let began = Instant::now();
                match load(generation) {
                    Ok(value) => {
                        swapped.replace(value);
                        on_reload(&swapped.get(), began.elapsed());
                        Outcome::Taken
                    }
                    Err(error) => {
                        if let Some(value) = fallback() {
                            swapped.replace(value);
                        }
                        on_error(error);
                        Outcome::Refused
                    }
                }
            };
            Ok((active, reload))
        })
    }

    /// For a loader that chooses when to swap, as the policy's does: it also takes bundles from services.
    /// `load_first` gives the value, and what is to be called with each later generation.
    pub(crate) fn start_with<E: From<ReadError>, F: FnMut(Generation) -> Outcome + Send + 'static>(
        roots: Vec<WatchRoot>,
        load_first: impl FnOnce(Result<Generation, ReadError>) -> Result<(Active<T>, F), E>,
    ) -> Result<Self, E> {
        let mut watcher = Watcher::new(roots);
        let (active, mut reload) = load_first(watcher.read())?;
        let watching = watcher.follow(move |generation| {
            let outcome = reload(generation);
            memory::release_freed();
            outcome
        })?;
        Ok(Self { active, _watching: Arc::new(watching) })
    }

    /// The active version. A request takes it once, and so sees one version throughout.
    pub fn get(&self) -> Guard<Arc<T>> {
        self.active.get()
    }

    pub(crate) fn active(&self) -> Active<T> {
        self.active.clone()
    }
}
