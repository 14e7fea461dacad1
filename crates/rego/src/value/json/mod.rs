//! JSON to values and back.
//!
//! regorus's own serde support is not used: it rounds large integers, and it turns an object with the key
//! `$serde_json::private::Number` into a number.

mod read;
mod wanted;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub(crate) use read::OUT_OF_RANGE;
pub use read::{JsonError, MAX_DEPTH, SizeCheck, parse, parse_within, without_lone_surrogates};
use serde::ser::{Error as _, Serialize, Serializer};
pub use wanted::{Wanted, WantedMembers};

use super::bytes::to_text;
use super::{Value, in_order, is_float, members_in_order, number_text};

/// Compact JSON. Sets become arrays, and a key that is not a string becomes its own JSON text.
pub fn to_string(value: &Value) -> String {
    serde_json::to_string(&Json(value)).unwrap_or_else(|_| "null".into())
}

/// Serializes a value as OPA writes it in JSON.
pub struct Json<'a>(pub &'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null | Value::Undefined => out.serialize_unit(),
            Value::Bool(truth) => out.serialize_bool(*truth),
            Value::Number(number) => match number.as_i64().filter(|_| !is_float(self.0)) {
                Some(small) => out.serialize_i64(small),
                None => serde_json::value::RawValue::from_string(number_text(self.0))
                    .map_err(S::Error::custom)?
                    .serialize(out),
            },
            Value::String(text) => out.serialize_str(&to_text(text)),
            Value::Array(items) => out.collect_seq(items.iter().map(Json)),
            Value::Set(items) => out.collect_seq(in_order(items).map(Json)),
            Value::Object(members) if members.keys().all(|key| matches!(key, Value::String(_))) => {
                out.collect_map(members.iter().map(|(key, value)| (name(key), Json(value))))
            }
            Value::Object(members) => {
                let named = members_in_order(members).map(|(key, value)| (name(key), Json(value)));
                out.collect_map(named.collect::<BTreeMap<_, _>>())
            }
        }
    }
}

/// A key that is not a string is named by its JSON, with the escapes that Go adds for HTML.
fn name(key: &Value) -> Cow<'_, str> {
    let Value::String(text) = key else {
        let escape = |text: String, letter| text.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
        return ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(to_string(key), escape).into();
    };
    to_text(text)
}

#[cfg(test)]
mod tests {
    use super::super::object;
    use super::*;

    #[test]
    fn a_key_that_is_not_a_string_is_named_as_in_opa() {
        let key = object([(Value::from(1.5), "<b>".into()), (false.into(), 1.into())]);
        assert_eq!(name(&key), r#"{"1.5":"\u003cb\u003e","false":1}"#);
    }
}
