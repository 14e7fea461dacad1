//! Compiled patterns, kept in a cache that is bounded by their size.

use std::sync::{Arc, LazyLock};

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::builtins::BuiltinError;
use crate::builtins::args::{undefined, unsupported};
use crate::builtins::cache_stats::{CacheStats, HitCounter};

/// Bytes that the patterns of one cache may take.
const CACHE_BYTES: u64 = 32 << 20;
/// Bytes that one pattern's automaton may take.
const MAX_AUTOMATON: usize = 8 << 20;
/// What a thread's scratch space for a pattern usually comes to.
const SCRATCH_BYTES: usize = 8 << 10;
/// The most that a thread keeps of the states that it met while matching one pattern.
const MAX_STATES_BYTES: usize = 256 << 10;
pub const MAX_PATTERN_BYTES: usize = 256 << 10;
pub const MAX_NESTING: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatternError {
    /// OPA refuses it too.
    Invalid,
    TooLarge,
}

impl From<PatternError> for BuiltinError {
    fn from(error: PatternError) -> Self {
        match error {
            PatternError::Invalid => undefined("invalid pattern"),
            PatternError::TooLarge => unsupported(format!(
                "a pattern is longer than {MAX_PATTERN_BYTES} bytes, nests more than {MAX_NESTING} groups deep or \
                 compiles to more than {MAX_AUTOMATON} bytes"
            )),
        }
    }
}

/// A pattern in the regex crate's syntax.
#[derive(Default)]
pub struct Translation {
    pub source: String,
    /// The name of each group after the whole match, or an empty one. Go allows a name to repeat.
    pub groups: Vec<String>,
}

pub struct Pattern {
    pub regex: Regex,
    pub groups: Vec<String>,
}

type Compiled = Result<Arc<Pattern>, PatternError>;

#[derive(Clone)]
struct ByMemory;

impl Weighter<Box<str>, Compiled> for ByMemory {
    fn weight(&self, key: &Box<str>, entry: &Compiled) -> u64 {
        (key.len() + entry.as_ref().map_or(64, |pattern| pattern.regex.memory_usage() + SCRATCH_BYTES)) as u64
    }
}

pub struct Patterns {
    cache: LazyLock<Option<Cache<Box<str>, Compiled, ByMemory>>>,
    lookups: HitCounter,
}

impl Patterns {
    pub const fn new() -> Self {
        let cache: LazyLock<_> = LazyLock::new(|| {
            // One shard, so that the largest pattern fits. Readers share its lock.
            let options =
                OptionsBuilder::new().shards(1).estimated_items_capacity(1024).weight_capacity(CACHE_BYTES).build();
            Some(Cache::with_options(options.ok()?, ByMemory, Default::default(), DefaultLifecycle::default()))
        });
        Self { cache, lookups: HitCounter::new() }
    }

    pub fn stats(&self, name: &'static str) -> CacheStats {
        self.lookups.stats(name, LazyLock::get(&self.cache).and_then(Option::as_ref).map(Cache::len))
    }

    pub fn get(&self, key: &str, translate: impl FnOnce() -> Result<Translation, PatternError>) -> Compiled {
        if key.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLarge);
        }
        self.lookups.count(self.cache.as_ref().and_then(|cache| cache.get(key))).unwrap_or_else(|| {
            let entry = translate().and_then(compile);
            if let Some(cache) = &*self.cache {
                cache.insert(key.into(), entry.clone());
            }
            entry
        })
    }
}

fn compile(Translation { source, groups }: Translation) -> Compiled {
    let limits = Regex::config().nfa_size_limit(Some(MAX_AUTOMATON)).hybrid_cache_capacity(MAX_STATES_BYTES);
    let syntax = syntax::Config::new().nest_limit(8 * MAX_NESTING as u32);
    let regex = Regex::builder().configure(limits).syntax(syntax).build(&source).map_err(|_| PatternError::TooLarge)?;
    Ok(Arc::new(Pattern { regex, groups }))
}

/// Appends a character so that it stands for itself, in a class or outside one.
pub fn push_literal(source: &mut String, letter: char) {
    if regex_syntax::is_meta_character(letter) {
        source.push('\\');
    }
    source.push(letter);
}
