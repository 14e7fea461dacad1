//! The locals that have one value in a whole evaluation: they follow from no parameter and no loop.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Rewriter;
use crate::ir::core::{self, Block, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::value::Value;

#[derive(Default)]
pub struct Closed(HashMap<Local, Definition>);

struct Definition {
    step: Step,
    /// Higher for a step that runs later.
    order: usize,
    /// It is the same in every evaluation too.
    is_constant: bool,
}

impl Closed {
    pub fn contains(&self, local: Local) -> bool {
        self.0.contains_key(&local)
    }

    pub fn is_constant(&self, local: Local) -> bool {
        self.0.get(&local).is_some_and(|definition| definition.is_constant)
    }

    /// Whether the step's result is constant, or `None` if it is not closed.
    pub fn classify(&self, rewriter: &Rewriter, step: &Step) -> Option<bool> {
        step.op.dest()?;
        let steps = std::slice::from_ref(step);
        let free = core::free_locals(steps);
        if !free.iter().all(|local| self.contains(*local)) {
            return None;
        }
        let behaviour = rewriter.behaviour(steps);
        let is_constant = behaviour.varies().is_none() && free.iter().all(|local| self.is_constant(*local));
        (!behaviour.is_visible).then_some(is_constant)
    }

    pub fn note(&mut self, rewriter: &Rewriter, step: &Step) {
        if let Some((dest, is_constant)) = step.op.dest().zip(self.classify(rewriter, step)) {
            self.0.insert(dest, Definition { step: step.clone(), order: self.0.len(), is_constant });
        }
    }

    /// The steps that compute those of `locals` that are closed.
    pub fn steps_for(&self, mut locals: Vec<Local>) -> Block {
        let mut found = BTreeMap::new();
        while let Some(local) = locals.pop() {
            if let Some(Definition { step, order, .. }) = self.0.get(&local)
                && found.insert(*order, step).is_none()
            {
                locals.extend(core::free_locals(std::slice::from_ref(step)));
            }
        }
        found.into_values().cloned().collect()
    }

    /// The path under `data` at which the operand is, if it is made of plain constants.
    pub fn stored_path(&self, operand: &Operand) -> Option<Vec<Value>> {
        let (mut path, keys) = match &self.0.get(&operand.local()?)?.step.op {
            Op::Copy(_, value) => return self.stored_path(value),
            Op::Get(_, Origin::Data, keys) => (Vec::new(), keys),
            Op::Get(_, Origin::Value(value), keys) => (self.stored_path(value)?, keys),
            _ => return None,
        };
        for key in keys {
            path.push(key.constant().filter(|_| key.is_plain_key())?.clone());
        }
        Some(path)
    }
}
