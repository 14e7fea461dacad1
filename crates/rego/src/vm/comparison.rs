//! The comparisons that the VM's own instructions make as OPA does, for a third of what a call costs.

use regorus::rvm::Instruction;

use crate::builtins::signatures;
use crate::ir::core::{Callee, Operand};
use crate::value::Value;

/// From the registers of the result and of the two sides.
pub type Comparison = fn(u8, u8, u8) -> Instruction;

pub fn comparison(callee: Callee, args: &[Operand]) -> Option<Comparison> {
    let Callee::Builtin(id) = callee else { return None };
    // regorus orders sets and objects otherwise than OPA, which cannot show against a number or a string.
    let ordered = args.iter().any(|arg| matches!(arg.constant(), Some(Value::Number(_) | Value::String(_))));
    Some(match signatures::get(id).name {
        "equal" => |dest, left, right| Instruction::Eq { dest, left, right },
        "neq" => |dest, left, right| Instruction::Ne { dest, left, right },
        "lt" if ordered => |dest, left, right| Instruction::Lt { dest, left, right },
        "lte" if ordered => |dest, left, right| Instruction::Le { dest, left, right },
        "gt" if ordered => |dest, left, right| Instruction::Gt { dest, left, right },
        "gte" if ordered => |dest, left, right| Instruction::Ge { dest, left, right },
        _ => return None,
    })
}
