//! `walk` as a loop, which builds a few pairs at a time, and no paths if nothing reads them.

use foldhash::HashMap;

use super::{Frame, Rewriter, reads};
use crate::ir::core::{self, Block, Body, Items, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::plan::operations::{LoopPlan, LoopSource, Operation};
use crate::syntax::ast::Collection;
use crate::value::Value;

/// What a step does with a pair.
#[derive(PartialEq)]
enum PairUse {
    /// It tests the pair's shape, or takes a path that nothing reads.
    Needless,
    TakesValue(Local),
}

impl Rewriter<'_> {
    /// The root and the loop, if `steps` start with a walk.
    pub(super) fn walk_at<'s>(&self, steps: &'s [Step]) -> Option<(&'s Operand, &'s Items)> {
        let [call, Step { op: Op::Each(items), .. }, ..] = steps else { return None };
        match self.builtin_call(&call.op)? {
            (pairs, "walk", [root]) if items.of == Operand::Local(pairs) => Some((root, items)),
            _ => None,
        }
    }

    pub(super) fn stream_walks(&mut self, body: &mut Body) {
        let reads = reads(body);
        let mut frame = Frame { locals: &mut body.locals, span: body.span };
        self.stream_in_block(&mut frame, &mut body.steps, &reads);
    }

    fn stream_in_block(&mut self, frame: &mut Frame, steps: &mut Block, reads: &HashMap<Local, usize>) {
        for inner in steps.iter_mut().filter_map(|step| step.op.inner_mut()) {
            self.stream_in_block(frame, inner, reads);
        }
        let mut position = 0;
        while let Some(rest @ [first, ..]) = steps.get(position..) {
            if let Some((root, items)) = self.walk_at(rest) {
                let source = LoopSource::Walk { paths: true };
                let plan = LoopPlan { source, needs_keys: false, members: None, tests: Vec::new(), repeats: false };
                let batched = self.batched_loop(frame, first, items, plan, vec![root.clone()]);
                steps.splice(position..position + 2, batched);
            }
            self.leave_out_paths(steps, position, reads);
            position += 1;
        }
    }

    fn leave_out_paths(&mut self, steps: &mut Block, position: usize, reads: &HashMap<Local, usize>) {
        let Some([open, _, _, each, after @ ..]) = steps.get(position..) else { return };
        let (Op::Planned(_, operation, _), Op::Each(items)) = (&open.op, &each.op) else { return };
        let Operation::Open(LoopPlan { source: LoopSource::Walk { paths }, .. }) =
            &mut self.rewrites.operations[*operation]
        else {
            return;
        };
        let pair = items.value;
        let mut understood = 0;
        core::walk(after, &mut |step| understood += usize::from(pair_use(&step.op, pair, reads).is_some()));
        if understood == reads.get(&pair).copied().unwrap_or(0) {
            *paths = false;
            take_values(steps, pair, reads);
        }
    }
}

fn pair_use(op: &Op, pair: Local, reads: &HashMap<Local, usize>) -> Option<PairUse> {
    match op {
        Op::Shape(Operand::Local(of), Collection::Array, Some(2)) if *of == pair => Some(PairUse::Needless),
        Op::Get(dest, Origin::Value(Operand::Local(of)), keys) if *of == pair => match keys.as_slice() {
            [Operand::Const(key)] if *key == Value::from(1_u64) => Some(PairUse::TakesValue(*dest)),
            [Operand::Const(key)] if *key == Value::from(0_u64) && !reads.contains_key(dest) => Some(PairUse::Needless),
            _ => None,
        },
        _ => None,
    }
}

/// From now on `pair` holds the value alone.
fn take_values(steps: &mut Block, pair: Local, reads: &HashMap<Local, usize>) {
    steps.retain(|step| pair_use(&step.op, pair, reads) != Some(PairUse::Needless));
    for step in steps {
        step.op.inner_mut().into_iter().for_each(|inner| take_values(inner, pair, reads));
        if let Some(PairUse::TakesValue(dest)) = pair_use(&step.op, pair, reads) {
            step.op = Op::Copy(dest, Operand::Local(pair));
        }
    }
}
