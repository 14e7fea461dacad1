//! Responses kept between evaluations, and one fetch for all who miss the same one at once.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::{HeaderMap, StatusCode};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use regogate_rego::builtins::{CacheStats, HitCounter};
use regogate_rego::value::{Value, as_str, object, without};
use tokio::sync::Semaphore;

use super::error::SendError;
use super::exchange;
use super::request::{Caching, Request};
use super::response::Response;
use crate::client::ClientPool;
use crate::{memory, scheduler};

const DEFAULT_MAX_BYTES: u64 = 32 << 20;
/// A larger body is decoded off the serving thread.
const SMALL_BODY_BYTES: usize = 8 << 10;
/// What the cache spends on an entry, and on each value in its key.
const ENTRY_BYTES: usize = 512;
const VALUE_BYTES: usize = 64;

/// Bounds the threads that decode large bodies.
static DECODERS: Semaphore = Semaphore::const_new(2);

/// A request, less the headers that it says make no difference.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Key(pub Value);

impl Key {
    pub fn new(request: &Value) -> Result<Self, SendError> {
        let mut parameters = request.as_object().into_iter().flat_map(|parameters| parameters.iter());
        let Some((_, ignored)) = parameters.find(|(name, _)| as_str(name) == Some("cache_ignored_headers")) else {
            return Ok(Self(request.clone()));
        };
        let ignored: Option<Vec<&str>> = match ignored {
            Value::Array(names) => names.iter().map(as_str).collect(),
            Value::Set(names) => names.iter().map(as_str).collect(),
            _ if matches!(ignored, Value::Null) || matches!(request["headers"], Value::Undefined) => Some(Vec::new()),
            _ => None,
        };
        let ignored = ignored.ok_or_else(|| SendError::internal("cache_ignored_headers must be a list of strings"))?;
        let parameters = request.as_object().into_iter().flat_map(|parameters| parameters.iter());
        Ok(Self(object(parameters.filter_map(|(name, value)| match as_str(name) {
            Some("cache_ignored_headers") => None,
            Some("headers") => Some((name.clone(), without(value, &ignored))),
            _ => Some((name.clone(), value.clone())),
        }))))
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        visit(&self.0, &mut |value| match value {
            Value::String(text) => text.hash(state),
            Value::Number(number) => number.as_i64().hash(state),
            Value::Bool(truth) => truth.hash(state),
            _ => {}
        });
    }
}

