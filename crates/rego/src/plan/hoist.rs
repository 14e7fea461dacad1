//! Moves a body's tests of the input against constants to its front, where they save the most.

use crate::ir::core::{self, Block, Body, Op, Operand, Origin, Step};

/// An operand of `and` that cannot hold twice needs no block of its own. Its tests can then be hoisted too.
pub fn inline_conditions(steps: &mut Block) {
    for mut step in std::mem::take(steps) {
        match &mut step.op {
            Op::Or(all) => all.iter_mut().filter_map(|one| one.op.inner_mut()).for_each(inline_conditions),
            other => other.inner_mut().into_iter().for_each(inline_conditions),
        }
        match step.op {
            Op::Exists(inner) if !core::loops(&inner) => steps.extend(inner),
            _ => steps.push(step),
        }
    }
}

/// Only for a body that has no effect and can meet no conflict, where order cannot be seen.
pub fn hoist_guards(body: &mut Body) {
    let mut guards = Vec::new();
    let mut rest: Vec<Step> = Vec::new();
    for step in std::mem::take(&mut body.steps) {
        let tested = match &step.op {
            Op::Equal(Operand::Local(local), Operand::Const(_))
            | Op::Equal(Operand::Const(_), Operand::Local(local)) => Some(*local),
            Op::NotFalse(Operand::Local(local)) => Some(*local).filter(|local| !body.params.contains(local)),
            _ => None,
        };
        let reads_it = |previous: &mut Step| match &previous.op {
            Op::Get(dest, Origin::Input | Origin::Data, path) => {
                Some(*dest) == tested && path.iter().all(|key| key.constant().is_some())
            }
            _ => false,
        };
        // A read of what may be withheld stays where it is, so that the tests before it still spare the request.
        let is_required = matches!(rest.as_slice(), [.., Step { op: Op::Require(..), .. }, _]);
        if !is_required && let Some(read) = rest.pop_if(reads_it) {
            guards.extend([read, step]);
        } else if tested.is_some_and(|local| body.params.contains(&local)) {
            guards.push(step);
        } else {
            rest.push(step);
        }
    }
    guards.append(&mut rest);
    body.steps = guards;
}
