//! Asking for a value's type, and the deprecated casts.

use super::Builtin::Ours;
use super::args::{Args, undefined};
use super::{Context, Outcome, Table};
use crate::rego::value::{self, Value, type_name};

pub(super) const TABLE: Table = &[
    ("cast_array", Ours(to_array)),
    ("cast_boolean", Ours(|_, args| only("boolean", args))),
    ("cast_null", Ours(|_, args| only("null", args))),
    ("cast_object", Ours(|_, args| only("object", args))),
    ("cast_set", Ours(|_, args| Ok(value::set(args.items(0)?.cloned())))),
    ("cast_string", Ours(|_, args| only("string", args))),
    ("is_array", Ours(|_, args| Ok(matches!(args, [Value::Array(_)]).into()))),
    ("is_boolean", Ours(|_, args| Ok(matches!(args, [Value::Bool(_)]).into()))),
    ("is_null", Ours(|_, args| Ok(matches!(args, [Value::Null]).into()))),
    ("is_number", Ours(|_, args| Ok(matches!(args, [Value::Number(_)]).into()))),
    ("is_object", Ours(|_, args| Ok(matches!(args, [Value::Object(_)]).into()))),
    ("is_set", Ours(|_, args| Ok(matches!(args, [Value::Set(_)]).into()))),
    ("is_string", Ours(|_, args| Ok(matches!(args, [Value::String(_)]).into()))),
    // Nothing here explains an evaluation, so the note goes nowhere.
    ("trace", Ours(|_, args| args.string(0).map(|_| true.into()))),
    ("type_name", Ours(|_, args| Ok(type_name(args.value(0)).into()))),
];

fn only(wanted: &str, args: &[Value]) -> Outcome {
    Some(args.value(0))
        .filter(|value| type_name(value) == wanted)
        .cloned()
        .ok_or_else(|| undefined("operand has another type"))
}

fn to_array(_: &Context, args: &[Value]) -> Outcome {
    match args.value(0) {
        Value::Set(items) => Ok(value::in_order(items).cloned().collect::<Vec<_>>().into()),
        _ => only("array", args),
    }
}
