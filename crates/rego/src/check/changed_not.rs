//! Finds each `not` whose meaning changes when plain `import future.keywords` turns on the new `not`.
//!
//! The old `not` has its operands worked out before it, and fails if one is undefined. The new one covers them,
//! and then holds. So the two differ just where such an operand can be undefined:
//!
//! ```rego
//! not startswith(input.path, "/admin")  # differs when there is no path
//! not input.role == "guest"             # the same: both sides of `==` were always covered
//! ```

use crate::builtins::signatures;
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Body, Callee, Definitions, Negation, Op, Operand, Origin, Step};
use crate::ir::table::RuleId;
use crate::ir::tree::{RuleKind, Tree};

/// Builtins that have a value for any arguments, besides the `is_…` family.
const TOTAL: [&str; 10] = [
    "equal",
    "neq",
    "lt",
    "lte",
    "gt",
    "gte",
    "type_name",
    "internal.member_2",
    "internal.member_3",
    "internal.template_string",
];

/// The expressions that change, in the bodies that `is_affected` accepts.
pub fn changed_negations(tree: &Tree, definitions: &Definitions, is_affected: impl Fn(&Body) -> bool) -> Vec<Span> {
    let mut finder = NegationFinder { tree, definitions, passed: Vec::new(), found: Vec::new() };
    let bodies = definitions.iter().flat_map(|(_, all)| all).flat_map(|definition| &definition.branches);
    bodies.filter(|body| is_affected(body)).for_each(|body| finder.block(&body.steps));
    finder.found.sort_unstable();
    finder.found.dedup();
    finder.found
}

struct NegationFinder<'a> {
    tree: &'a Tree,
    definitions: &'a Definitions,
    /// The steps that have held on the way to the current one.
    passed: Vec<&'a Op>,
    found: Vec<Span>,
}

impl<'a> NegationFinder<'a> {
    fn block(&mut self, steps: &'a [Step]) {
        let outer = self.passed.len();
        for step in steps {
            self.step(step);
            self.passed.push(&step.op);
        }
        self.passed.truncate(outer);
    }

    fn step(&mut self, step: &'a Step) {
        match &step.op {
            Op::Not(Negation::Whole { operands }, steps) => {
                if !steps.iter().take(*operands).all(|operand| self.always_holds(&operand.op)) {
                    self.found.push(step.expr);
                }
                self.block(steps);
            }
            Op::Not(Negation::Body { was_set: true }, _) => self.found.push(step.expr),
            // These did not parse before, so they had no other meaning.
            Op::Not(Negation::Body { .. }, _) | Op::Exists(_) | Op::Or(_) => {}
            Op::With { steps, .. } => {
                let unmodified = std::mem::take(&mut self.passed);
                self.block(steps);
                self.passed = unmodified;
            }
            other => self.block(other.inner().map_or(&[], Vec::as_slice)),
        }
    }

    fn always_holds(&self, op: &Op) -> bool {
        match op {
            Op::Copy(..) | Op::Array(..) | Op::Set(..) | Op::Object(..) | Op::Collect { .. } => true,
            Op::Get(_, Origin::Input, path) if path.is_empty() => true,
            Op::Call(_, Callee::Builtin(id), _) => {
                let name = signatures::get(*id).name;
                name.starts_with("is_") || TOTAL.contains(&name)
            }
            Op::Rule(_, rule) | Op::Call(_, Callee::Function(rule), _) if self.always_has_value(*rule) => true,
            Op::Document(_, path) if self.is_whole_object(path) => true,
            _ => self.passed.iter().any(|earlier| implies(earlier, op)),
        }
    }

    /// A package, or a rule that builds an object.
    fn is_whole_object(&self, path: &[Operand]) -> bool {
        let keys = core::constant_path(path);
        keys.is_some_and(|keys| {
            self.tree.find(&keys).is_some() && self.tree.first_rule(&keys).is_none_or(|(_, rest)| rest.is_empty())
        })
    }

    fn always_has_value(&self, rule: RuleId) -> bool {
        let is_literal = |step: &Step| {
            matches!(step.op, Op::Copy(..) | Op::Array(..) | Op::Set(..) | Op::Object(..) | Op::Collect { .. })
        };
        let mut bodies = self.definitions[rule].iter().flat_map(|definition| &definition.branches);
        self.tree.rules[rule].kind == RuleKind::Set || bodies.any(|body| body.steps.iter().all(is_literal))
    }
}

/// Whether `later` has a value wherever `earlier` had one.
fn implies(earlier: &Op, later: &Op) -> bool {
    match (earlier, later) {
        (Op::Rule(_, earlier), Op::Rule(_, later)) => earlier == later,
        (Op::Get(_, origin, longer), Op::Get(_, same, path)) => origin == same && longer.starts_with(path),
        _ => false,
    }
}
