//! Finds the conflicts in those groups of a comprehension that the policy does not ask for.
//!
//! ```rego
//! team := input.team
//! levels := {level(user) | some user in data.users; user.team == team}
//! ```
//!
//! OPA works this out for every team at once, so a conflict in `level` for any user stops the evaluation. Where there
//! can be one, a helper does the same first. If it reads no input, that happens at load.

use foldhash::{HashMap, HashSet};

use super::keyed::literal_members;
use super::{Frame, Rewriter, Runs, drop_unread_copies};
use crate::ir::core::{self, Block, Body, Op, Operand, Origin, Step};
use crate::ir::table::Local;
use crate::syntax::ast::Collection;
use crate::value::Value;

impl Rewriter<'_> {
    pub(super) fn find_conflicts_in_all_groups(&mut self, body: &mut Body) {
        let mut frame = Frame { locals: &mut body.locals, span: body.span };
        self.groups_in_block(&mut frame, &mut body.steps, true, HashSet::default());
    }

    /// OPA cannot group by the variables of an `every` until an expression has used them. Those are `unused`.
    fn groups_in_block(&mut self, frame: &mut Frame, steps: &mut Block, may_group: bool, mut unused: HashSet<Local>) {
        for mut step in std::mem::take(steps) {
            let mut unused_inside = unused.clone();
            if let Op::Every(items, _) = &step.op {
                unused_inside.extend([items.key, items.value]);
            }
            let may_group_inside = !matches!(step.op, Op::With { .. });
            if let Some(inner) = step.op.inner_mut() {
                self.groups_in_block(frame, inner, may_group_inside, unused_inside);
            }
            match &step.op {
                Op::Collect { steps: own, may_group: true, .. }
                    if may_group && !core::reads_any(&step, |read| unused.contains(read)) =>
                {
                    let all = self.steps_for_all_groups(frame, own);
                    steps.extend(all.map(|all| self.run_once(frame, &step, all)));
                }
                Op::Collect { .. } => {}
                other => {
                    other.operands().into_iter().filter_map(Operand::local).for_each(|used| _ = unused.remove(&used))
                }
            }
            steps.push(step);
        }
    }

    /// The comprehension's steps with its outer variables bound where it compares them, if that can show a conflict.
    fn steps_for_all_groups(&self, frame: &mut Frame, steps: &[Step]) -> Option<Block> {
        let keys: HashSet<Local> = core::free_locals(steps).into_iter().collect();
        let reads_key = |step: &Step| core::reads_any(step, |read| keys.contains(read));
        let first_use = steps.iter().position(reads_key)?;
        if !self.behaviour(steps.get(first_use..)?).fallible {
            return None;
        }
        // An explanation is to show only the group that was asked for.
        if steps.iter().any(|step| matches!(step.op, Op::Probe(..))) {
            return None;
        }
        let mut has_nested_use = false;
        core::walk(steps, &mut |step| {
            has_nested_use |= matches!(step.op, Op::Collect { .. }) && reads_key(step);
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
        let all =
            like.with(Op::Collect { dest, collection: Collection::Set, steps, key: None, value, may_group: false });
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

/// Copies steps, and makes the first comparison of each unbound variable bind it.
struct Binder {
    unbound: HashSet<Local>,
    /// The arrays and objects that have an unbound variable in them, such as `[team, role]`.
    patterns: HashMap<Local, (Collection, Vec<(Value, Operand)>)>,
    steps: Block,
}

impl Binder {
    /// `None` if the step needs a variable that nothing has bound yet.
    fn add(&mut self, frame: &mut Frame, step: &Step) -> Option<()> {
        match &step.op {
            _ if !core::reads_any(step, |read| self.unbound.contains(read)) => self.steps.push(step.clone()),
            Op::Array(dest, _) | Op::Object(dest, _) => {
                self.unbound.insert(*dest);
                self.patterns.insert(*dest, literal_members(&step.op)?);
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
        let Some((collection, members)) = self.patterns.remove(&local) else {
            return self.steps.push(like.with(Op::Copy(local, value)));
        };
        self.steps.push(like.with(Op::Shape(value.clone(), collection, Some(members.len()))));
        for (key, member) in members {
            let part = frame.local();
            self.steps.push(like.with(Op::Get(part, Origin::Value(value.clone()), vec![Operand::Const(key)])));
            self.unify(frame, like, &member, Operand::Local(part));
        }
    }
}
