//! A record in packed data of which the body reads only some members. Only those are unpacked.
//!
//! ```rego
//! user := data.users[name]
//! user.active
//! ```

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::Rewriter;
use crate::ir::core::{self, Body, Op, Operand, Origin};
use crate::ir::table::Local;
use crate::plan::operations::{Operation, Reading};
use crate::value::Value;

impl Rewriter<'_> {
    pub(super) fn unpack_only_read_members(&mut self, body: &Body) {
        let uses = Uses::of(body);
        let operations = &mut self.rewrites.operations;
        let mut loops = HashMap::default();
        core::walk(&body.steps, &mut |step| match &step.op {
            Op::Planned(dest, operation, _) => match &mut operations[*operation] {
                Operation::Batch(open) => _ = loops.insert(*dest, *open),
                Operation::Read(_, reading @ Reading::Value) => {
                    *reading = uses.members(*dest).map_or(Reading::Value, Reading::Members);
                }
                _ => {}
            },
            Op::Each(items) => {
                if let Some(open) = items.of.local().and_then(|batch| loops.get(&batch))
                    && let Operation::Open(plan) = &mut operations[*open]
                {
                    plan.members = uses.members(items.value);
                }
            }
            _ => {}
        });
    }
}

/// How a body reads its locals. A copy counts as the local that it was made from.
#[derive(Default)]
struct Uses {
    originals: HashMap<Local, Local>,
    members: HashMap<Local, BTreeSet<Value>>,
    whole: HashSet<Local>,
}

impl Uses {
    fn of(body: &Body) -> Self {
        let mut uses = Self::default();
        let mut whole: Vec<Local> = body.keys.iter().chain([&body.value]).filter_map(Operand::local).collect();
        core::walk(&body.steps, &mut |step| match &step.op {
            Op::Copy(dest, Operand::Local(source)) => _ = uses.originals.insert(*dest, uses.original(*source)),
            Op::Get(_, Origin::Value(Operand::Local(of)), keys)
                if let [Operand::Const(name @ Value::String(_)), rest @ ..] = keys.as_slice() =>
            {
                uses.members.entry(uses.original(*of)).or_default().insert(name.clone());
                whole.extend(rest.iter().filter_map(Operand::local));
            }
            Op::NotFalse(_) => {}
            other => whole.extend(other.operands().into_iter().filter_map(Operand::local)),
        });
        uses.whole = whole.into_iter().map(|local| uses.original(local)).collect();
        uses
    }

    fn original(&self, local: Local) -> Local {
        self.originals.get(&local).copied().unwrap_or(local)
    }

    /// The names that are read of the local, unless more of it is needed.
    fn members(&self, local: Local) -> Option<Vec<Value>> {
        let names = self.members.get(&local).into_iter().flatten().cloned();
        (!self.whole.contains(&local)).then(|| names.collect())
    }
}
