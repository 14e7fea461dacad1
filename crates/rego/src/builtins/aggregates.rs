//! One value from a collection.

use num_bigint::BigInt;

use super::args::{Args, integer, undefined};
use super::numbers::{out_of_range, wide, within_limit};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::bytes::count_runes;
use crate::value::wide::{Small, Wide};
use crate::value::{Value, compare, from_i64, has_few_enough_bits, in_order, to_integer};

pub(super) const TABLE: BuiltinTable = &[
    ("all", |_, args| Ok(args.items(0)?.all(|item| matches!(item, Value::Bool(true))).into())),
    ("any", |_, args| Ok(args.items(0)?.any(|item| matches!(item, Value::Bool(true))).into())),
    ("count", count),
    ("max", |_, args| found(args.items(0)?.max_by(|left, right| compare(left, right)))),
    ("min", min),
    ("product", product),
    ("sort", sort),
    ("sum", sum),
];

fn count(_: &Context, args: &[Value]) -> BuiltinResult {
    Ok(Value::from(match args.value(0) {
        Value::Array(items) => items.len(),
        Value::Set(items) => items.len(),
        Value::Object(members) => members.len(),
        _ => count_runes(args.string(0)?),
    }))
}

fn found(item: Option<&Value>) -> BuiltinResult {
    item.cloned().ok_or_else(|| undefined("the collection is empty"))
}

fn min(_: &Context, args: &[Value]) -> BuiltinResult {
    found(args.items(0)?.reduce(|least, item| if compare(least, item).is_ge() { item } else { least }))
}

fn sort(_: &Context, args: &[Value]) -> BuiltinResult {
    let mut items: Vec<Value> = args.items(0)?.cloned().collect();
    items.sort_by(compare);
    Ok(items.into())
}

fn sum(context: &Context, args: &[Value]) -> BuiltinResult {
    if let Some(total) = args.items(0)?.try_fold(0i128, |total, item| Some(total + i128::from(integer(item)?))) {
        return Ok(i64::try_from(total).map_or_else(|_| total.into(), from_i64));
    }
    if let Some(total) = small_sum(args.value(0)) {
        return Ok(total);
    }
    match integers(context, args)? {
        Some(integers) => within_limit(integers.into_iter().sum()),
        None => fold(context, args, Wide::whole(0), Wide::plus),
    }
}

/// For an array with a fraction in it. [`Small`] takes no whole number past 64 bits, which would be summed exactly.
fn small_sum(items: &Value) -> Option<Value> {
    let Value::Array(items) = items else { return None };
    items.iter().try_fold(Small::default(), |total, item| total.plus(Small::of(item)?))?.to_value()
}

fn product(context: &Context, args: &[Value]) -> BuiltinResult {
    let Some(integers) = integers(context, args)? else {
        // Unlike `*` and `sum`, OPA's product of fractions has only a double's bits.
        return fold(context, args, Wide::whole(1).narrowed(), Wide::times);
    };
    let mut total = BigInt::from(u8::from(!integers.contains(&BigInt::ZERO)));
    for factor in integers {
        context.tick()?;
        total *= factor;
        if !has_few_enough_bits(total.bits()) {
            return Err(out_of_range());
        }
    }
    within_limit(total)
}

/// The items, if all of them are whole numbers.
fn integers(context: &Context, args: &[Value]) -> Result<Option<Vec<BigInt>>, BuiltinError> {
    args.items(0)?.map(|item| context.tick().map(|()| to_integer(item))).collect()
}

/// Each step rounds, so the order of the items shows in the result.
fn fold(context: &Context, args: &[Value], start: Wide, step: fn(&Wide, &Wide) -> Wide) -> BuiltinResult {
    let items: Vec<&Value> = match args.value(0) {
        Value::Set(items) => in_order(items).collect(),
        _ => args.items(0)?.collect(),
    };
    let mut total = start;
    for item in items {
        context.tick()?;
        total = step(&total, &wide(item)?);
    }
    total.to_value().ok_or_else(out_of_range)
}
