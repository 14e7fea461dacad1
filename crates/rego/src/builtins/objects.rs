//! `object.*`.

use std::collections::BTreeSet;

use super::args::{Args, integer, undefined};
use super::size::{MAX_DEPTH, too_deep};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Object, Value};

pub(super) const TABLE: BuiltinTable = &[
    ("object.filter", filter),
    ("object.get", get),
    ("object.keys", |_, args| Ok(value::set(args.object(0)?.keys().cloned()))),
    ("object.remove", remove),
    ("object.subset", subset),
    ("object.union", union),
    ("object.union_n", |context, args| union(context, args.array(0)?)),
];

fn get(_: &Context, args: &[Value]) -> BuiltinResult {
    let members = args.object(0)?;
    let found = match args.value(1) {
        Value::Array(path) => path.iter().try_fold(args.value(0), |value, step| match value {
            Value::Object(members) => members.get(step),
            Value::Array(items) => items.get(usize::try_from(integer(step)?).ok()?),
            Value::Set(items) => items.get(step),
            _ => None,
        }),
        key => members.get(key),
    };
    Ok(found.unwrap_or(args.value(2)).clone())
}

fn named_keys(args: &[Value]) -> Result<Vec<&Value>, BuiltinError> {
    match args.value(1) {
        Value::Object(members) => Ok(members.keys().collect()),
        _ => Ok(args.items(1)?.collect()),
    }
}

fn filter(_: &Context, args: &[Value]) -> BuiltinResult {
    let members = args.object(0)?;
    Ok(value::object(named_keys(args)?.into_iter().filter_map(|key| Some((key.clone(), members.get(key)?.clone())))))
}

fn remove(_: &Context, args: &[Value]) -> BuiltinResult {
    let mut members = args.object(0)?.clone();
    for key in named_keys(args)? {
        members.remove(key);
    }
    Ok(members.into_value())
}

fn union(context: &Context, objects: &[Value]) -> BuiltinResult {
    let mut merged = Object::new();
    for position in 0..objects.len() {
        merge(context, &mut merged, objects.object(position)?, 0)?;
    }
    Ok(merged.into_value())
}

fn merge(context: &Context, merged: &mut Object, later: &Object, depth: usize) -> Result<(), BuiltinError> {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    for (key, value) in later.iter() {
        context.tick()?;
        match (merged.get_mut(key), value) {
            (Some(Value::Object(inner)), Value::Object(later)) => {
                merge(context, std::sync::Arc::make_mut(inner), later, depth + 1)?;
            }
            _ => _ = merged.insert(key.clone(), value.clone()),
        }
    }
    Ok(())
}

fn subset(context: &Context, args: &[Value]) -> BuiltinResult {
    match (args.value(0), args.value(1)) {
        (Value::Array(whole), Value::Set(part)) => {
            let found: BTreeSet<&Value> = whole.iter().filter(|item| part.contains(item)).collect();
            Ok((found.len() == part.len()).into())
        }
        (whole @ Value::Array(_), part @ Value::Array(_))
        | (whole @ Value::Set(_), part @ Value::Set(_))
        | (whole @ Value::Object(_), part @ Value::Object(_)) => holds(context, whole, part, 0).map(Value::from),
        _ => Err(undefined("operands must be collections of one type, or an array and a set")),
    }
}

fn holds(context: &Context, whole: &Value, part: &Value, depth: usize) -> Result<bool, BuiltinError> {
    match (whole, part) {
        _ if depth > MAX_DEPTH => Err(too_deep()),
        (Value::Set(whole), Value::Set(part)) => Ok(part.is_subset(whole)),
        (Value::Array(whole), Value::Array(part)) => {
            for run in whole.as_slice().windows(part.len().max(1)) {
                context.tick()?;
                if run == part.as_slice() {
                    return Ok(true);
                }
            }
            Ok(part.is_empty())
        }
        (Value::Object(whole), Value::Object(part)) => {
            for (key, part) in part.iter() {
                context.tick()?;
                if !whole.get(key).map_or(Ok(false), |whole| holds(context, whole, part, depth + 1))? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        _ => Ok(whole == part),
    }
}
