//! One value from a collection.

use super::args::{Args, integer, undefined};
use super::numbers::out_of_range;
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::wide::Wide;
use crate::value::{Value, compare};

pub(super) const TABLE: BuiltinTable = &[
    ("all", |_, args| Ok(args.items(0)?.all(|item| matches!(item, Value::Bool(true))).into())),
    ("any", |_, args| Ok(args.items(0)?.any(|item| matches!(item, Value::Bool(true))).into())),
    ("count", count),
    ("max", |_, args| found(args.items(0)?.max_by(|left, right| compare(left, right)))),
    ("min", min),
    ("product", |context, args| fold(context, args, 1, Wide::times)),
    ("sort", sort),
    ("sum", sum),
];

fn count(_: &Context, args: &[Value]) -> BuiltinResult {
    Ok(Value::from(match args.value(0) {
        Value::Array(items) => items.len(),
        Value::Set(items) => items.len(),
        Value::Object(members) => members.len(),
        _ => args.string(0)?.chars().count(),
    }))
}

fn found(item: Option<&Value>) -> BuiltinResult {
    item.cloned().ok_or_else(|| undefined("the collection is empty"))
}

fn min(_: &Context, args: &[Value]) -> BuiltinResult {
    // OPA passes over a set's null, unless that is all it holds.
    let skips_null = matches!(args.value(0), Value::Set(items) if items.len() > 1 && items.contains(&Value::Null));
    let items = args.items(0)?.skip(usize::from(skips_null));
    found(items.reduce(|least, item| if compare(least, item).is_ge() { item } else { least }))
}

fn sort(_: &Context, args: &[Value]) -> BuiltinResult {
    let mut items: Vec<Value> = args.items(0)?.cloned().collect();
    items.sort_by(compare);
    Ok(items.into())
}

fn sum(context: &Context, args: &[Value]) -> BuiltinResult {
    // OPA's sum of integers wraps around at 64 bits, which would turn a caller's huge amounts into a small total.
    match args.items(0)?.try_fold(0i128, |total, item| Some(total + i128::from(integer(item)?))) {
        Some(total) => Ok(total.into()),
        None => fold(context, args, 0, Wide::plus),
    }
}

fn fold(context: &Context, args: &[Value], start: u8, step: fn(&Wide, &Wide) -> Wide) -> BuiltinResult {
    let mut total = Wide::whole(start);
    for item in args.items(0)? {
        context.tick()?;
        total = step(&total, &Wide::of(item).ok_or_else(|| undefined("operand must hold only numbers"))?);
    }
    total.to_value().ok_or_else(out_of_range)
}
