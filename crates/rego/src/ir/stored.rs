//! OPA reads base data by a path of strings. So in a reference that starts with `data`, the number 2 finds
//! the member "2" and the string "0" finds an array's first item. Through a variable they find nothing.

use crate::value::{Value, number_text};

/// Whether the key finds the same in base data as anywhere else.
pub fn is_plain(key: &Value) -> bool {
    matches!(key, Value::String(text) if text.parse::<i64>().is_err())
}

pub fn stored_at<'a>(data: &'a Value, path: &[Value]) -> &'a Value {
    path.iter().fold(data, |value, key| match (value, key) {
        (Value::Object(_), Value::Number(_)) => &value[&Value::from(number_text(key))],
        (Value::Array(_), Value::String(text)) => {
            text.parse::<i64>().map_or(&Value::Undefined, |at| &value[&Value::from(at)])
        }
        _ => &value[key],
    })
}
