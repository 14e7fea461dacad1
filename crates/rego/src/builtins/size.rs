//! Guards for builtins that walk or write out a whole value. Values share their parts, so one that is small in
//! memory can be vast as a tree.

use super::args::unsupported;
use super::{BuiltinError, Context};
use crate::value::Value;

/// How deep a value may be for a builtin to recurse over it.
pub const MAX_DEPTH: usize = 1024;

pub fn too_deep() -> BuiltinError {
    unsupported(format!("a value is nested more than {MAX_DEPTH} levels deep"))
}

/// Stops the evaluation unless `value`, put `depth` levels down, can be written out within the limits, with
/// `indent` bytes for each level.
pub fn check_tree(context: &Context, value: &Value, depth: usize, indent: usize) -> Result<(), BuiltinError> {
    Walk { context, indent, bytes: 0 }.visit(value, depth)
}

/// Room for `count` values.
pub fn reserve_values(context: &Context, count: usize) -> Result<(), BuiltinError> {
    context.reserve(count.saturating_mul(size_of::<Value>()))
}

struct Walk<'a> {
    context: &'a Context,
    indent: usize,
    bytes: usize,
}

impl Walk<'_> {
    fn visit(&mut self, value: &Value, depth: usize) -> Result<(), BuiltinError> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let text = if let Value::String(text) = value { text.len() } else { 0 };
        self.bytes += 2 + text + self.indent * (depth + 1);
        self.context.tick()?;
        self.context.reserve(self.bytes)?;
        let mut below = |value| self.visit(value, depth + 1);
        match value {
            Value::Array(items) => items.iter().try_for_each(below),
            Value::Set(items) => items.iter().try_for_each(below),
            Value::Object(members) => {
                members.iter().try_for_each(|(key, value)| below(key).and_then(|()| below(value)))
            }
            _ => Ok(()),
        }
    }
}
