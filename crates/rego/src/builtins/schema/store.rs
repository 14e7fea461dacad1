//! Compiled schemas, kept by the document that they came from.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use super::rules::{Rule, Schema};
use crate::builtins::cache::{Cache, Entry, hasher};
use crate::builtins::size::{MAX_DEPTH, too_deep};
use crate::builtins::{BuiltinError, Context};
use crate::value::{Value, is_float, to_f64};

/// About what one value of a schema takes, in its document and compiled.
const BYTES_FOR_VALUE: usize = 200;

static SCHEMAS: Cache<Compiled> = Cache::new(4 << 10, 16 << 20);

pub struct Compiled {
    source: Value,
    pub schemas: Vec<Schema>,
}

pub type SharedSchema = Arc<Entry<Compiled>>;

pub fn cached(
    context: &Context,
    source: &Value,
    compile: impl FnOnce() -> Result<Vec<Schema>, BuiltinError>,
) -> Result<SharedSchema, BuiltinError> {
    let mut state = hasher().build_hasher();
    let source_bytes = digest(context, source, 0, &mut state)?;
    let hash = state.finish();
    if let Some(known) = SCHEMAS.get(hash, |known| known.source == *source) {
        return Ok(known);
    }
    let schemas = compile()?;
    let bytes = source_bytes + schemas.iter().map(pattern_bytes).sum::<usize>();
    Ok(SCHEMAS.insert(hash, Compiled { source: source.clone(), schemas }, bytes))
}

/// Whether a call may keep the schema that it was just given.
pub fn has_room() -> bool {
    SCHEMAS.make_room()
}

/// Hashes the value, and gives about how many bytes it takes to keep.
fn digest(context: &Context, value: &Value, depth: usize, state: &mut impl Hasher) -> Result<usize, BuiltinError> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    context.tick()?;
    std::mem::discriminant(value).hash(state);
    let mut below = |value| digest(context, value, depth + 1, state);
    let inside = match value {
        Value::Array(items) => items.iter().map(below).sum::<Result<_, _>>()?,
        Value::Set(items) => items.iter().map(below).sum::<Result<_, _>>()?,
        Value::Object(members) => {
            members.iter().flat_map(|(key, value)| [key, value]).map(&mut below).sum::<Result<_, _>>()?
        }
        Value::String(text) => {
            text.hash(state);
            // Parsed, a schema that is given as text takes many times its length.
            text.len() * if depth == 0 { 32 } else { 2 }
        }
        // `1` and `1.0` are equal, but are written differently in a message.
        Value::Number(_) => {
            (to_f64(value).map(f64::to_bits), is_float(value)).hash(state);
            0
        }
        Value::Bool(truth) => {
            truth.hash(state);
            0
        }
        Value::Null | Value::Undefined => 0,
    };
    state.write_usize(inside);
    Ok(BYTES_FOR_VALUE + inside)
}

fn pattern_bytes(schema: &Schema) -> usize {
    let Schema::Rules { rules, .. } = schema else { return 0 };
    let of_rule = |rule: &Rule| match rule {
        Rule::Pattern(_, pattern) => pattern.bytes(),
        Rule::Members { patterns, .. } => patterns.iter().map(|(pattern, _)| pattern.bytes()).sum(),
        _ => 0,
    };
    rules.iter().map(of_rule).sum()
}
