//! Steps whose value need not be worked out again.
//!
//! ```rego
//! allow if {
//!     admins := {user.name | some user in data.users; user.admin}      # once, at load
//!     some name in input.names
//!     count({role | some role in input.roles; role != "guest"}) > 1    # once in each evaluation
//!     count([row | some row in input.rows; row.owner == name]) < 10    # once for each name
//!     name in admins
//! }
//! ```

use super::closed::Closed;
use super::{Frame, Rewriter, Runs};
use crate::builtins::signatures;
use crate::ir::core::{self, Body, Callee, Op, Operand, Step};
use crate::ir::table::Local;

/// Where a block stands in its body.
#[derive(Clone, Copy)]
struct Position {
    /// One evaluation can run it many times.
    repeats: bool,
    /// OPA, or a body that is not asked by key, would make each of its calls only once.
    keeps_calls: bool,
}

impl Position {
    fn of(body: &Body, runs: Runs) -> Self {
        Self { repeats: !body.params.is_empty(), keeps_calls: runs == Runs::ForEachKey }
    }
}

impl Rewriter<'_> {
    pub(super) fn keep_values(&mut self, body: &mut Body, runs: Runs) {
        let position = Position::of(body, runs);
        let frame = Frame { locals: &mut body.locals, span: body.span };
        self.keep_in_block(&frame, runs, &mut body.steps, &mut Closed::default(), position);
    }

    fn keep_in_block(
        &mut self,
        frame: &Frame,
        runs: Runs,
        steps: &mut [Step],
        closed: &mut Closed,
        mut position: Position,
    ) {
        let mut rest = steps;
        while let Some((step, after)) = rest.split_first_mut() {
            match closed.classify(self, step) {
                Some(is_constant)
                    if is_worth_keeping(&step.op, after, is_constant && runs != Runs::AtLoad, position) =>
                {
                    self.keep(frame, step, closed, Vec::new(), if is_constant { Runs::AtLoad } else { Runs::AsAsked });
                }
                None if position.repeats
                    && let Some(keys) = self.group_keys(step, closed) =>
                {
                    self.keep(frame, step, closed, keys, Runs::ForEachKey);
                }
                _ => self.keep_inside(frame, runs, &mut step.op, closed, position),
            }
            closed.note(self, step);
            position.repeats |= core::loops(std::slice::from_ref(step));
            rest = after;
        }
    }

    fn keep_inside(&mut self, frame: &Frame, runs: Runs, op: &mut Op, closed: &mut Closed, position: Position) {
        let inside = Position {
            repeats: position.repeats || matches!(op, Op::Every(..)),
            keeps_calls: position.keeps_calls || matches!(op, Op::Collect { .. }),
        };
        match op {
            // Inside it the steps outside would give other values.
            Op::With { steps, .. } => self.keep_in_block(frame, runs, steps, &mut Closed::default(), inside),
            other => {
                other.inner_mut().into_iter().for_each(|steps| self.keep_in_block(frame, runs, steps, closed, inside))
            }
        }
    }

    /// The variables of a comprehension that only tests them for equality. Its values are then groups that share no
    /// item, so keeping all of them takes no more memory than the items do.
    fn group_keys(&self, step: &Step, closed: &Closed) -> Option<Vec<Local>> {
        let Op::Collect { steps, .. } = &step.op else { return None };
        let own = std::slice::from_ref(step);
        let mut keys = core::free_locals(own);
        keys.retain(|local| !closed.contains(*local));
        let reads_key = |step: &Step| core::reads_any(step, |read| keys.contains(read));
        let is_result = |result: &Operand| result.local().is_some_and(|local| keys.contains(&local));
        let is_only_compared = steps.iter().all(|step| matches!(step.op, Op::Equal(..)) || !reads_key(step))
            && !step.op.operands().into_iter().any(is_result);
        (is_only_compared && core::loops(steps) && !self.behaviour(own).is_visible).then_some(keys)
    }

    /// Makes a helper of the step, whose value is kept for each value of `params`.
    fn keep(&mut self, frame: &Frame, step: &mut Step, closed: &Closed, params: Vec<Local>, runs: Runs) {
        let Some(dest) = step.op.dest() else { return };
        let mut steps = closed.steps_for(core::free_locals(std::slice::from_ref(step)));
        steps.push(step.clone());
        let args = params.iter().copied().map(Operand::Local).collect();
        let body = frame.helper_body(params, steps, Operand::Local(dest));
        let operation = self.once(body, |rewriter, body| {
            rewriter.keep_all_but_last(body, runs);
            rewriter.narrow_loops(body);
        });
        step.op = Op::Planned(dest, operation, args);
    }

    /// The last step of a helper is the one that is kept already.
    pub(super) fn keep_all_but_last(&mut self, body: &mut Body, runs: Runs) {
        let position = Position::of(body, runs);
        let Some((last, before)) = body.steps.split_last_mut() else { return };
        let frame = Frame { locals: &mut body.locals, span: body.span };
        let mut closed = Closed::default();
        self.keep_in_block(&frame, runs, before, &mut closed, position);
        self.keep_inside(&frame, runs, &mut last.op, &mut closed, position);
    }
}

fn is_worth_keeping(op: &Op, after: &[Step], can_move_to_load: bool, position: Position) -> bool {
    // A loop gets an index only if it meets the same collection again.
    let next = after.iter().find(|step| !matches!(step.op, Op::Copy(..)));
    let feeds_loop = next.is_some_and(|step| matches!(step.op, Op::Each(_)));
    match op {
        Op::Collect { .. } => can_move_to_load || position.repeats,
        // The first has to stay beside its loop, and the others cost less than keeping them does.
        Op::Call(_, Callee::Builtin(id), _) if matches!(signatures::get(*id).name, "walk" | "equal" | "neq") => false,
        Op::Call(..) => can_move_to_load || position.repeats && (position.keeps_calls || feeds_loop),
        _ => false,
    }
}
