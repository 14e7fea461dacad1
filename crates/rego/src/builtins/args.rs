//! A builtin's arguments by type. The wrong type is a builtin error, which makes the call undefined.

use std::borrow::Cow;

use super::BuiltinError;
use crate::EvalError;
use crate::value::{Object, Set, Value, as_str};

/// A builtin error, which makes the call undefined.
pub fn undefined(why: impl Into<Cow<'static, str>>) -> BuiltinError {
    BuiltinError::Undefined(why.into())
}

/// Stops the evaluation, where OPA has an answer that we cannot give.
pub fn unsupported(why: impl Into<String>) -> BuiltinError {
    EvalError::Unsupported(why.into()).into()
}

/// The items of an array or a set. `None` for any other value.
pub fn items(value: &Value) -> Option<impl Iterator<Item = &Value>> {
    let (array, set) = match value {
        Value::Array(items) => (items.as_slice(), None),
        Value::Set(items) => (&[][..], Some(items.iter())),
        _ => return None,
    };
    Some(array.iter().chain(set.into_iter().flatten()))
}

pub fn string(value: &Value) -> Result<&str, BuiltinError> {
    as_str(value).ok_or_else(|| undefined("operand must hold only strings"))
}

/// A whole number that fits 64 bits.
pub fn integer(value: &Value) -> Option<i64> {
    match value {
        Value::Number(number) => number.as_i64(),
        _ => None,
    }
}

/// A builtin's arguments by position. One of the wrong type makes the call undefined.
pub trait Args {
    /// The argument, of any type.
    fn value(&self, position: usize) -> &Value;

    /// A string.
    fn string(&self, position: usize) -> Result<&str, BuiltinError> {
        match self.value(position) {
            Value::String(text) => Ok(text),
            _ => Err(undefined("operand must be a string")),
        }
    }

    /// A whole number that fits 64 bits.
    fn integer(&self, position: usize) -> Result<i64, BuiltinError> {
        integer(self.value(position)).ok_or_else(|| undefined("operand must be an integer"))
    }

    /// The items of an array or a set.
    fn items(&self, position: usize) -> Result<impl Iterator<Item = &Value>, BuiltinError> {
        items(self.value(position)).ok_or_else(|| undefined("operand must be an array or a set"))
    }

    /// An array.
    fn array(&self, position: usize) -> Result<&[Value], BuiltinError> {
        match self.value(position) {
            Value::Array(items) => Ok(items.as_slice()),
            _ => Err(undefined("operand must be an array")),
        }
    }

    /// A set.
    fn set(&self, position: usize) -> Result<&Set, BuiltinError> {
        match self.value(position) {
            Value::Set(items) => Ok(items),
            _ => Err(undefined("operand must be a set")),
        }
    }

    /// An object.
    fn object(&self, position: usize) -> Result<&Object, BuiltinError> {
        match self.value(position) {
            Value::Object(members) => Ok(members),
            _ => Err(undefined("operand must be an object")),
        }
    }
}

impl Args for [Value] {
    fn value(&self, position: usize) -> &Value {
        self.get(position).unwrap_or(&Value::Undefined)
    }
}
