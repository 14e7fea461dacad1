//! Which entries of a map a policy reads.

use foldhash::HashMap;
use regogate_rego::value::as_str;
use regogate_rego::value::bytes::to_bytes;
use regogate_rego::{Reads, Value};

use super::schema::FieldKind;
use super::wire::{self, MalformedError};

/// Headers that most requests have. Their keys are shared when a policy reads all headers.
const COMMON_HEADERS: &[&str] = &[
    ":authority",
    ":method",
    ":path",
    ":scheme",
    "accept",
    "accept-encoding",
    "authorization",
    "content-length",
    "content-type",
    "cookie",
    "traceparent",
    "user-agent",
    "x-envoy-attempt-count",
    "x-forwarded-client-cert",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-request-id",
];

/// The keys are made once, and shared by every request.
pub struct WantedKeys {
    shared: HashMap<Box<[u8]>, Value>,
    others_too: bool,
}

impl WantedKeys {
    pub fn new(kind: FieldKind, reads: &Reads) -> Self {
        let keys: Vec<Value> = match (kind, reads) {
            (FieldKind::Headers | FieldKind::Map(_), Reads::Fields(fields)) => {
                fields.iter().map(|(key, _)| key.clone()).collect()
            }
            (FieldKind::Headers, _) => COMMON_HEADERS.iter().map(|name| Value::from(*name)).collect(),
            _ => Vec::new(),
        };
        let shared = keys.into_iter().filter_map(|key| Some((to_bytes(as_str(&key)?).into(), key.clone()))).collect();
        Self { shared, others_too: !matches!(reads, Reads::Fields(_)) }
    }

    /// The key for the entry with this name, if the entry is read.
    #[inline]
    pub fn wanted(&self, name: &[u8]) -> Result<Option<Value>, MalformedError> {
        match self.shared.get(name) {
            Some(key) => Ok(Some(key.clone())),
            None => self.others_too.then(|| wire::text(name)).transpose(),
        }
    }
}
