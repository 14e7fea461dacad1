//! Steps that report how far a body has got, and the values that it has seen.

use crate::check::dependencies;
use crate::check::program::Program;
use crate::diagnostics::source::{SourceFiles, Span};
use crate::ir::core::{Block, Body, Op, Operand, Origin, Step};
use crate::ir::table::{Local, ProbeId, RuleId, Table};
use crate::ir::tree::Tree;

pub type Probes = Table<ProbeId, Probe>;

pub enum Probe {
    /// A body of this rule, or else the query, starts.
    Enter(Option<RuleId>, Span),
    /// The body got to its end.
    Held,
    Within(Expression, Event),
    /// This expression starts, or the body with this head has held.
    Visit(Span),
    /// This call is about to be made.
    Call(Span),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Expression {
    pub span: Span,
    /// Higher for one that runs later.
    pub order: usize,
}

pub enum Event {
    Start,
    /// The next step may evaluate these rules.
    Use(Vec<RuleId>),
    /// A term is about to be worked out. Unless `Saw` follows, it is undefined.
    Seek(String),
    Saw(String),
    /// The body of an `every` held for one item.
    Passed,
}

pub fn follow_bodies(files: &SourceFiles, program: &mut Program, sees_values: bool) -> Probes {
    let mut probes = Probes::default();
    let rules: Vec<RuleId> = program.tree.rules.iter().map(|(rule, _)| rule).collect();
    let bodies = rules.into_iter().zip(program.definitions.items_mut()).flat_map(|(rule, definitions)| {
        let written = definitions.iter_mut().filter(|definition| !definition.default);
        written.flat_map(|definition| &mut definition.branches).map(move |body| (Some(rule), body))
    });
    for (rule, Body { span, locals, steps, value, .. }) in
        bodies.chain(program.query.iter_mut().map(|body| (None, body)))
    {
        let at = Expression::default();
        let mut prober = Prober { files, tree: &program.tree, locals, probes: &mut probes, sees_values, at };
        let mut probed = vec![prober.step(Probe::Enter(rule, *span), None)];
        probed.extend(prober.block(std::mem::take(steps), false));
        probed.push(prober.step(Probe::Held, Some(value.clone())));
        *steps = probed;
    }
    probes
}

struct Prober<'a> {
    files: &'a SourceFiles,
    tree: &'a Tree,
    locals: &'a Table<Local, Option<String>>,
    probes: &'a mut Probes,
    sees_values: bool,
    at: Expression,
}

impl Prober<'_> {
    fn step(&mut self, probe: Probe, value: Option<Operand>) -> Step {
        Step { op: Op::Probe(self.probes.push(probe), value), span: self.at.span, expr: self.at.span }
    }

    fn event(&mut self, event: Event, value: Option<Operand>) -> Step {
        self.step(Probe::Within(self.at, event), value)
    }

    /// In a `nested` block all steps count as part of the expression around it.
    fn block(&mut self, steps: Block, nested: bool) -> Block {
        let mut probed = Vec::new();
        let mut steps = steps.into_iter();
        while let Some(mut step) = steps.next() {
            if !nested && step.expr != self.at.span {
                self.at = Expression { span: step.expr, order: self.at.order + 1 };
                probed.push(self.event(Event::Start, None));
            }
            let rules = if is_term(&step.op) { self.rules(&step) } else { Vec::new() };
            if !rules.is_empty() {
                probed.push(self.event(Event::Use(rules), None));
            }
            if !self.sees_values {
                self.descend(&mut step.op, nested);
                probed.push(step);
                continue;
            }
            for (local, name) in self.variables(&step.op) {
                probed.push(self.event(Event::Saw(name), Some(Operand::Local(local))));
            }
            let term = self.files.text(step.span).to_owned();
            let result = step.op.dest().filter(|_| is_term(&step.op));
            if result.is_some() {
                probed.push(self.event(Event::Seek(term.clone()), None));
            }
            // One reference can take several steps, and only the last has its value.
            let mut rest = steps.as_slice().iter().take_while(|later| later.expr == step.expr);
            let result = result.filter(|_| !rest.any(|later| later.span == step.span && is_term(&later.op)));
            self.descend(&mut step.op, nested);
            probed.push(step);
            if let Some(result) = result {
                probed.push(self.event(Event::Saw(term), Some(Operand::Local(result))));
            }
        }
        probed
    }

    fn descend(&mut self, op: &mut Op, nested: bool) {
        match op {
            Op::Not(_, steps) | Op::Exists(steps) | Op::With { steps, .. } => {
                *steps = self.block(std::mem::take(steps), true);
            }
            Op::Or(alternatives) => alternatives.iter_mut().for_each(|one| self.descend(&mut one.op, true)),
            Op::Every(_, steps) => {
                let every = self.at;
                *steps = self.block(std::mem::take(steps), nested);
                if !nested {
                    steps.push(self.step(Probe::Within(every, Event::Passed), None));
                }
            }
            _ => {}
        }
    }

    /// The user's variables that the step uses whole.
    fn variables(&self, op: &Op) -> Vec<(Local, String)> {
        // The first operand of a lookup or a loop is the collection, which is not used whole.
        let indexed = usize::from(matches!(op, Op::Get(_, Origin::Value(_), _) | Op::Each(_)));
        let operands = if matches!(op, Op::Collect { .. }) { Vec::new() } else { op.operands() };
        let locals = operands.into_iter().skip(indexed).filter_map(Operand::local);
        locals.filter_map(|local| Some((local, self.locals[local].clone().filter(|name| name != "_")?))).collect()
    }

    fn rules(&self, step: &Step) -> Vec<RuleId> {
        let mut rules = Vec::new();
        crate::ir::core::walk(std::slice::from_ref(step), &mut |step| rules.extend(dependencies(self.tree, step)));
        rules
    }
}

/// Whether the step works out something that the user wrote and cannot read off the page.
fn is_term(op: &Op) -> bool {
    matches!(op, Op::Get(..) | Op::Rule(..) | Op::Document(..) | Op::Call(..) | Op::Collect { .. })
}
