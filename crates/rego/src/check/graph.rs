//! Which rules each rule depends on, and an order in which each comes after them.

use super::keys::KnownKeys;
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::CompileError;
use crate::ir::core::{self, Body, Callee, Definition, Definitions, Op, Operand, Replacement, Step, Target};
use crate::ir::table::{RuleId, Table};
use crate::ir::tree::{RuleKind, Tree};
use crate::value::Value;

/// How many rules may wait on each other at once. Each takes a piece of the native stack.
pub const MAX_CHAIN: usize = 200;

pub struct Graph {
    pub needs: Table<RuleId, Vec<RuleId>>,
    pub order: Vec<RuleId>,
    /// Object rules of which one definition reads another, as `p[k].a if p[k].b` does. That is not in `needs`.
    pub reads_itself: Table<RuleId, bool>,
    /// `needs`, with the rules that each replaces by `with`. To OPA it depends on those too.
    mentions: Table<RuleId, Vec<RuleId>>,
    /// Each rule after those that it mentions.
    mention_order: Vec<RuleId>,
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

/// The rules that a `with` on `target` replaces, wholly or in part.
pub fn rules_at(tree: &Tree, target: &Target) -> Vec<RuleId> {
    match target {
        Target::Data(path) => tree.reachable(&Vec::from_iter(path.iter().map(Some)), false),
        Target::Call(Callee::Function(rule)) => vec![*rule],
        Target::Input(_) | Target::Call(Callee::Builtin(_)) => Vec::new(),
    }
}

/// The rules that any `with` in these definitions replaces.
pub fn replaced_by(tree: &Tree, definitions: &[Definition]) -> Vec<RuleId> {
    let mut replaced = Vec::new();
    for body in definitions.iter().flat_map(|definition| &definition.branches) {
        core::walk(&body.steps, &mut |step| {
            if let Op::With { changes, .. } = &step.op {
                replaced.extend(changes.iter().flat_map(|(target, _)| rules_at(tree, target)));
            }
        });
    }
    replaced
}

/// The rules that the body can evaluate. `is_read` says which of those on the way to a document count.
fn body_dependencies(tree: &Tree, body: &Body, is_read: impl Fn(RuleId, &[Option<Value>]) -> bool) -> Vec<RuleId> {
    let known = KnownKeys::of(body);
    let mut needs = Vec::new();
    core::walk(&body.steps, &mut |step| {
        let (Op::Document(_, keys) | Op::Keys(_, keys)) = &step.op else {
            return needs.extend(dependencies(tree, step));
        };
        for path in known.paths(keys) {
            let reached =
                tree.reachable(&Vec::from_iter(path.iter().map(Option::as_ref)), matches!(step.op, Op::Keys(..)));
            needs.extend(reached.into_iter().filter(|rule| is_read(*rule, &path)));
        }
    });
    needs
}

/// Whether the definitions of an object rule read only such others of it as do not read the rule themselves.
fn reads_only_other_parts(tree: &Tree, definitions: &Definitions, rule: RuleId) -> bool {
    let bodies = definitions[rule].iter().flat_map(|definition| &definition.branches);
    let readers: Vec<&Body> =
        bodies.filter(|body| body_dependencies(tree, body, |_, _| true).contains(&rule)).collect();
    let reaches_reader = |_, path: &[Option<Value>]| {
        let keys = path.get(tree.rules[rule].path.len()..).unwrap_or_default();
        readers.iter().any(|reader| reader.may_yield(keys.iter().map(Option::as_ref)))
    };
    tree.rules[rule].kind == RuleKind::Object
        && !readers.iter().any(|reader| body_dependencies(tree, reader, reaches_reader).contains(&rule))
}

impl Graph {
    pub fn new(tree: &Tree, definitions: &Definitions) -> Result<Self, CompileError> {
        let mut reads_itself = definitions.map(|_, _| false);
        let needs = definitions.map(|rule, own| {
            let bodies = own.iter().flat_map(|definition| &definition.branches);
            let mut needs: Vec<RuleId> = bodies.flat_map(|body| body_dependencies(tree, body, |_, _| true)).collect();
            needs.sort_unstable();
            needs.dedup();
            if needs.contains(&rule) && reads_only_other_parts(tree, definitions, rule) {
                reads_itself[rule] = true;
                needs.retain(|needed| *needed != rule);
            }
            needs
        });
        let mentions = needs.map(|rule, needed| [needed.clone(), replaced_by(tree, &definitions[rule])].concat());
        let mention_order = Search::order(tree, &mentions, &reads_itself)?;
        let order = Search::order(tree, &needs, &reads_itself)?;
        Ok(Self { needs, order, reads_itself, mentions, mention_order })
    }

    /// The rules that can lead to one of `roots` or replace it, themselves included.
    pub fn dependents(&self, mut roots: Vec<RuleId>) -> Vec<RuleId> {
        if roots.is_empty() {
            return roots;
        }
        let mut depends = self.needs.map(|_, _| false);
        roots.drain(..).for_each(|root| depends[root] = true);
        for &rule in &self.mention_order {
            depends[rule] = depends[rule] || self.mentions[rule].iter().any(|needed| depends[*needed]);
        }
        self.order.iter().copied().filter(|rule| depends[*rule]).collect()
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
    reads_itself: &'a Table<RuleId, bool>,
    /// The length of the longest chain from each finished rule.
    chain: Table<RuleId, Option<usize>>,
    path: Vec<RuleId>,
    order: Vec<RuleId>,
}

impl<'a> Search<'a> {
    /// The rules, each after those that it needs.
    fn order(
        tree: &'a Tree,
        needs: &'a Table<RuleId, Vec<RuleId>>,
        reads_itself: &'a Table<RuleId, bool>,
    ) -> Result<Vec<RuleId>, CompileError> {
        let chain = needs.map(|_, _| None);
        let mut search = Self { tree, needs, reads_itself, chain, path: Vec::new(), order: Vec::new() };
        needs.iter().try_for_each(|(rule, _)| search.visit(rule).map(drop))?;
        Ok(search.order)
    }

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
        // A rule that reads itself is on the stack twice.
        let length = longest + 1 + usize::from(self.reads_itself[rule]);
        self.chain[rule] = Some(length);
        self.order.push(rule);
        Ok(length)
    }
}
