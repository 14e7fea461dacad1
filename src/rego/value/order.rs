//! OPA's total order of values.

use std::cmp::Ordering;

use super::Value;

/// regorus's own order is the same, except that it puts sets before objects.
pub fn compare(left: &Value, right: &Value) -> Ordering {
    match (left, right) {
        (Value::Set(_), Value::Object(_)) => Ordering::Greater,
        (Value::Object(_), Value::Set(_)) => Ordering::Less,
        (Value::Array(left), Value::Array(right)) => in_sequence(left.iter(), right.iter()),
        (Value::Set(left), Value::Set(right)) => in_sequence(left.iter(), right.iter()),
        (Value::Object(left), Value::Object(right)) => in_sequence(
            left.iter().flat_map(|(key, value)| [key, value]),
            right.iter().flat_map(|(key, value)| [key, value]),
        ),
        _ => left.cmp(right),
    }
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
