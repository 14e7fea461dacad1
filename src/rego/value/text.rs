//! Values written as Rego, the way OPA shows them in `print`, `sprintf` and interpolated strings.

use std::fmt::Write;

use super::Value;

pub fn to_rego(value: &Value) -> String {
    let mut text = String::new();
    write(&mut text, value);
    text
}

fn write(text: &mut String, value: &Value) {
    match value {
        Value::Null => text.push_str("null"),
        Value::Undefined => text.push_str("<undefined>"),
        Value::Bool(truth) => text.push_str(if *truth { "true" } else { "false" }),
        Value::Number(number) => text.push_str(&number.format_decimal()),
        Value::String(string) => _ = write!(text, "{}", serde_json::Value::from(&**string)),
        Value::Array(items) => list(text, ['[', ']'], items.iter(), write),
        Value::Set(items) if items.is_empty() => text.push_str("set()"),
        Value::Set(items) => list(text, ['{', '}'], items.iter(), write),
        Value::Object(members) => list(text, ['{', '}'], members.iter(), |text, (key, value)| {
            write(text, key);
            text.push_str(": ");
            write(text, value);
        }),
    }
}

fn list<T>(text: &mut String, [open, close]: [char; 2], items: impl Iterator<Item = T>, each: impl Fn(&mut String, T)) {
    text.push(open);
    for (position, item) in items.enumerate() {
        if position > 0 {
            text.push_str(", ");
        }
        each(text, item);
    }
    text.push(close);
}
