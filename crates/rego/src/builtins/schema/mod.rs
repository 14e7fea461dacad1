//! `json.match_schema` and `json.verify_schema`: drafts 4, 6 and 7, with OPA's patterns, formats and messages, which
//! policies pass on to their callers. A general validator gives other messages, and so other answers.

mod compile;
mod formats;
mod references;
mod rules;
mod standalone;
mod validate;

pub use standalone::{JsonSchema, SchemaError, SchemaViolation};

use super::args::{Args, undefined};
use super::json::{as_json, unmarshal};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;

pub(super) const TABLE: BuiltinTable = &[("json.match_schema", matches), ("json.verify_schema", verify)];

fn document(context: &Context, value: &Value) -> BuiltinResult {
    match value {
        Value::String(text) => unmarshal(text).map_err(|failure| match failure {
            BuiltinError::Undefined(_) => undefined("invalid JSON string"),
            stop => stop,
        }),
        Value::Object(_) | Value::Array(_) => as_json(context, value),
        _ => Err(undefined("wrong type, expected string or object")),
    }
}

fn verify(context: &Context, args: &[Value]) -> BuiltinResult {
    match document(context, args.value(0)).and_then(|schema| compile::compile(context, &schema)) {
        Ok(_) => Ok(vec![true.into(), Value::Null].into()),
        Err(BuiltinError::Undefined(why)) => Ok(vec![false.into(), Value::from(format!("jsonschema: {why}"))].into()),
        Err(stop) => Err(stop),
    }
}

fn matches(context: &Context, args: &[Value]) -> BuiltinResult {
    let value = document(context, args.value(0))?;
    let schemas = compile::compile(context, &document(context, args.value(1))?)?;
    let errors = validate::errors(context, &schemas, &value)?;
    Ok(vec![errors.is_empty().into(), Value::from(errors)].into())
}
