//! From what the probes report to how each body fared.

use std::collections::{BTreeMap, BTreeSet};

use super::probes::{Event, Expression, Probe, Probes};
use crate::diagnostics::source::Span;
use crate::ir::table::{ProbeId, RuleId};
use crate::ir::tree::{RuleKind, Tree};
use crate::value::Value;

/// A loop can show a term any number of values, and call a function any number of times.
const MAX_VALUES: usize = 5;
const MAX_CALLS: usize = 16;
const MAX_ERRORS: usize = 1000;

/// The bodies that ran, for each rule, in the order written. The query is under `None`.
pub type Bodies = BTreeMap<Option<RuleId>, Vec<Tried>>;

/// One run of one body.
#[derive(Clone, Default)]
pub struct Tried {
    /// `None` for the query.
    pub rule: Option<RuleId>,
    pub span: Span,
    /// The first value that it gave.
    pub held: Option<Value>,
    /// The expressions that led to that value or, if there is none, the furthest that failed.
    pub reached: Vec<Reached>,
    /// Of a body that held: the furthest expression that failed in another turn of its loops.
    pub missed: Option<Reached>,
}

#[derive(Clone, Default)]
pub struct Reached {
    pub expression: Expression,
    /// Each term and its values. One with none was undefined.
    pub saw: Vec<(String, Vec<Value>)>,
    pub rules: Vec<RuleId>,
    /// The bodies of the functions that it called.
    pub calls: Vec<Tried>,
    /// The latest builtin that gave an error in it, and the message.
    pub error: Option<(&'static str, String)>,
}

struct Running {
    depth: usize,
    tried: Tried,
    /// The expressions that have held so far, then the one under way.
    path: Vec<Reached>,
    failed: Option<Reached>,
}

pub struct Trace {
    probes: Probes,
    running: Vec<Running>,
    /// The latest run of each body that is no function's. A rule is evaluated once, however often it is used.
    finished: BTreeMap<(Option<RuleId>, Span), Tried>,
    visited: BTreeSet<Span>,
    latest_call: Option<Span>,
    /// Each call that gave an error, with its builtin and the message.
    errors: Vec<(Span, &'static str, String)>,
}

impl Trace {
    pub fn new(probes: Probes) -> Self {
        Self {
            probes,
            running: Vec::new(),
            finished: BTreeMap::new(),
            visited: BTreeSet::new(),
            latest_call: None,
            errors: Vec::new(),
        }
    }

    /// `depth` is how many units are running. A body that fails reports nothing: the depth shows that it has ended.
    pub fn report(&mut self, tree: &Tree, depth: usize, probe: ProbeId, value: &Value) {
        // Every deeper body has ended, and so has one at this depth if another starts here.
        let starts_body = matches!(self.probes[probe], Probe::Enter(..));
        self.end_from(tree, if starts_body { depth } else { depth + 1 });
        match (&self.probes[probe], self.running.last_mut()) {
            (&Probe::Enter(rule, span), _) => {
                let tried = Tried { rule, span, ..Tried::default() };
                self.running.push(Running { depth, tried, path: Vec::new(), failed: None });
            }
            (Probe::Held, Some(body)) if body.tried.held.is_none() => {
                body.tried.held = Some(value.clone());
                body.tried.reached = std::mem::take(&mut body.path);
            }
            (Probe::Held, Some(body)) => body.path.clear(),
            (Probe::Within(expression, event), Some(body)) => body.note(*expression, event, value),
            (&Probe::Visit(span), _) => _ = self.visited.insert(span),
            (&Probe::Call(span), _) => self.latest_call = Some(span),
            _ => {}
        }
    }

    /// The builtin that the body at `depth` has just called gave an error.
    pub fn builtin_failed(&mut self, tree: &Tree, depth: usize, builtin: &'static str, message: &str) {
        self.end_from(tree, depth + 1);
        if let Some(reached) = self.running.last_mut().and_then(|body| body.path.last_mut()) {
            reached.error = Some((builtin, message.into()));
        }
        if let Some(call) = self.latest_call.filter(|_| self.errors.len() < MAX_ERRORS) {
            self.errors.push((call, builtin, message.into()));
        }
    }

    fn end_from(&mut self, tree: &Tree, depth: usize) {
        while let Some(mut body) = self.running.pop_if(|body| body.depth >= depth) {
            body.back_to(0);
            if body.tried.held.is_none() {
                body.tried.reached.extend(body.failed);
            } else {
                body.tried.missed = body.failed;
            }
            let is_call = body.tried.rule.is_some_and(|rule| matches!(tree.rules[rule].kind, RuleKind::Function(_)));
            if !is_call {
                self.finished.insert((body.tried.rule, body.tried.span), body.tried);
            } else if let Some(caller) = self.running.last_mut().and_then(|caller| caller.path.last_mut())
                && caller.calls.len() < MAX_CALLS
            {
                caller.calls.push(body.tried);
            }
        }
    }

    /// Every expression and head that has a probe, and whether any evaluation has reached it.
    pub fn visits(&self) -> BTreeMap<Span, bool> {
        let visit = |(_, probe): (ProbeId, &Probe)| match probe {
            Probe::Visit(span) => Some((*span, self.visited.contains(span))),
            _ => None,
        };
        self.probes.iter().filter_map(visit).collect()
    }

    pub fn take_errors(&mut self) -> Vec<(Span, &'static str, String)> {
        std::mem::take(&mut self.errors)
    }

    /// Ends an evaluation, and leaves the trace ready for the next.
    pub fn finish(&mut self, tree: &Tree) -> Bodies {
        self.end_from(tree, 0);
        let mut by_rule = BTreeMap::<_, Vec<_>>::new();
        for ((rule, _), tried) in std::mem::take(&mut self.finished) {
            by_rule.entry(rule).or_default().push(tried);
        }
        by_rule
    }
}

impl Running {
    /// The evaluation has gone back to before `order`, so the expression under way failed.
    fn back_to(&mut self, order: usize) {
        let mut left = self.path.split_off(self.path.partition_point(|reached| reached.expression.order < order));
        if let Some(last) = left.pop()
            && self.failed.as_ref().is_none_or(|failed| failed.expression.order < last.expression.order)
        {
            self.failed = Some(last);
        }
    }

    fn note(&mut self, expression: Expression, event: &Event, value: &Value) {
        if matches!(event, Event::Passed) {
            self.path.retain(|reached| reached.expression.order <= expression.order);
            self.failed.take_if(|failed| failed.expression.order > expression.order);
            return;
        }
        let starts = matches!(event, Event::Start);
        self.back_to(if starts { expression.order } else { expression.order + 1 });
        if starts {
            self.path.push(Reached { expression, ..Reached::default() });
        }
        let Some(reached) = self.path.last_mut() else { return };
        match event {
            Event::Use(rules) => {
                let new: Vec<RuleId> = rules.iter().copied().filter(|rule| !reached.rules.contains(rule)).collect();
                reached.rules.extend(new);
            }
            Event::Seek(term) => reached.see(term, None),
            Event::Saw(term) => reached.see(term, Some(value)),
            Event::Start | Event::Passed => {}
        }
    }
}

impl Reached {
    fn see(&mut self, term: &str, value: Option<&Value>) {
        match self.saw.iter_mut().find(|(known, _)| known == term) {
            Some((_, values)) => {
                let new = value.filter(|value| values.len() < MAX_VALUES && !values.contains(value));
                values.extend(new.cloned());
            }
            None => self.saw.push((term.into(), value.into_iter().cloned().collect())),
        }
    }
}
