//! Calls that look up their own arguments, such as `startswith(input.path, grant.prefix)`.
//!
//! The VM takes longer over one member of an object than over a whole host call, since it compares keys as any values.

use super::run::Run;
use crate::builtins::BuiltinResult;
use crate::builtins::lookup::same;
use crate::ir::core::Callee;
use crate::ir::table::{BuiltinId, OperationId};
use crate::value::{Value, at};

pub const MAX_ARGUMENTS: usize = 3;

pub struct MemberCall {
    pub function: Function,
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub enum Function {
    Builtin(BuiltinId),
    Planned(OperationId),
    /// Whether two values unify.
    Equal,
}

pub enum Argument {
    Const(Value),
    /// What lies at this path in the input.
    Input(Vec<Value>),
    /// What lies at this path in one of the values that the VM passes.
    Passed(usize, Vec<Value>),
}

impl Run {
    /// It always ticks, and is undefined if a member is missing.
    #[inline]
    pub fn call_with_members(&self, call: &MemberCall, passed: &[Value]) -> BuiltinResult {
        let mut values = [const { Value::Undefined }; MAX_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(&call.arguments) {
            *value = match argument {
                Argument::Const(value) => value.clone(),
                Argument::Input(path) => at(&self.frame.borrow().input, path).clone(),
                Argument::Passed(position, path) => {
                    at(passed.get(*position).unwrap_or(&Value::Undefined), path).clone()
                }
            };
            if matches!(value, Value::Undefined) {
                return self.context.tick().map(|()| Value::Undefined);
            }
        }
        let args = values.get(..call.arguments.len()).unwrap_or_default();
        match call.function {
            Function::Builtin(id) => self.call(Callee::Builtin(id), args),
            Function::Planned(id) => self.context.tick().and_then(|()| self.planned(id, args)),
            Function::Equal => self.context.tick().map(|()| same(&values[0], &values[1]).into()),
        }
    }
}
