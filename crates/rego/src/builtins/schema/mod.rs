//! `json.match_schema` and `json.verify_schema`: drafts 4, 6 and 7, with OPA's patterns, formats and messages, which
//! policies pass on to their callers.

mod compile;
mod formats;
mod references;
mod validate;

use std::sync::Arc;

use super::args::{Args, undefined};
use super::json::{as_json, unmarshal};
use super::regex::compiled::Pattern;
use super::{Context, Failure, Outcome, Table};
use crate::value::Value;

pub(super) const TABLE: Table = &[("json.match_schema", matches), ("json.verify_schema", verify)];

/// A schema's position among those that were compiled together. The root's is 0.
type Id = usize;

enum Schema {
    Always(bool),
    Reference(Id),
    /// The rules are in the order in which OPA reports their errors. No types means any.
    Rules {
        types: Vec<&'static str>,
        rules: Vec<Rule>,
    },
}

/// A rule about one type of value holds for every other.
enum Rule {
    AnyOf(Vec<Id>),
    OneOf(Vec<Id>),
    AllOf(Vec<Id>),
    Not(Id),
    DependsOnKeys(Value, Vec<Value>),
    DependsOnSchema(Value, Id),
    If { condition: Id, then: Option<Id>, otherwise: Option<Id> },
    MultipleOf(Value),
    Bound { limit: Value, upper: bool, exclusive: bool },
    Items { first: Vec<Id>, rest: Others },
    Size { of: Counted, limit: usize, upper: bool },
    Unique,
    Contains(Id),
    Required(Vec<Value>),
    Members { named: Value, patterns: Vec<(Arc<Pattern>, Id)>, rest: Others },
    Names(Id),
    Const(Value),
    Enum(Vec<Value>),
    Format(String),
    Pattern(String, Arc<Pattern>),
    Property(Value, Id),
}

#[derive(Clone, Copy)]
enum Others {
    Allowed,
    Forbidden,
    Matching(Id),
}

#[derive(Clone, Copy, PartialEq)]
enum Counted {
    Items,
    Properties,
    Characters,
}

fn document(context: &Context, value: &Value) -> Outcome {
    match value {
        Value::String(text) => unmarshal(text).map_err(|failure| match failure {
            Failure::Undefined(_) => undefined("invalid JSON string"),
            stop => stop,
        }),
        Value::Object(_) | Value::Array(_) => as_json(context, value),
        _ => Err(undefined("wrong type, expected string or object")),
    }
}

fn verify(context: &Context, args: &[Value]) -> Outcome {
    match document(context, args.value(0)).and_then(|schema| compile::compile(context, &schema)) {
        Ok(_) => Ok(vec![true.into(), Value::Null].into()),
        Err(Failure::Undefined(why)) => Ok(vec![false.into(), Value::from(format!("jsonschema: {why}"))].into()),
        Err(stop) => Err(stop),
    }
}

fn matches(context: &Context, args: &[Value]) -> Outcome {
    let value = document(context, args.value(0))?;
    let schemas = compile::compile(context, &document(context, args.value(1))?)?;
    let errors = validate::errors(context, &schemas, &value)?;
    Ok(vec![errors.is_empty().into(), Value::from(errors)].into())
}
