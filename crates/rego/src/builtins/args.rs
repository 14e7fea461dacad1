//! A builtin's arguments by type. The wrong type is a builtin error, which makes the call undefined.

use std::borrow::Cow;

use super::Failure;
use crate::EvalError;
use crate::value::{Object, Set, Value, as_str, is_float};

pub fn undefined(why: impl Into<Cow<'static, str>>) -> Failure {
    Failure::Undefined(why.into())
}

/// Stops the evaluation, where OPA has an answer that we cannot give.
pub fn unsupported(why: impl Into<String>) -> Failure {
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

pub fn string(value: &Value) -> Result<&str, Failure> {
    as_str(value).ok_or_else(|| undefined("operand must hold only strings"))
}

/// A number that is written as an integer and fits 64 bits.
pub fn integer(value: &Value) -> Option<i64> {
    match value {
        Value::Number(number) if !is_float(value) => number.as_i64(),
        _ => None,
    }
}

pub trait Args {
    fn value(&self, position: usize) -> &Value;

    fn string(&self, position: usize) -> Result<&str, Failure> {
        match self.value(position) {
            Value::String(text) => Ok(text),
            _ => Err(undefined("operand must be a string")),
        }
    }

    fn integer(&self, position: usize) -> Result<i64, Failure> {
        integer(self.value(position)).ok_or_else(|| undefined("operand must be an integer"))
    }

    fn items(&self, position: usize) -> Result<impl Iterator<Item = &Value>, Failure> {
        items(self.value(position)).ok_or_else(|| undefined("operand must be an array or a set"))
    }

    fn array(&self, position: usize) -> Result<&[Value], Failure> {
        match self.value(position) {
            Value::Array(items) => Ok(items.as_slice()),
            _ => Err(undefined("operand must be an array")),
        }
    }

    fn set(&self, position: usize) -> Result<&Set, Failure> {
        match self.value(position) {
            Value::Set(items) => Ok(items),
            _ => Err(undefined("operand must be a set")),
        }
    }

    fn object(&self, position: usize) -> Result<&Object, Failure> {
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
