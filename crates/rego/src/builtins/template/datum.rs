//! What a template computes with, and how Go prints it.

use std::borrow::Cow;

use crate::builtins::{BuiltinError, Context};
use crate::value::bytes::to_bytes;
use crate::value::{Object, Value, as_str, number_text};

/// What Go prints for a missing value.
pub const NO_VALUE: &str = "<no value>";

#[derive(Clone)]
pub enum Datum {
    /// What a key that is not there gives. Unlike `null`, it has every field, all missing too.
    Missing,
    /// One that the template wrote or counted.
    Integer(i64),
    /// A number in here is its text to Go: `0` is true, and `eq .n 1` is an error.
    Json(Value),
}

impl Datum {
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Missing | Self::Json(Value::Null))
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Integer(number) => *number != 0,
            Self::Json(Value::Bool(truth)) => *truth,
            Self::Json(Value::String(text)) => !text.is_empty(),
            Self::Json(Value::Array(items)) => !items.is_empty(),
            Self::Json(Value::Object(members)) => !members.is_empty(),
            _ => !self.is_nil(),
        }
    }

    /// Of whatever is a string to Go.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Json(number @ Value::Number(_)) => Some(number_text(number).into()),
            Self::Json(value) => as_str(value).map(Cow::Borrowed),
            _ => None,
        }
    }

    /// Appends it as `%v` does.
    pub fn print(&self, context: &Context, output: &mut String) -> Result<(), BuiltinError> {
        match self {
            Self::Missing => print_json(context, &Value::Null, output),
            Self::Integer(number) => append(context, output, &number.to_string()),
            Self::Json(value) => print_json(context, value, output),
        }
    }
}

/// Within the evaluation's limits.
pub fn append(context: &Context, output: &mut String, text: &str) -> Result<(), BuiltinError> {
    context.tick()?;
    context.reserve(text.len())?;
    output.push_str(text);
    Ok(())
}

/// By the bytes of their keys.
pub fn sorted_members(members: &Object) -> Vec<(&Value, &Value)> {
    let mut sorted: Vec<_> = members.iter().collect();
    sorted.sort_by_key(|(key, _)| as_str(key).map(to_bytes));
    sorted
}

fn print_json(context: &Context, value: &Value, output: &mut String) -> Result<(), BuiltinError> {
    match value {
        Value::String(text) => append(context, output, text),
        Value::Number(_) => append(context, output, &number_text(value)),
        Value::Bool(truth) => append(context, output, &truth.to_string()),
        Value::Array(items) => {
            output.push('[');
            for (position, item) in items.iter().enumerate() {
                output.push_str(if position == 0 { "" } else { " " });
                print_json(context, item, output)?;
            }
            append(context, output, "]")
        }
        Value::Object(members) => {
            output.push_str("map[");
            for (position, (key, member)) in sorted_members(members).into_iter().enumerate() {
                output.push_str(if position == 0 { "" } else { " " });
                print_json(context, key, output)?;
                output.push(':');
                print_json(context, member, output)?;
            }
            append(context, output, "]")
        }
        _ => append(context, output, "<nil>"),
    }
}
