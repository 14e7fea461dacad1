//! Steps whose value need not be worked out again.
//!
//! ```rego
//! allow if {
//!     admins := {user.name | some user in data.users; user.admin}  # once, at load
//!     some name in input.names
//!     count({role | some role in input.roles; role != "guest"}) > 1  # once in each evaluation
//!     name in admins
//! }
//! ```

use super::closed::Closed;
use super::{Frame, Rewriter};
use crate::builtins::signatures;
use crate::ir::core::{self, Block, Body, Callee, Op, Operand, Step};
use crate::plan::operations::Operation;

/// Where a block stands in its body.
#[derive(Clone, Copy)]
struct Position {
    /// One evaluation can run it many times.
    repeats: bool,
    is_in_comprehension: bool,
}

impl Rewriter<'_> {
    pub(super) fn keep_values(&mut self, body: &mut Body, is_constant: bool) {
        let position = Position { repeats: !body.params.is_empty(), is_in_comprehension: false };
        let frame = Frame { locals: &mut body.locals, is_constant, span: body.span };
        self.keep_in_block(&frame, &mut body.steps, &mut Closed::default(), position);
    }

    fn keep_in_block(&mut self, frame: &Frame, steps: &mut Block, closed: &mut Closed, mut position: Position) {
        for step in steps {
            match closed.classify(self, step) {
                Some(is_constant) if is_worth_keeping(&step.op, is_constant && !frame.is_constant, position) => {
                    self.keep(frame, step, closed, is_constant);
                }
                _ => self.keep_inside(frame, &mut step.op, closed, position),
            }
            closed.note(self, step);
            position.repeats |= core::loops(std::slice::from_ref(step));
        }
    }

    fn keep_inside(&mut self, frame: &Frame, op: &mut Op, closed: &mut Closed, position: Position) {
        let inside = Position {
            repeats: position.repeats || matches!(op, Op::Every(..)),
            is_in_comprehension: position.is_in_comprehension || matches!(op, Op::Collect { .. }),
        };
        match op {
            // Inside it the steps outside would give other values.
            Op::With { steps, .. } => self.keep_in_block(frame, steps, &mut Closed::default(), inside),
            other => other.inner_mut().into_iter().for_each(|steps| self.keep_in_block(frame, steps, closed, inside)),
        }
    }

    fn keep(&mut self, frame: &Frame, step: &mut Step, closed: &Closed, is_constant: bool) {
        let Some(dest) = step.op.dest() else { return };
        let mut steps = closed.steps_for(core::free_locals(std::slice::from_ref(step)));
        steps.push(step.clone());
        let behaviour = self.behaviour(&steps);
        let body = frame.helper_body(Vec::new(), steps, Operand::Local(dest));
        let helper = self.helper(body, false, |rewriter, body| {
            rewriter.keep_inside_last(body, is_constant);
            rewriter.narrow_loops(body, is_constant);
        });
        let operation =
            *self.once_ids.entry(helper).or_insert_with(|| self.rewrites.operations.push(Operation::Once(helper)));
        self.behaviours.insert(operation, behaviour);
        step.op = Op::Planned(dest, operation, Vec::new());
    }

    /// The last step of a helper is the one that is kept, and those before it have had this pass.
    fn keep_inside_last(&mut self, body: &mut Body, is_constant: bool) {
        let Some((last, before)) = body.steps.split_last_mut() else { return };
        let mut closed = Closed::default();
        before.iter().for_each(|step| closed.note(self, step));
        let frame = Frame { locals: &mut body.locals, is_constant, span: body.span };
        self.keep_inside(&frame, &mut last.op, &mut closed, Position { repeats: false, is_in_comprehension: false });
    }
}

fn is_worth_keeping(op: &Op, can_move_to_load: bool, position: Position) -> bool {
    match op {
        Op::Collect { .. } => can_move_to_load || position.repeats,
        // The first has to stay beside its loop, and the others cost less than keeping them does.
        Op::Call(_, Callee::Builtin(id), _) if matches!(signatures::get(*id).name, "walk" | "equal" | "neq") => false,
        // OPA works out a comprehension in a loop once, with all the calls in it.
        Op::Call(..) => can_move_to_load || position.repeats && position.is_in_comprehension,
        _ => false,
    }
}
