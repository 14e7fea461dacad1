//! OPA's rule index skips a body whose test of the input fails, wherever in the body that test stands, and
//! with it any error that the body would have met first. Moving those tests to the front has the same effect.

use crate::rego::core::{Body, Op, Operand, Origin, Step};
use crate::rego::value::Value;

pub fn hoist_guards(body: &mut Body) {
    let (mut guards, mut rest) = (Vec::new(), Vec::new());
    for step in std::mem::take(&mut body.steps) {
        let tested = match &step.op {
            Op::Equal(Operand::Local(local), Operand::Const(value))
            | Op::Equal(Operand::Const(value), Operand::Local(local)) => is_indexed(value).then_some(*local),
            Op::NotFalse(Operand::Local(local)) => Some(*local).filter(|local| !body.params.contains(local)),
            _ => None,
        };
        let reads_it = |previous: &mut Step| match &previous.op {
            Op::Get(dest, Origin::Input | Origin::Data, path) => {
                Some(*dest) == tested && path.iter().all(|key| key.constant().is_some())
            }
            _ => false,
        };
        if let Some(read) = rest.pop_if(reads_it) {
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

pub fn is_indexed(value: &Value) -> bool {
    let scalar = |value: &Value| !matches!(value, Value::Array(_) | Value::Set(_) | Value::Object(_));
    match value {
        Value::Array(items) => items.iter().all(scalar),
        other => scalar(other),
    }
}