fn visit(value: &Value, see: &mut impl FnMut(&Value)) {
    see(value);
    match value {
        Value::Array(items) => items.iter().for_each(|item| visit(item, see)),
        Value::Set(items) => items.iter().for_each(|item| visit(item, see)),
        Value::Object(members) => {
            members.iter_sorted().flat_map(|(key, value)| [key, value]).for_each(|part| visit(part, see))
        }
        _ => {}
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Key, Arc<Response>> for ByBytes {
    fn weight(&self, key: &Key, response: &Arc<Response>) -> u64 {
        let mut bytes = ENTRY_BYTES + response.bytes;
        visit(&key.0, &mut |value| bytes += VALUE_BYTES + as_str(value).map_or(0, str::len));
        bytes as u64
    }
}

type Fetched = Result<Arc<Response>, SendError>;

#[derive(Clone)]
struct PendingFetch {
    /// With the headers that the key leaves out.
    request: Value,
    result: Shared<BoxFuture<'static, Fetched>>,
}

/// What `http.send` shares between evaluations: responses and connections. It holds nothing until it is used.
pub struct HttpCache {
    max_bytes: u64,
    responses: OnceLock<Cache<Key, Arc<Response>, ByBytes>>,
    clients: OnceLock<ClientPool>,
    pending: Mutex<HashMap<Key, PendingFetch>>,
    /// Of requests that ask for caching.
    pub(super) lookups: HitCounter,
}

impl Default for HttpCache {
    fn default() -> Self {
        Self::new(None)
    }
}

impl HttpCache {
    /// `max_bytes` is `caching.inter_query_builtin_cache.max_size_bytes`. Zero, OPA's "no limit", gives the default.
    /// It is held to an eighth of the process's memory limit.
    pub fn new(max_bytes: Option<u64>) -> Self {
        let max_bytes = max_bytes.filter(|bytes| *bytes > 0).unwrap_or(DEFAULT_MAX_BYTES);
        let max_bytes = memory::limit().map_or(max_bytes, |limit| max_bytes.min(limit as u64 / 8));
        Self {
            max_bytes,
            responses: OnceLock::new(),
            clients: OnceLock::new(),
            pending: Mutex::default(),
            lookups: HitCounter::new(),
        }
    }

    /// How the cache of responses has done.
    pub fn stats(&self) -> CacheStats {
        self.lookups.stats("http_send", self.responses.get().map(Cache::len))
    }

    fn responses(&self) -> &Cache<Key, Arc<Response>, ByBytes> {
        // So few expected items make one shard, in which one response may take nearly all the room.
        self.responses.get_or_init(|| Cache::with_weighter(32, self.max_bytes, ByBytes))
    }

    fn pending(&self) -> MutexGuard<'_, HashMap<Key, PendingFetch>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn fresh(&self, key: &Key, now_ns: i64) -> Option<Value> {
        let kept = self.responses.get()?.get(key)?;
        kept.is_fresh(now_ns).then(|| kept.value.clone())
    }

    pub(super) async fn fetch(self: Arc<Self>, key: Key, request: Request, now_ns: i64) -> Result<Value, SendError> {
        if request.caching == Caching::Off {
            return Ok(hand_over(&*self.download(&request, None, now_ns).await?, now_ns));
        }
        self.lookups.record(false);
        let request = Arc::new(request);
        let (fetch, unstarted) = {
            let mut pending = self.pending();
            // A fetch may have ended since the caller looked.
            if let Some(response) = self.fresh(&key, now_ns) {
                return Ok(response);
            }
            match pending.get(&key) {
                Some(fetch) => (fetch.clone(), None),
                None => {
                    let (fetch, work) = self.prepare_fetch(key.clone(), request.clone(), now_ns);
                    pending.insert(key.clone(), fetch.clone());
                    (fetch, Some(work))
                }
            }
        };
        // A task of its own, so that it fills the cache even if every caller's deadline passes first.
        if let Some(work) = unstarted {
            tokio::spawn(work);
        }
        let fetched = fetch.result.await;
        // An answer that is not kept, such as a 401, may be meant for the other caller's ignored headers.
        let is_for_all = fetched.as_ref().map_or(true, |response| response.is_fresh(now_ns));
        let fetched = if is_for_all || fetch.request == request.given {
            fetched
        } else {
            self.refresh(&key, &request, now_ns).await
        };
        Ok(hand_over(&*fetched?, now_ns))
    }

    fn prepare_fetch(
        self: &Arc<Self>,
        key: Key,
        request: Arc<Request>,
        now_ns: i64,
    ) -> (PendingFetch, BoxFuture<'static, ()>) {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let result =
            receiver.map(|fetched| fetched.unwrap_or_else(|_| Err(SendError::internal("the request was cancelled"))));
        let fetch = PendingFetch { request: request.given.clone(), result: result.boxed().shared() };
        let guard = PendingGuard { cache: self.clone(), key };
        let work = async move {
            let fetched = guard.cache.refresh(&guard.key, &request, now_ns).await;
            drop(guard);
            _ = sender.send(fetched);
        };
        (fetch, work.boxed())
    }

    async fn refresh(&self, key: &Key, request: &Request, now_ns: i64) -> Fetched {
        let stale = self.responses().peek(key).filter(|stale| !stale.conditions.is_empty());
        let response = self.download(request, stale, now_ns).await?;
        match response.expires_ns {
            Some(expires_ns) if expires_ns > now_ns || !response.conditions.is_empty() => {
                self.responses().insert(key.clone(), response.clone());
            }
            _ => _ = self.responses().remove(key),
        }
        Ok(response)
    }

    async fn download(&self, request: &Request, stale: Option<Arc<Response>>, now_ns: i64) -> Fetched {
        let conditions = stale.as_ref().map_or_else(HeaderMap::new, |stale| stale.conditions.clone());
        let received = exchange::send(self.clients.get_or_init(ClientPool::default), request, conditions).await?;
        let decoding = request.decoding;
        let caching = request.caching;
        if let Some(stale) = stale.filter(|_| received.status == StatusCode::NOT_MODIFIED) {
            return Ok(stale.renewed(&received.headers, caching, now_ns).into());
        }
        let is_small = received.body.len() <= SMALL_BODY_BYTES && !received.is_zipped;
        let decode = move || Response::new(received, decoding, caching, now_ns).map(Arc::new);
        if is_small {
            return decode();
        }
        let permit = DECODERS.acquire().await;
        let decoding = tokio::task::spawn_blocking(move || {
            // The thread holds the permit, since it runs on if the caller gives up.
            let _permit = permit;
            decode()
        });
        decoding.await.map_err(|error| SendError::internal(error.to_string()))?
    }
}

/// A response that the cache does not serve to others counts as the evaluation's own memory.
fn hand_over(response: &Response, now_ns: i64) -> Value {
    if !response.is_fresh(now_ns) {
        scheduler::hold_fetched(response.bytes);
    }
    response.value.clone()
}

/// Takes a fetch off the list when it ends, however it ends.
struct PendingGuard {
    cache: Arc<HttpCache>,
    key: Key,
}

impl Drop for PendingGuard {
    fn drop(&mut self) {
        self.cache.pending().remove(&self.key);
    }
}
