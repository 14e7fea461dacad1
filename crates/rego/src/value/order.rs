//! OPA's total order of values.

use std::cmp::Ordering;
use std::sync::Arc;

use super::number::compare_numbers;
use super::{Object, Set, Value, is_collection, is_packed, object, set};

/// regorus's own order is the same, except that it puts sets before objects, and packed numbers after the others.
#[inline]
pub fn compare(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::String(left), Value::String(right)) if Arc::ptr_eq(left, right) => Ordering::Equal,
        (Value::String(left), Value::String(right)) => left.cmp(right),
        (Value::Number(_), Value::Number(_)) => compare_numbers(left, right),
        _ => compare_others(left, right),
    }
}

fn compare_others(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Set(_), Value::Object(_)) => Ordering::Greater,
        (Value::Object(_), Value::Set(_)) => Ordering::Less,
        (Value::Array(left), Value::Array(right)) => in_sequence(left.iter(), right.iter()),
        (Value::Set(left), Value::Set(right)) => in_sequence(in_order(left), in_order(right)),
        (Value::Object(left), Value::Object(right)) => in_sequence(
            members_in_order(left).flat_map(|(key, value)| [key, value]),
            members_in_order(right).flat_map(|(key, value)| [key, value]),
        ),
        _ => left.cmp(right),
    }
}

/// A set's items in OPA's order.
pub fn in_order(items: &Set) -> impl Iterator<Item = &Value> {
    sorted(items.iter(), items.iter().any(may_be_out_of_order), |item| *item)
}

/// An object's members in OPA's order of their keys.
pub fn members_in_order(members: &Object) -> impl Iterator<Item = (&Value, &Value)> {
    sorted(members.iter_sorted(), members.keys().any(may_be_out_of_order), |(key, _)| *key)
}

/// Parts of a collection such that regorus's loops over each in turn meet the items in OPA's order.
/// Mostly the one part is the collection itself.
pub fn ordered_runs(collection: &Value) -> Vec<Value> {
    match collection {
        Value::Set(items) if items.iter().any(may_be_out_of_order) && !items.iter().is_sorted_by(is_before) => {
            in_order(items).map(|item| set([item.clone()])).collect()
        }
        Value::Object(members)
            if members.keys().any(may_be_out_of_order) && !members.keys().is_sorted_by(is_before) =>
        {
            members_in_order(members).map(|(key, value)| object([(key.clone(), value.clone())])).collect()
        }
        _ => vec![collection.clone()],
    }
}

fn is_before(left: &&Value, right: &&Value) -> bool {
    compare(left, right).is_lt()
}

fn may_be_out_of_order(value: &Value) -> bool {
    is_collection(value) || is_packed(value)
}

/// Most scalars are in order already, and cost no allocation.
fn sorted<'a, T>(
    mut items: impl Iterator<Item = T>,
    may_differ: bool,
    key: fn(&T) -> &'a Value,
) -> impl Iterator<Item = T> {
    let mut reordered: Vec<T> = if may_differ { items.by_ref().collect() } else { Vec::new() };
    reordered.sort_by(|left, right| compare(key(left), key(right)));
    reordered.into_iter().chain(items.take(if may_differ { 0 } else { usize::MAX }))
}

fn in_sequence<'a>(mut left: impl Iterator<Item = &'a Value>, mut right: impl Iterator<Item = &'a Value>) -> Ordering {
    loop {
        match (left.next(), right.next()) {
            (Some(a), Some(b)) => match compare(a, b) {
                Ordering::Equal => {}
                order => return order,
            },
            (a, b) => return a.is_some().cmp(&b.is_some()),
        }
    }
}
