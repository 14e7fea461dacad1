//! A body's steps as a value, which is equal for two bodies that differ only in their variables and their place.

use foldhash::HashMap;

use crate::ir::core::{self, Body, Callee, Extent, Op, Operand, Origin};
use crate::ir::table::{Id, Local};
use crate::value::{self, Value};

/// A body that `is_fallible` keeps its place, which a conflict names.
pub fn of(body: &Body, collects: bool, is_fallible: bool) -> Vec<Value> {
    let mut writer = Writer { numbers: HashMap::default(), written: vec![collects.into(), body.params.len().into()] };
    body.params.iter().for_each(|param| writer.local(*param));
    core::walk(&body.steps, &mut |step| {
        writer.written.push(kind(&step.op));
        writer.written.push(step.op.inner().map_or(0, Vec::len).into());
        step.op.operands().into_iter().for_each(|operand| writer.operand(operand));
        writer.written.push(Value::Null);
        step.op.binds().into_iter().for_each(|local| writer.local(local));
        if is_fallible || matches!(step.op, Op::Require(..)) {
            writer.written.push(format!("{:?}", step.span).into());
        }
    });
    writer.operand(&body.value);
    writer.written
}

struct Writer {
    numbers: HashMap<Local, usize>,
    written: Vec<Value>,
}

impl Writer {
    fn local(&mut self, local: Local) {
        let next = self.numbers.len();
        self.written.push((*self.numbers.entry(local).or_insert(next)).into());
    }

    fn operand(&mut self, operand: &Operand) {
        match operand {
            Operand::Local(local) => self.local(*local),
            Operand::Const(constant) => {
                let mut floats = vec![constant.clone()];
                note_floats(constant, &mut floats);
                self.written.push(floats.into());
            }
        }
    }
}

/// `1.0` equals `1`, but `sprintf` tells them apart.
fn note_floats(constant: &Value, floats: &mut Vec<Value>) {
    floats.push(value::is_float(constant).into());
    for (key, item) in value::items(constant) {
        note_floats(&key, floats);
        note_floats(item, floats);
    }
}

/// What the step is, apart from its operands, its results and its block.
fn kind(op: &Op) -> Value {
    let root = |origin: &Origin| match origin {
        Origin::Input => 0,
        Origin::Data => 1,
        Origin::Value(_) => 2,
    };
    let details = match op {
        Op::Get(_, origin, _) => vec![root(origin)],
        Op::Rule(_, rule) => vec![rule.position()],
        Op::Call(_, Callee::Builtin(id), _) => vec![0, id.position()],
        Op::Call(_, Callee::Function(rule), _) => vec![1, rule.position()],
        Op::Shape(_, collection, size) => [*collection as usize].into_iter().chain(*size).collect(),
        Op::Collect { collection, .. } => vec![*collection as usize],
        Op::Require(origin, Extent::Selected(selector, _)) => vec![root(origin), *selector as usize],
        Op::Require(origin, _) => vec![root(origin)],
        Op::Planned(_, operation, _) => vec![operation.position()],
        _ => Vec::new(),
    };
    format!("{:?}{details:?}", std::mem::discriminant(op)).into()
}
