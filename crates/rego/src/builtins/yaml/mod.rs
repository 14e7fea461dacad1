//! `yaml.*`.

mod style;
mod writer;

use super::args::{Args, undefined, unsupported};
use super::json::as_json;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::bytes::strict_text;
use crate::value::{Value, yaml};

pub(super) const TABLE: BuiltinTable = &[
    ("yaml.is_valid", is_valid),
    ("yaml.marshal", |context, args| writer::write(context, &as_json(context, args.value(0))?)),
    ("yaml.unmarshal", unmarshal),
];

fn unmarshal(context: &Context, args: &[Value]) -> BuiltinResult {
    let text = strict_text(args.string(0)?).ok_or_else(|| undefined("YAML must be text"))?;
    let mut check = |bytes| context.tick().and_then(|()| context.reserve(bytes));
    yaml::parse_first_within(&text, &mut check)?.map_err(|error| {
        if error.past_limit { unsupported(format!("yaml.unmarshal: {error}")) } else { undefined(error.to_string()) }
    })
}

fn is_valid(context: &Context, args: &[Value]) -> BuiltinResult {
    match unmarshal(context, args) {
        Err(BuiltinError::Undefined(_)) => Ok(false.into()),
        read => read.map(|_| true.into()),
    }
}
