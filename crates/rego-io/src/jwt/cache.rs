//! Parsed keys and good signatures, shared by all evaluations. Neither depends on the time or the policy.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use foldhash::quality::RandomState;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use regogate_rego::builtins::{CacheStats, HitCounter};
use regogate_rego::value::Value;
use regogate_rego::value::bytes::to_bytes;

use crate::jws::{Algorithm, Error, KeySet};

const KEY_BYTES: u64 = 2 << 20;
const TOKEN_BYTES: u64 = 4 << 20;
/// What the cache itself spends on an entry.
const OVERHEAD: usize = 256;

// Few expected items mean few shards, so that a large key set still fits in one.
static KEYS: LazyLock<Cache<KeySource, Arc<Keys>, ByBytes>> =
    LazyLock::new(|| Cache::with_weighter(64, KEY_BYTES, ByBytes));
static TOKENS: LazyLock<Cache<SignatureCheck, Arc<Verified>, ByBytes>> =
    LazyLock::new(|| Cache::with_weighter(2048, TOKEN_BYTES, ByBytes));
static FINGERPRINTS: LazyLock<RandomState> = LazyLock::new(RandomState::default);
static KEY_LOOKUPS: HitCounter = HitCounter::new();
static TOKEN_LOOKUPS: HitCounter = HitCounter::new();

pub fn stats() -> [CacheStats; 2] {
    [
        KEY_LOOKUPS.stats("jwt_keys", LazyLock::get(&KEYS).map(Cache::len)),
        TOKEN_LOOKUPS.stats("jwt_tokens", LazyLock::get(&TOKENS).map(Cache::len)),
    ]
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum KeySource {
    Cert(Arc<str>),
    Secret(Arc<str>),
}

pub struct Keys {
    /// Never given twice, so it stands for exactly this source.
    serial: u64,
    pub set: KeySet,
}

pub fn keys(source: KeySource) -> Result<Arc<Keys>, Error> {
    static SERIALS: AtomicU64 = AtomicU64::new(0);
    if let Some(keys) = KEY_LOOKUPS.count(KEYS.get(&source)) {
        return Ok(keys);
    }
    let set = match &source {
        KeySource::Cert(text) => KeySet::parse(&to_bytes(text))?,
        KeySource::Secret(text) => KeySet::secret(&to_bytes(text)),
    };
    let keys = Arc::new(Keys { serial: SERIALS.fetch_add(1, Ordering::Relaxed), set });
    KEYS.insert(source, keys.clone());
    Ok(keys)
}

/// A token whose signature is good. The claims that every call checks are at hand.
pub struct Verified {
    /// What the builtin gives if the claims hold.
    pub answer: Value,
    pub algorithm: Option<Algorithm>,
    /// `iss`, `aud`, `exp` and `nbf`.
    pub claims: [Option<Value>; 4],
    pub bytes: usize,
}

/// Everything that a signature's verdict depends on.
#[derive(Clone, PartialEq, Eq)]
pub struct SignatureCheck {
    /// Compared first, so that the time a lookup takes says nothing of how alike two tokens are.
    fingerprint: u64,
    keys: u64,
    /// The algorithm, unless the token's header chooses it.
    algorithm: Option<Algorithm>,
    token: Arc<str>,
}

impl std::hash::Hash for SignatureCheck {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.fingerprint);
    }
}

impl SignatureCheck {
    pub fn new(keys: &Keys, algorithm: Option<Algorithm>, token: &Arc<str>) -> Self {
        let fingerprint = FINGERPRINTS.hash_one((keys.serial, algorithm, token));
        Self { fingerprint, keys: keys.serial, algorithm, token: token.clone() }
    }

    pub fn passed_before(&self) -> Option<Arc<Verified>> {
        TOKEN_LOOKUPS.count(TOKENS.get(self))
    }

    /// Only for a token that was accepted, so that bad ones cannot push out good ones.
    pub fn remember(self, verified: Arc<Verified>) {
        TOKENS.insert(self, verified);
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<KeySource, Arc<Keys>> for ByBytes {
    fn weight(&self, (KeySource::Cert(text) | KeySource::Secret(text)): &KeySource, _: &Arc<Keys>) -> u64 {
        (2 * text.len() + OVERHEAD) as u64
    }
}

impl Weighter<SignatureCheck, Arc<Verified>> for ByBytes {
    fn weight(&self, check: &SignatureCheck, verified: &Arc<Verified>) -> u64 {
        (check.token.len() + verified.bytes + OVERHEAD) as u64
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::{is_valid, sign_with_secret};
    use super::*;

    #[test]
    fn the_cache_stays_bounded_and_holds_only_accepted_tokens() {
        let is_kept = |token: &str| {
            let keys = keys(KeySource::Secret("bounded".into())).unwrap();
            SignatureCheck::new(&keys, None, &token.into()).passed_before().is_some()
        };
        let filler = "x".repeat(16 << 10);
        let mut last = String::new();
        for number in 0..400 {
            last = sign_with_secret(json!({"n": number, "filler": filler}), "bounded");
            assert!(is_valid(&last, json!({"secret": "bounded"}), 0));
        }
        assert!(is_kept(&last));
        assert!(TOKENS.weight() <= TOKEN_BYTES && TOKENS.len() < 200, "{} tokens", TOKENS.len());
        for bad in [sign_with_secret(json!({}), "another"), sign_with_secret(json!({"exp": 1}), "bounded")] {
            assert!(!is_valid(&bad, json!({"secret": "bounded"}), 5));
            assert!(!is_kept(&bad));
        }
    }
}
