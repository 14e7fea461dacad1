//! Calls that look up their own arguments, such as `startswith(input.path, grant.prefix)`.
//!
//! The VM takes longer over one member of an object than over a whole host call, since it compares keys as any values.

use super::run::{Run, internal};
use crate::builtins::BuiltinResult;
use crate::builtins::lookup::same;
use crate::ir::core::Callee;
use crate::plan::operations::{Argument, Function, MemberCall};
use crate::value::{Value, at};

impl Run {
    /// The result of the last call. It is undefined if one before it does not hold.
    pub fn call_in_turn(&self, calls: &[MemberCall], passed: &[Value]) -> BuiltinResult {
        let Some((last, tests)) = calls.split_last() else { return Ok(Value::Undefined) };
        for test in tests {
            if matches!(self.call_with_members(test, passed)?, Value::Bool(false) | Value::Undefined) {
                return Ok(Value::Undefined);
            }
        }
        self.call_with_members(last, passed)
    }

    /// It always ticks, and is undefined if a member is missing.
    #[inline]
    pub fn call_with_members(&self, call: &MemberCall, passed: &[Value]) -> BuiltinResult {
        let value = |argument| self.argument(argument, passed);
        match call.arguments.as_slice() {
            [only] => self.apply(call.function, &[value(only)]),
            [first, second] => self.apply(call.function, &[value(first), value(second)]),
            [first, second, third] => self.apply(call.function, &[value(first), value(second), value(third)]),
            _ => Err(internal("a member call has too many arguments")),
        }
    }

    #[inline]
    pub fn argument(&self, argument: &Argument, passed: &[Value]) -> Value {
        match argument {
            Argument::Const(value) => value.clone(),
            Argument::Input(path) => at(&self.frame.borrow().input, path).clone(),
            Argument::Passed(position, path) => at(passed.get(*position).unwrap_or(&Value::Undefined), path).clone(),
        }
    }

    #[inline]
    fn apply(&self, function: Function, args: &[Value]) -> BuiltinResult {
        let is_defined = args.iter().all(|arg| !matches!(arg, Value::Undefined));
        match (function, args) {
            (Function::Builtin(id), _) if is_defined => self.call(Callee::Builtin(id), args),
            (Function::Planned(id), _) if is_defined => self.context.tick().and_then(|()| self.planned(id, args)),
            (Function::Equal, [left, right]) if is_defined => self.context.tick().map(|()| same(left, right).into()),
            (Function::Read, [value]) => self.context.tick().map(|()| value.clone()),
            _ => self.context.tick().map(|()| Value::Undefined),
        }
    }
}
