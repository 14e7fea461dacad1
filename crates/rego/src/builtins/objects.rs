//! `object.*`.

use foldhash::HashSet;

use super::args::{Args, integer, undefined};
use super::lookup::{Hashed, same, sorted_object};
use super::size::{MAX_DEPTH, reserve_values, too_deep};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Object, Value, compare, member};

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
            Value::Object(members) => member(members, step),
            Value::Array(items) => items.get(usize::try_from(integer(step)?).ok()?),
            Value::Set(items) => items.get(step),
            _ => None,
        }),
        key => member(members, key),
    };
    Ok(found.unwrap_or(args.value(2)).clone())
}

fn named_keys(args: &[Value]) -> Result<Vec<&Value>, BuiltinError> {
    match args.value(1) {
        Value::Object(members) => Ok(members.keys().collect()),
        _ => Ok(args.items(1)?.collect()),
    }
}

/// Tests each member if the keys are more than they, and can be searched.
fn members_by_search(args: &[Value], keeps_named: bool) -> Result<Option<Value>, BuiltinError> {
    let members = args.object(0)?;
    let is_named: &dyn Fn(&Value) -> bool = match args.value(1) {
        Value::Set(keys) if keys.len() > members.len() => &|key| keys.contains(key),
        Value::Object(keys) if keys.len() > members.len() => &|key| keys.contains_key(key),
        _ => return Ok(None),
    };
    Ok(Some(keeping(members, |key| is_named(key) == keeps_named)))
}

fn keeping(members: &Object, keeps: impl Fn(&Value) -> bool) -> Value {
    sorted_object(members.iter().filter(|(key, _)| keeps(key)).map(|(key, value)| (key.clone(), value.clone())))
}

fn filter(_: &Context, args: &[Value]) -> BuiltinResult {
    if let Some(kept) = members_by_search(args, true)? {
        return Ok(kept);
    }
    let members = args.object(0)?;
    let keys = named_keys(args)?;
    if keys.len() > 16 + members.len() / 16 {
        let keys: HashSet<_> = keys.into_iter().map(Hashed).collect();
        return Ok(keeping(members, |key| keys.contains(&Hashed(key))));
    }
    Ok(sorted_object(keys.into_iter().filter_map(|key| Some((key.clone(), member(members, key)?.clone())))))
}

fn remove(_: &Context, args: &[Value]) -> BuiltinResult {
    if let Some(kept) = members_by_search(args, false)? {
        return Ok(kept);
    }
    let keys: HashSet<_> = named_keys(args)?.into_iter().map(Hashed).collect();
    Ok(keeping(args.object(0)?, |key| !keys.contains(&Hashed(key))))
}

fn union(context: &Context, objects: &[Value]) -> BuiltinResult {
    let objects = (0..objects.len()).map(|position| objects.object(position));
    merge(context, &objects.collect::<Result<Vec<_>, _>>()?, 0)
}

/// Under each key the last value wins. If that is an object, the objects right before it are merged with it.
fn merge(context: &Context, objects: &[&Object], depth: usize) -> BuiltinResult {
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    reserve_values(context, 2 * objects.iter().map(|members| members.len()).sum::<usize>())?;
    let mut members: Vec<_> = objects.iter().flat_map(|members| members.iter()).collect();
    members.sort_by(|(left, _), (right, _)| compare(left, right));
    let mut merged = Vec::with_capacity(members.len());
    for rivals in members.chunk_by(|(left, _), (right, _)| same(left, right)) {
        context.tick()?;
        let value = match rivals {
            [.., (_, Value::Object(_)), (_, Value::Object(_))] => {
                let mut inner: Vec<_> = rivals.iter().rev().map_while(|(_, value)| value.as_object().ok()).collect();
                inner.reverse();
                Some(merge(context, &inner, depth + 1)?)
            }
            _ => rivals.last().map(|(_, value)| (*value).clone()),
        };
        merged.extend(rivals.first().map(|(key, _)| (*key).clone()).zip(value));
    }
    Ok(sorted_object(merged))
}

fn subset(context: &Context, args: &[Value]) -> BuiltinResult {
    match (args.value(0), args.value(1)) {
        (Value::Array(whole), Value::Set(part)) => {
            let mut missing: HashSet<_> = part.iter().take(whole.len() + 1).map(Hashed).collect();
            whole.iter().for_each(|item| _ = missing.remove(&Hashed(item)));
            Ok(missing.is_empty().into())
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
                if !part.is_empty() && run.iter().zip(part.iter()).all(|(left, right)| same(left, right)) {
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
        _ => Ok(same(whole, part)),
    }
}
