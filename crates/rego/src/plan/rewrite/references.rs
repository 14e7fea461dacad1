//! References into base data that go on after a loop, such as `data.teams[_].members[name]`.
//!
//! Lowering reads the rest of such a reference from the loop's item. OPA reads it by its whole path, which can show.

use foldhash::HashMap;

use super::{Frame, Rewriter};
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Block, Body, Op, Operand, Origin, Step};
use crate::ir::stored::overlaps;
use crate::ir::table::Local;

/// For each value on the way through a reference into base data: the reference, and its path so far.
pub struct StoredReferences(HashMap<Local, (Span, Vec<Operand>)>);

impl StoredReferences {
    pub fn of(steps: &[Step]) -> Self {
        let mut found = Self(HashMap::default());
        core::walk(steps, &mut |step| {
            let reached = match &step.op {
                Op::Get(dest, Origin::Data, keys) => Some((*dest, keys.clone())),
                _ => found.advance(step).map(|advance| (advance.value, advance.path)),
            };
            found.0.extend(reached.map(|(value, path)| (value, (step.span, path))));
        });
        found
    }

    /// The path of `value`, if `reader` is part of the reference that gave it.
    pub fn path(&self, value: &Operand, reader: &Step) -> Option<&[Operand]> {
        let (span, path) = self.0.get(&value.local()?)?;
        (*span == reader.span).then_some(path)
    }

    fn advance(&self, step: &Step) -> Option<Advance> {
        let (value, of, keys) = match &step.op {
            Op::Get(dest, Origin::Value(of), keys) => (*dest, of, keys.clone()),
            Op::Each(items) => (items.value, &items.of, vec![Operand::Local(items.key)]),
            _ => return None,
        };
        let before = self.path(of, step)?;
        Some(Advance { value, path: [before, &keys].concat(), depth_before: before.len() })
    }
}

/// A step that takes a reference further.
struct Advance {
    value: Local,
    path: Vec<Operand>,
    depth_before: usize,
}

impl Rewriter<'_> {
    /// What lies above the target of a `with` has the replacement merged into the stored value. A reference that gets
    /// as far as the target finds the replacement alone, so the step that takes it there reads by the whole path.
    pub(super) fn reread_replaced(&self, body: &mut Body) {
        if self.replaced_paths.is_empty() {
            return;
        }
        let references = StoredReferences::of(&body.steps);
        let mut frame = Frame { locals: &mut body.locals, span: body.span };
        self.reread_in_block(&mut frame, &references, &mut body.steps);
    }

    fn reread_in_block(&self, frame: &mut Frame, references: &StoredReferences, steps: &mut Block) {
        for mut step in std::mem::take(steps) {
            step.op.inner_mut().into_iter().for_each(|inner| self.reread_in_block(frame, references, inner));
            let Some(advance) = references.advance(&step).filter(|advance| self.reaches_target(advance)) else {
                steps.push(step);
                continue;
            };
            let read = step.with(Op::Get(advance.value, Origin::Data, advance.path));
            if let Op::Each(items) = &mut step.op {
                items.value = frame.local();
                steps.push(step);
            }
            steps.push(read);
        }
    }

    fn reaches_target(&self, advance: &Advance) -> bool {
        let depths = advance.depth_before + 1..=advance.path.len();
        let mut targets = self.replaced_paths.iter().filter(|target| depths.contains(&target.len()));
        targets.any(|target| overlaps(advance.path.iter().map(Operand::constant), target))
    }
}
