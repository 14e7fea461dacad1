//! Rego values: regorus's type, with OPA's rules for reading, writing and ordering them.

pub mod bytes;
mod data;
pub(crate) mod decimal;
pub(crate) mod decode;
pub mod json;
mod number;
mod order;
mod text;
pub(crate) mod unicode;
pub(crate) mod wide;
pub mod yaml;

pub use data::{Data, PackError, Room};
pub(crate) use decimal::MAX_DIGITS;
pub(crate) use number::{
    from_decimal, from_integer, has_few_enough_bits, is_float, is_packed, number_text, shortest_float, to_decimal,
    to_integer,
};
pub use number::{from_i64, parse_number, to_f64};
pub use order::in_order;
pub(crate) use order::{compare, members_in_order, ordered_runs};
pub use regorus::Value;
pub use regorus::value::{Array, Object, Set};
pub use text::to_rego;
pub(crate) use text::{Quoting, quote};

/// An object from its members. Of two equal keys the later wins.
pub fn object<K: Into<Value>>(members: impl IntoIterator<Item = (K, Value)>) -> Value {
    members.into_iter().map(|(key, value)| (key.into(), value)).collect::<Object>().into_value()
}

/// `Object::into_value` copies the members into a compact form, which does not pay for one request.
pub fn loose(members: Object) -> Value {
    Value::Object(members.into())
}

/// A set of these items.
pub fn set(items: impl IntoIterator<Item = Value>) -> Value {
    items.into_iter().collect::<Set>().into_value()
}

/// `None` for regorus's marker of an undefined value.
pub fn defined(value: Value) -> Option<Value> {
    (!matches!(value, Value::Undefined)).then_some(value)
}

pub(crate) fn is_collection(value: &Value) -> bool {
    matches!(value, Value::Array(_) | Value::Set(_) | Value::Object(_))
}

/// How many items a collection has. Any other value has none.
pub(crate) fn len(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.len(),
        Value::Set(items) => items.len(),
        Value::Object(members) => members.len(),
        _ => 0,
    }
}

/// The text of a string. `None` for any other value.
pub fn as_str(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text),
        _ => None,
    }
}

/// The name that OPA's `type_name` gives.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Set(_) => "set",
        Value::Object(_) => "object",
        Value::Undefined => "undefined",
    }
}

/// The value at `path`, or `Value::Undefined`.
pub fn at<'a>(value: &'a Value, path: &[Value]) -> &'a Value {
    path.iter().fold(value, |value, key| match value {
        Value::Object(members) => member(members, key).unwrap_or(&Value::Undefined),
        _ => &value[key],
    })
}

/// The value under `key`.
#[inline]
pub(crate) fn member<'a>(members: &'a Object, key: &Value) -> Option<&'a Value> {
    /// Going through so few names is quicker than regorus's search, which compares them as any values.
    const FEW_MEMBERS: usize = 16;
    match key {
        Value::String(name) if members.len() <= FEW_MEMBERS => named(members, name),
        _ => members.get(key),
    }
}

/// Goes through the members, so it is for small objects.
#[inline]
pub(crate) fn named<'a>(members: &'a Object, name: &str) -> Option<&'a Value> {
    members.iter().find(|(own, _)| as_str(own) == Some(name)).map(|(_, member)| member)
}

/// A collection's keys and values, in the order that Rego goes through them. Anything else has none.
pub fn items(value: &Value) -> Box<dyn Iterator<Item = (Value, &Value)> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter().enumerate().map(|(position, item)| (position.into(), item))),
        Value::Set(items) => Box::new(in_order(items).map(|item| (item.clone(), item))),
        Value::Object(members) => Box::new(members_in_order(members).map(|(key, value)| (key.clone(), value))),
        _ => Box::new(std::iter::empty()),
    }
}

/// An object without the members of these names. Any other value is given as it is.
pub fn without(value: &Value, names: &[&str]) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let kept = members.iter().filter(|(name, _)| as_str(name).is_none_or(|name| !names.contains(&name)));
    object(kept.map(|(name, value)| (name.clone(), value.clone())))
}
