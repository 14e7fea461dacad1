//! Where compiled patterns are kept: in one cache or, for a constant, at its call. One bound covers both.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use super::compiled::Pattern;
use super::error::PatternError;
use super::syntax::Syntax;
use crate::builtins::cache::{Cache, Entry, hash_of};
use crate::builtins::cache_stats::{CacheStats, HitCounter};

static PATTERNS: Cache<Pattern> = Cache::new(32 << 10, 32 << 20);
static REGEX_LOOKUPS: HitCounter = HitCounter::new();
static GLOB_LOOKUPS: HitCounter = HitCounter::new();

pub type SharedPattern = Arc<Entry<Pattern>>;

pub fn cached(syntax: &Syntax, source: &str) -> Result<SharedPattern, PatternError> {
    let hash = hash_of((syntax, source));
    let lookups = if syntax.is_glob() { &GLOB_LOOKUPS } else { &REGEX_LOOKUPS };
    if let Some(known) = lookups.count(PATTERNS.get(hash, |known| *known.source == *source && known.syntax == *syntax))
    {
        return Ok(known);
    }
    let pattern = Pattern::compile(syntax, source)?;
    let bytes = pattern.bytes();
    Ok(PATTERNS.insert(hash, pattern, bytes))
}

pub fn stats() -> [CacheStats; 2] {
    let entries = |globs: bool| Some(PATTERNS.count(|pattern| pattern.syntax.is_glob() == globs));
    [REGEX_LOOKUPS.stats("regex", entries(false)), GLOB_LOOKUPS.stats("glob", entries(true))]
}

/// Where a call gets its compiled pattern from.
pub enum Store {
    Cache,
    /// The call always has the same pattern. That is compiled when it is first needed, so loading pays nothing.
    Constant(OnceLock<SharedPattern>),
}

impl Store {
    pub fn constant() -> Self {
        Self::Constant(OnceLock::new())
    }

    #[inline]
    pub fn get(&self, syntax: &Syntax, source: &str) -> Result<Cow<'_, SharedPattern>, PatternError> {
        let Self::Constant(kept) = self else { return cached(syntax, source).map(Cow::Owned) };
        if let Some(pattern) = kept.get() {
            return Ok(Cow::Borrowed(pattern));
        }
        let pattern = Pattern::compile(syntax, source)?;
        let bytes = pattern.bytes();
        let pattern = PATTERNS.entry(0, pattern, bytes);
        Ok(if PATTERNS.make_room() { Cow::Borrowed(kept.get_or_init(|| pattern)) } else { Cow::Owned(pattern) })
    }
}
