//! Comparing and finding values. regorus's own comparison is made for nested values, and takes over a hundred
//! instructions for two short strings.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use crate::value::{Object, Value, to_f64};

#[inline]
pub fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::String(left), Value::String(right)) => left == right,
        (Value::Number(left), Value::Number(right)) => left == right,
        (Value::String(_) | Value::Number(_), _) => false,
        _ => left == right,
    }
}

/// Takes linear time if the members come in the order of their keys.
pub fn sorted_object(members: impl IntoIterator<Item = (Value, Value)>) -> Value {
    Object::from(BTreeMap::from_iter(members)).into_value()
}

/// A value as the key of a hash table.
#[derive(Clone, Copy)]
pub struct Hashed<'a>(pub &'a Value);

impl PartialEq for Hashed<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        same(self.0, other.0)
    }
}

impl Eq for Hashed<'_> {}

impl Hash for Hashed<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.0 {
            Value::String(text) => state.write(text.as_bytes()),
            other => hash_start(other, &mut 64, state),
        }
    }
}

/// Hashes no more than `left` values, since one that shares its parts can be vast as a tree.
fn hash_start(value: &Value, left: &mut usize, state: &mut impl Hasher) {
    let most = *left;
    *left = left.saturating_sub(1);
    let below = |item| hash_start(item, left, state);
    match value {
        _ if most == 0 => {}
        Value::Array(items) => items.iter().take(most).for_each(below),
        Value::Set(items) => items.iter().take(most).for_each(below),
        Value::Object(members) => members.iter().flat_map(|(key, item)| [key, item]).take(most).for_each(below),
        Value::String(text) => text.hash(state),
        // 1 and 1.0 are one key.
        Value::Number(number) => {
            number.as_i64().map_or_else(|| to_f64(value).map_or(0, f64::to_bits), i64::cast_unsigned).hash(state);
        }
        Value::Bool(truth) => truth.hash(state),
        Value::Null | Value::Undefined => {}
    }
}
