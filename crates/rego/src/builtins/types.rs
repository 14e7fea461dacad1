//! Asking for a value's type, and the deprecated casts.

use super::args::{Args, undefined};
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Value, type_name};

pub(super) const TABLE: BuiltinTable = &[
    ("cast_array", to_array),
    ("cast_boolean", |_, args| only("boolean", args)),
    ("cast_null", |_, args| only("null", args)),
    ("cast_object", |_, args| only("object", args)),
    ("cast_set", |_, args| Ok(value::set(args.items(0)?.cloned()))),
    ("cast_string", |_, args| only("string", args)),
    ("is_array", |_, args| Ok(matches!(args, [Value::Array(_)]).into())),
    ("is_boolean", |_, args| Ok(matches!(args, [Value::Bool(_)]).into())),
    ("is_null", |_, args| Ok(matches!(args, [Value::Null]).into())),
    ("is_number", |_, args| Ok(matches!(args, [Value::Number(_)]).into())),
    ("is_object", |_, args| Ok(matches!(args, [Value::Object(_)]).into())),
    ("is_set", |_, args| Ok(matches!(args, [Value::Set(_)]).into())),
    ("is_string", |_, args| Ok(matches!(args, [Value::String(_)]).into())),
    // Nothing here explains an evaluation, so the note goes nowhere.
    ("trace", |_, args| args.string(0).map(|_| true.into())),
    ("type_name", |_, args| Ok(type_name(args.value(0)).into())),
];

fn only(wanted: &str, args: &[Value]) -> BuiltinResult {
    let value = args.value(0);
    if type_name(value) == wanted { Ok(value.clone()) } else { Err(undefined("operand has another type")) }
}

fn to_array(_: &Context, args: &[Value]) -> BuiltinResult {
    match args.value(0) {
        Value::Set(items) => Ok(value::in_order(items).cloned().collect::<Vec<_>>().into()),
        _ => only("array", args),
    }
}
