//! Schemas that have been read, in a cache that is bounded by their size.

use std::sync::{Arc, LazyLock, OnceLock};

use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use super::check_schema::check_schema;
use super::documents::{VALUE_BYTES_PER_JSON_BYTE, Written, to_json, to_value};
use super::schema::Schema;
use super::verdict::if_valid;
use crate::builtins::args::undefined;
use crate::builtins::cache::fitted;
use crate::builtins::{BuiltinError, BuiltinResult, Context};
use crate::value::Value;

/// Bytes that all schemas may take.
const CACHE_BYTES: usize = 64 << 20;
/// About what the built-in definitions take in each schema.
const BUILT_IN_BYTES: usize = 32 << 10;

static SCHEMAS: LazyLock<Option<Cache<Written, Arc<ReadSchema>, ByMemory>>> = LazyLock::new(|| {
    // One shard, so that the largest schema fits.
    let capacity = fitted(CACHE_BYTES) as u64;
    let options = OptionsBuilder::new().shards(1).estimated_items_capacity(16).weight_capacity(capacity).build();
    Some(Cache::with_options(options.ok()?, ByMemory, Default::default(), DefaultLifecycle::default()))
});

#[derive(Clone)]
struct ByMemory;

impl Weighter<Written, Arc<ReadSchema>> for ByMemory {
    fn weight(&self, written: &Written, read: &Arc<ReadSchema>) -> u64 {
        // The JSON, its value and the definitions, which take about twice the JSON.
        let per_json_byte = 1 + VALUE_BYTES_PER_JSON_BYTE + 2;
        (BUILT_IN_BYTES + written.text().len() + read.json.len() * per_json_byte) as u64
    }
}

/// A schema with no syntax error.
pub struct ReadSchema {
    /// `None` if it is invalid.
    valid: Option<Schema>,
    json: Vec<u8>,
    /// Built from `json` for the first policy that asks.
    ast: OnceLock<Value>,
}

impl ReadSchema {
    pub fn of(context: &Context, argument: &Value) -> Result<Arc<Self>, BuiltinError> {
        let written = Written::of(context, argument)?;
        if let Some(known) = SCHEMAS.as_ref().and_then(|cache| cache.get(&written)) {
            return Ok(known);
        }
        let document = written.read(context, |tokens| tokens.schema_document())?;
        let checked = Schema::merge(context, &document)
            .and_then(|schema| check_schema(context, &document, &schema).map(|()| schema));
        let valid = if_valid(checked)?;
        let read = Arc::new(Self { valid, json: to_json(&document)?, ast: OnceLock::new() });
        if let Some(cache) = &*SCHEMAS {
            cache.insert(written, read.clone());
        }
        Ok(read)
    }

    pub fn valid(&self) -> Result<&Schema, BuiltinError> {
        self.valid.as_ref().ok_or_else(|| undefined("invalid GraphQL schema"))
    }

    pub fn ast(&self, context: &Context) -> BuiltinResult {
        if let Some(ast) = self.ast.get() {
            return Ok(ast.clone());
        }
        let ast = to_value(context, &self.json)?;
        Ok(self.ast.get_or_init(|| ast).clone())
    }
}
