//! Conflicts in the groups of a comprehension that nobody asks for.
//!
//! ```rego
//! team := input.team
//! levels := {level(user) | some user in data.users; user.team == team}
//! ```
//!
//! OPA works this out for every team at once, so a conflict in `level` for any user stops the evaluation. Where there
//! can be one, a helper does the same first. If it reads no input, that happens at load.

use foldhash::{HashMap, HashSet};

use super::{Frame, Rewriter, Runs, drop_unread_copies};
use crate::ir::core::{self, Block, Body, Negation, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::syntax::ast::Collection;

impl Rewriter<'_> {
    pub(super) fn meet_conflicts_of_all_groups(&mut self, body: &mut Body) {
        let mut frame = Frame { locals: &mut body.locals, span: body.span };
        self.groups_in_block(&mut frame, &mut body.steps, true);
    }

    fn groups_in_block(&mut self, frame: &mut Frame, steps: &mut Block, can_group: bool) {
        let mut written = std::mem::take(steps).into_iter().peekable();
        while let Some(mut step) = written.next() {
            let can_group_inside = !matches!(step.op, Op::With { .. } | Op::Not(Negation::Test, _));
            step.op.inner_mut().into_iter().for_each(|inner| self.groups_in_block(frame, inner, can_group_inside));
            if let Op::Collect { dest, steps: own, .. } = &step.op
                && can_group
                && !written.peek().is_some_and(|next| unifies_with_other_than_variable(frame, next, *dest))
                && let Some(ungrouped) = self.ungrouped(frame, own)
            {
                let run = self.run_once(frame, &step, ungrouped);
                steps.push(run);
            }
            steps.push(step);
        }
    }

    /// The comprehension's steps with its outer variables bound where it compares them, if that can show a conflict.
    fn ungrouped(&self, frame: &mut Frame, steps: &[Step]) -> Option<Block> {
        let keys: HashSet<Local> = core::free_locals(steps).into_iter().collect();
        let first_use = steps.iter().position(|step| reads_any(step, &keys))?;
        let skipped_for_other_groups = self.behaviour(steps.get(first_use..)?);
        if !skipped_for_other_groups.fallible || self.behaviour(steps).is_visible {
            return None;
        }
        let mut has_nested_use = false;
        core::walk(steps, &mut |step| {
            has_nested_use |= matches!(step.op, Op::Collect { .. }) && reads_any(step, &keys);
        });
        if has_nested_use {
            return None;
        }
        let mut binder = Binder { unbound: keys, patterns: HashMap::default(), steps: Vec::new() };
        steps.iter().try_for_each(|step| binder.add(frame, step))?;
        binder.unbound.is_empty().then_some(binder.steps)
    }

    /// A step that goes through all the solutions of `steps`, once in an evaluation.
    fn run_once(&mut self, frame: &mut Frame, like: &Step, steps: Block) -> Step {
        let dest = frame.local();
        let value = Operand::Const(true.into());
        let all = like.with(Op::Collect { dest, collection: Collection::Set, steps, key: None, value });
        let body = frame.helper_body(Vec::new(), vec![all], Operand::Local(dest));
        let operation = self.once(body, |rewriter, body| {
            drop_unread_copies(body);
            rewriter.ask_by_key(body);
            if rewriter.optimises {
                rewriter.keep_all_but_last(body, Runs::AsAsked);
                rewriter.narrow_loops(body);
            }
        });
        like.with(Op::Planned(dest, operation, Vec::new()))
    }
}

fn reads_any(step: &Step, locals: &HashSet<Local>) -> bool {
    core::free_locals(std::slice::from_ref(step)).iter().any(|local| locals.contains(local))
}

/// OPA does not group a comprehension that is compared with a reference, a constant or a pattern.
fn unifies_with_other_than_variable(frame: &Frame, next: &Step, comprehension: Local) -> bool {
    let operands = next.op.operands();
    let is_variable = |operand: &&Operand| operand.local().is_some_and(|local| frame.locals[local].is_some());
    matches!(next.op, Op::Equal(..) | Op::Shape(..))
        && operands.contains(&&Operand::Local(comprehension))
        && !operands.iter().any(is_variable)
}

/// Copies steps, and makes the first comparison of each unbound variable bind it.
struct Binder {
    unbound: HashSet<Local>,
    /// The arrays that have an unbound variable in them, such as `[team, role]`.
    patterns: HashMap<Local, Vec<Operand>>,
    steps: Block,
}

impl Binder {
    /// `None` if the step needs a variable that nothing has bound yet.
    fn add(&mut self, frame: &mut Frame, step: &Step) -> Option<()> {
        match &step.op {
            _ if !reads_any(step, &self.unbound) => self.steps.push(step.clone()),
            Op::Array(dest, items) => {
                self.unbound.insert(*dest);
                self.patterns.insert(*dest, items.clone());
            }
            Op::Equal(pattern, value) | Op::Equal(value, pattern) if !self.is_unbound(value) => {
                self.unify(frame, step, pattern, value.clone());
            }
            _ => return None,
        }
        Some(())
    }

    fn is_unbound(&self, operand: &Operand) -> bool {
        operand.local().is_some_and(|local| self.unbound.contains(&local))
    }

    fn unify(&mut self, frame: &mut Frame, like: &Step, pattern: &Operand, value: Operand) {
        let Some(local) = pattern.local().filter(|local| self.unbound.remove(local)) else {
            return self.steps.push(like.with(Op::Equal(pattern.clone(), value)));
        };
        let Some(items) = self.patterns.remove(&local) else {
            return self.steps.push(like.with(Op::Copy(local, value)));
        };
        self.steps.push(like.with(Op::Shape(value.clone(), Collection::Array, Some(items.len()))));
        for (position, item) in (0_u64..).zip(&items) {
            let part = frame.local();
            let key = Operand::Const(position.into());
            self.steps.push(like.with(Op::Get(part, Origin::Value(value.clone()), vec![key])));
            self.unify(frame, like, item, Operand::Local(part));
        }
    }
}
