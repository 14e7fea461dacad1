//! Steps that report which expressions and calls are reached, for coverage and for a builtin's errors.

use super::probes::{Probe, Probes};
use crate::check::program::Program;
use crate::diagnostics::source::Span;
use crate::ir::core::{Block, Body, Op, Operand, Step};
use crate::lower::select_as_opa;

pub fn mark_expressions(program: &mut Program) -> Probes {
    let mut marker = Marker { probes: Probes::default() };
    for definition in program.definitions.items_mut().flatten() {
        for body in &mut definition.branches {
            if definition.default {
                compute_value(body);
            }
            let written = body.steps.len();
            let matching = steps_that_match_arguments(body);
            if !definition.default {
                select_as_opa(body);
            }
            let written = body.steps.split_off(body.steps.len() - written + matching);
            body.steps.extend(marker.block(written, Span::default()));
            body.steps.push(marker.step(Probe::Visit(body.span), body.span));
        }
    }
    if let Some(query) = &mut program.query {
        query.steps = marker.block(std::mem::take(&mut query.steps), Span::default());
    }
    marker.probes
}

/// How many of its first steps hold the arguments against a head such as `f("a", [x])`. They are no expression.
fn steps_that_match_arguments(body: &Body) -> usize {
    let is_in_head = |step: &Step| (body.span.start..body.span.end).contains(&step.expr.start);
    let matches = |step: &&Step| is_in_head(step) && !matches!(step.op, Op::Call(..) | Op::Collect { .. });
    if body.params.is_empty() { 0 } else { body.steps.iter().take_while(matches).count() }
}

/// The VM does not run a default whose value is a constant.
fn compute_value(body: &mut Body) {
    let local = body.locals.push(None);
    let value = std::mem::replace(&mut body.value, Operand::Local(local));
    body.steps.push(Step { op: Op::Copy(local, value), span: body.span, expr: Span::default() });
}

struct Marker {
    probes: Probes,
}

impl Marker {
    fn step(&mut self, probe: Probe, span: Span) -> Step {
        Step { op: Op::Probe(self.probes.push(probe), None), span, expr: span }
    }

    /// `current` is the expression that the block is part of.
    fn block(&mut self, steps: Block, mut current: Span) -> Block {
        let mut marked = Vec::new();
        for mut step in steps {
            // A step that the compiler made up has no expression.
            if step.expr != current && step.expr != Span::default() {
                current = step.expr;
                marked.push(self.step(Probe::Visit(current), current));
            }
            if matches!(step.op, Op::Call(..)) {
                marked.push(self.step(Probe::Call(step.span), step.span));
            }
            self.descend(&mut step.op, current);
            marked.push(step);
        }
        marked
    }

    fn descend(&mut self, op: &mut Op, current: Span) {
        if let Op::Or(alternatives) = op {
            alternatives.iter_mut().for_each(|one| self.descend(&mut one.op, current));
        } else if let Some(inner) = op.inner_mut() {
            *inner = self.block(std::mem::take(inner), current);
        }
    }
}
