//! A builtin's arguments by type. The wrong type is a builtin error, which makes the call undefined.

use std::borrow::Cow;

use super::Failure;
use crate::rego::value::{Object, Set, Value};

pub fn undefined(why: impl Into<Cow<'static, str>>) -> Failure {
    Failure::Undefined(why.into())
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
        match self.value(position) {
            Value::Number(number) => number.as_i64(),
            _ => None,
        }
        .ok_or_else(|| undefined("operand must be an integer"))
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
