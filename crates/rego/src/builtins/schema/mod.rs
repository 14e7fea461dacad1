//! `json.match_schema` and `json.verify_schema`: drafts 4, 6 and 7, with OPA's patterns, formats and messages, which
//! policies pass on to their callers. A general validator gives other messages, and so other answers.

mod compile;
mod formats;
mod references;
mod rules;
mod standalone;
mod store;
mod validate;

use std::sync::OnceLock;

pub use standalone::{JsonSchema, SchemaError, SchemaViolation};

use self::store::SharedSchema;
use super::args::{Args, undefined};
use super::json::{as_json, unmarshal};
use super::{BoundBuiltin, BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;

pub(super) const TABLE: BuiltinTable = &[("json.match_schema", matches), ("json.verify_schema", verify)];

fn document(context: &Context, value: &Value) -> BuiltinResult {
    match value {
        Value::String(text) => unmarshal(context, text).map_err(|failure| match failure {
            BuiltinError::Undefined(_) => undefined("invalid JSON string"),
            stop => stop,
        }),
        Value::Object(_) | Value::Array(_) => as_json(context, value),
        _ => Err(undefined("wrong type, expected string or object")),
    }
}

fn compiled(context: &Context, source: &Value) -> Result<SharedSchema, BuiltinError> {
    store::cached(context, source, || compile::compile(context, &document(context, source)?))
}

fn verify(context: &Context, args: &[Value]) -> BuiltinResult {
    match compiled(context, args.value(0)) {
        Ok(_) => Ok(vec![true.into(), Value::Null].into()),
        Err(BuiltinError::Undefined(why)) => Ok(vec![false.into(), Value::from(format!("jsonschema: {why}"))].into()),
        Err(stop) => Err(stop),
    }
}

fn matches(context: &Context, args: &[Value]) -> BuiltinResult {
    let value = document(context, args.value(0))?;
    verdict(context, &compiled(context, args.value(1))?, &value)
}

/// For a call whose schema is a constant.
pub(super) fn bind_matches() -> BoundBuiltin {
    let kept = OnceLock::new();
    Box::new(move |context, args| {
        let value = document(context, args.value(0))?;
        if let Some(schema) = kept.get() {
            return verdict(context, schema, &value);
        }
        // Compiling can be suspended, so it is not done under the cell's lock.
        let schema = compiled(context, args.value(1))?;
        if store::has_room() {
            _ = kept.set(schema.clone());
        }
        verdict(context, &schema, &value)
    })
}

fn verdict(context: &Context, schema: &SharedSchema, value: &Value) -> BuiltinResult {
    let errors = validate::errors(context, &schema.schemas, value)?;
    Ok(vec![errors.is_empty().into(), Value::from(errors)].into())
}
