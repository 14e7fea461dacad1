//! Counts of a cache's hits and misses.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// How one cache has done since the process started.
pub struct CacheStats {
    /// Its label in metrics.
    pub name: &'static str,
    /// How many entries it holds now.
    pub entries: u64,
    /// Lookups that found an entry.
    pub hits: u64,
    /// Lookups that found none.
    pub misses: u64,
}

/// Counts the lookups in one cache.
#[derive(Default)]
pub struct HitCounter {
    hits: AtomicU64,
    misses: AtomicU64,
}

impl HitCounter {
    /// With nothing counted yet.
    pub const fn new() -> Self {
        Self { hits: AtomicU64::new(0), misses: AtomicU64::new(0) }
    }

    /// Counts one lookup.
    pub fn record(&self, hit: bool) {
        let counter = if hit { &self.hits } else { &self.misses };
        counter.fetch_add(1, Relaxed);
    }

    /// Counts a lookup by its result, and passes that on.
    pub fn count<T>(&self, found: Option<T>) -> Option<T> {
        self.record(found.is_some());
        found
    }

    /// `entries` is `None` for a cache that has not been built yet.
    pub fn stats(&self, name: &'static str, entries: Option<usize>) -> CacheStats {
        let hits = self.hits.load(Relaxed);
        let misses = self.misses.load(Relaxed);
        CacheStats { name, entries: entries.unwrap_or(0) as u64, hits, misses }
    }
}
