//! OPA's total order of values.

use std::cmp::Ordering;

use super::{Object, Set, Value, is_collection};

/// regorus's own order is the same, except that it puts sets before objects.
pub fn compare(left: &Value, right: &Value) -> Ordering {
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
    sorted(items.iter(), items.last().is_some_and(is_collection), |item| *item)
}

/// An object's members in OPA's order of their keys.
pub fn members_in_order(members: &Object) -> impl Iterator<Item = (&Value, &Value)> {
    sorted(members.iter_sorted(), members.keys().any(is_collection), |(key, _)| *key)
}

/// Scalars are in order already, and cost no allocation.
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
