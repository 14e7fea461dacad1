//! The comparisons that the VM's own instructions make as OPA does, for a third of what a call costs.

use foldhash::HashSet;
use regorus::rvm::Instruction;

use crate::builtins::signatures;
use crate::ir::core::{self, Callee, Op, Operand, Step};
use crate::ir::table::Local;
use crate::value::{Value, is_packed};

/// From the registers of the result and of the two sides.
pub type Comparison = fn(u8, u8, u8) -> Instruction;

/// `counts` are the locals that hold a result of `count`.
pub fn comparison(callee: Callee, args: &[Operand], counts: &HashSet<Local>) -> Option<Comparison> {
    let Callee::Builtin(id) = callee else { return None };
    // regorus orders sets, objects and packed numbers otherwise than OPA. That cannot show against a string, or
    // between operands that are known to be none of those.
    let is_string = |arg: &Operand| matches!(arg.constant(), Some(Value::String(_)));
    let is_plain_number = |arg: &Operand| match arg {
        Operand::Const(value) => matches!(value, Value::Number(_)) && !is_packed(value),
        Operand::Local(local) => counts.contains(local),
    };
    let ordered = args.iter().any(is_string) || args.iter().all(is_plain_number);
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

/// The locals that these steps give a result of `count`, unless `with` replaces it.
pub fn counts(steps: &[Step], replaced: &HashSet<Callee>) -> HashSet<Local> {
    let mut counts = HashSet::default();
    core::walk(steps, &mut |step| {
        if let Op::Call(dest, callee @ Callee::Builtin(id), _) = &step.op
            && signatures::get(*id).name == "count"
            && !replaced.contains(callee)
        {
            counts.insert(*dest);
        }
    });
    counts
}
