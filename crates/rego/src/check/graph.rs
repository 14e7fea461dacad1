//! Which rules each rule depends on, and an order in which each comes after them.

use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::CompileError;
use crate::ir::core::{self, Callee, Definitions, Op, Operand, Replacement, Step};
use crate::ir::table::{RuleId, Table};
use crate::ir::tree::Tree;

/// How many rules may wait on each other at once. Each takes a piece of the native stack.
pub const MAX_CHAIN: usize = 200;

pub struct Graph {
    pub needs: Table<RuleId, Vec<RuleId>>,
    pub order: Vec<RuleId>,
}

/// The rules that the step itself can evaluate.
pub fn dependencies(tree: &Tree, step: &Step) -> Vec<RuleId> {
    let reachable = |path: &[Operand], keys_only| {
        tree.reachable(&path.iter().map(Operand::constant).collect::<Vec<_>>(), keys_only)
    };
    match &step.op {
        Op::Rule(_, rule) | Op::Call(_, Callee::Function(rule), _) => vec![*rule],
        Op::Document(_, path) => reachable(path, false),
        Op::Keys(_, path) => reachable(path, true),
        Op::With { changes, .. } => {
            let functions = changes.iter().filter_map(|(_, replacement)| match replacement {
                Replacement::Call(Callee::Function(rule)) => Some(*rule),
                _ => None,
            });
            functions.collect()
        }
        _ => Vec::new(),
    }
}

impl Graph {
    pub fn new(tree: &Tree, definitions: &Definitions) -> Result<Self, CompileError> {
        let needs = definitions.map(|_, definitions| {
            let mut needs = Vec::new();
            for body in definitions.iter().flat_map(|definition| &definition.branches) {
                core::walk(&body.steps, &mut |step| needs.extend(dependencies(tree, step)));
            }
            needs.sort_unstable();
            needs.dedup();
            needs
        });
        let mut search =
            Search { tree, needs: &needs, chain: needs.map(|_, _| None), path: Vec::new(), order: Vec::new() };
        needs.iter().try_for_each(|(rule, _)| search.visit(rule).map(drop))?;
        let order = search.order;
        Ok(Self { needs, order })
    }

    /// The rules that `roots` can lead to, themselves included, each after those that it needs.
    pub fn closure(&self, mut roots: Vec<RuleId>) -> Vec<RuleId> {
        let mut reached = self.needs.map(|_, _| false);
        while let Some(rule) = roots.pop() {
            if !std::mem::replace(&mut reached[rule], true) {
                roots.extend(&self.needs[rule]);
            }
        }
        self.order.iter().copied().filter(|rule| reached[*rule]).collect()
    }
}

struct Search<'a> {
    tree: &'a Tree,
    needs: &'a Table<RuleId, Vec<RuleId>>,
    /// The length of the longest chain from each finished rule.
    chain: Table<RuleId, Option<usize>>,
    path: Vec<RuleId>,
    order: Vec<RuleId>,
}

impl Search<'_> {
    fn visit(&mut self, rule: RuleId) -> Result<usize, CompileError> {
        let tree = self.tree;
        let known = self.chain[rule];
        if self.path.len() + known.unwrap_or(1) > MAX_CHAIN {
            let message = format!("rules depend on each other more than {MAX_CHAIN} deep");
            return Err(tree.rules[rule].span.error(ErrorCode::Unsupported, message));
        }
        if let Some(length) = known {
            return Ok(length);
        }
        if let Some(start) = self.path.iter().position(|earlier| *earlier == rule) {
            let cycle: Vec<String> = self.path.iter().skip(start).chain([&rule]).map(|rule| tree.name(*rule)).collect();
            let message = format!("rule {} is recursive: {}", tree.name(rule), cycle.join(" -> "));
            return Err(tree.rules[rule].span.error(ErrorCode::Recursion, message));
        }
        self.path.push(rule);
        let mut longest = 0;
        for needed in &self.needs[rule] {
            longest = longest.max(self.visit(*needed)?);
        }
        self.path.pop();
        self.chain[rule] = Some(longest + 1);
        self.order.push(rule);
        Ok(longest + 1)
    }
}
