//! A cache of compiled things that is read without a lock and bounded by their size.
//!
//! Entries are evicted in the order of their hashes, not of their use. A loop over more patterns than fit then still
//! finds most of them, where evicting the least recently used would find none.

use std::hash::{BuildHasher, Hash};
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use arc_swap::ArcSwapOption;
use foldhash::quality::RandomState;

/// How many neighbouring slots may hold an entry.
const WAYS: usize = 4;
/// How many slots one new entry may empty to make room for itself.
const MAX_SWEEP: usize = 1024;

/// The caches' bounds are stated for a process that may use this much, and shrink in proportion under a lower limit.
const AMPLE_MEMORY: usize = 256 << 20;

static MEMORY_LIMIT: AtomicUsize = AtomicUsize::new(AMPLE_MEMORY);

/// Shrinks the caches of patterns and schemas to their shares of the process's memory limit. Call it before any
/// policy is evaluated.
pub fn fit_caches_to(memory_limit: usize) {
    MEMORY_LIMIT.store(memory_limit, Relaxed);
}

/// What a cache's bound comes to under the process's limit.
pub fn fitted(max_bytes: usize) -> usize {
    share(max_bytes, MEMORY_LIMIT.load(Relaxed))
}

fn share(max_bytes: usize, memory_limit: usize) -> usize {
    (max_bytes as u64 * memory_limit.min(AMPLE_MEMORY) as u64 / AMPLE_MEMORY as u64) as usize
}

/// The same throughout a process, and not known outside it.
pub fn hasher() -> &'static RandomState {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    &HASHER
}

pub fn hash_of(key: impl Hash) -> u64 {
    hasher().hash_one(key)
}

/// It counts against its cache's bound for as long as anything holds it, in the cache or outside.
pub struct Entry<T> {
    value: T,
    hash: u64,
    bytes: usize,
    held: &'static AtomicUsize,
}

impl<T> Deref for Entry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Entry<T> {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes, Relaxed);
    }
}

pub struct Cache<T> {
    slots: OnceLock<Box<[ArcSwapOption<Entry<T>>]>>,
    slot_count: usize,
    max_bytes: usize,
    held: AtomicUsize,
    next_victim: AtomicUsize,
}

impl<T> Cache<T> {
    /// `slot_count` is a power of two.
    pub const fn new(slot_count: usize, max_bytes: usize) -> Self {
        let held = AtomicUsize::new(0);
        Self { slots: OnceLock::new(), slot_count, max_bytes, held, next_victim: AtomicUsize::new(0) }
    }

    pub fn get(&self, hash: u64, is_wanted: impl Fn(&T) -> bool) -> Option<Arc<Entry<T>>> {
        self.ways(self.slots.get()?, hash).iter().find_map(|slot| {
            let entry = slot.load();
            entry.as_ref().filter(|entry| entry.hash == hash && is_wanted(entry)).cloned()
        })
    }

    /// Keeps the value if there is room for it.
    pub fn insert(&'static self, hash: u64, value: T, bytes: usize) -> Arc<Entry<T>> {
        let entry = self.entry(hash, value, bytes);
        if bytes <= fitted(self.max_bytes) && self.make_room() {
            let slots = self.slots.get_or_init(|| (0..self.slot_count).map(|_| ArcSwapOption::empty()).collect());
            let ways = self.ways(slots, hash);
            let free = ways.iter().find(|slot| slot.load().is_none());
            if let Some(slot) = free.or_else(|| ways.get(fastrand::usize(..WAYS))) {
                slot.store(Some(entry.clone()));
            }
        }
        entry
    }

    /// Counts a value that its caller means to keep, which it may if [`Self::make_room`] then succeeds.
    pub fn entry(&'static self, hash: u64, value: T, bytes: usize) -> Arc<Entry<T>> {
        let bytes = bytes + size_of::<Entry<T>>();
        self.held.fetch_add(bytes, Relaxed);
        Arc::new(Entry { value, hash, bytes, held: &self.held })
    }

    /// Evicts entries until all that are held fit the bound, and says whether they do.
    pub fn make_room(&self) -> bool {
        let fits = || self.held.load(Relaxed) <= fitted(self.max_bytes);
        for _ in (0..MAX_SWEEP).take_while(|_| !fits()) {
            let victim = self.next_victim.fetch_add(1, Relaxed) % self.slot_count;
            if let Some(slot) = self.slots.get().and_then(|slots| slots.get(victim))
                && slot.load().is_some()
            {
                slot.store(None);
            }
        }
        fits()
    }

    pub fn count(&self, is_wanted: impl Fn(&T) -> bool) -> usize {
        let slots = self.slots.get().into_iter().flatten();
        slots.filter(|slot| slot.load().as_ref().is_some_and(|entry| is_wanted(entry))).count()
    }

    fn ways<'a>(&self, slots: &'a [ArcSwapOption<Entry<T>>], hash: u64) -> &'a [ArcSwapOption<Entry<T>>] {
        let first = hash as usize & (self.slot_count - WAYS);
        slots.get(first..first + WAYS).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(key: u64) -> u64 {
        foldhash::quality::FixedState::default().hash_one(key)
    }

    #[test]
    fn a_loop_over_more_than_fits_stays_within_the_bound_and_still_hits() {
        static CACHE: Cache<u64> = Cache::new(4096, 1_000_000);
        let mut hits = 0;
        for key in (0..1200).cycle().take(6000) {
            match CACHE.get(spread(key), |known| *known == key) {
                Some(_) => hits += 1,
                None => _ = CACHE.insert(spread(key), key, 1000),
            }
            assert!(CACHE.held.load(Relaxed) <= 1_000_000);
        }
        assert!(hits > 2400, "{hits}");
    }

    #[test]
    fn a_bound_shrinks_with_a_low_memory_limit_and_never_grows() {
        assert_eq!(share(32 << 20, 64 << 20), 8 << 20);
        assert_eq!(share(32 << 20, usize::MAX), 32 << 20);
    }

    #[test]
    fn what_is_held_outside_leaves_less_room_until_it_is_dropped() {
        static CACHE: Cache<u64> = Cache::new(16, 10_000);
        let outside = CACHE.entry(0, 0, 9000);
        CACHE.insert(1, 1, 2000);
        assert_eq!(CACHE.count(|_| true), 0);
        drop(outside);
        CACHE.insert(1, 1, 2000);
        assert_eq!(CACHE.count(|_| true), 1);
    }
}
