//! `array.*`.

use std::slice;

use super::args::Args;
use super::size::reserve_values;
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::Value;

pub(super) const TABLE: BuiltinTable = &[
    ("array.concat", |context, args| chain(context, [args.array(0)?, args.array(1)?].into_iter())),
    ("array.flatten", flatten),
    ("array.reverse", |_, args| Ok(args.array(0)?.iter().rev().cloned().collect::<Vec<_>>().into())),
    ("array.slice", part),
];

fn chain<'a>(context: &Context, parts: impl Iterator<Item = &'a [Value]> + Clone) -> BuiltinResult {
    let length = parts.clone().map(<[Value]>::len).sum();
    reserve_values(context, length)?;
    let mut items = Vec::with_capacity(length);
    parts.for_each(|part| items.extend_from_slice(part));
    Ok(items.into())
}

/// One level only.
fn flatten(context: &Context, args: &[Value]) -> BuiltinResult {
    let parts = args.array(0)?.iter().map(|item| match item {
        Value::Array(items) => items.as_slice(),
        single => slice::from_ref(single),
    });
    chain(context, parts)
}

fn part(_: &Context, args: &[Value]) -> BuiltinResult {
    let items = args.array(0)?;
    let bound = |position| args.integer(position).map(|bound| usize::try_from(bound).unwrap_or(0).min(items.len()));
    let start = bound(1)?;
    // OPA does not look at the end of a slice that starts past the last item.
    let end = if args.integer(1)? >= items.len() as i64 { start } else { bound(2)? };
    if start == 0 && end == items.len() {
        return Ok(args.value(0).clone());
    }
    Ok(items.get(start..end).unwrap_or_default().to_vec().into())
}
