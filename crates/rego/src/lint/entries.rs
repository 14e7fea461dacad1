//! Which rules the contract's caller asks for. The rest may serve other callers, and are left alone.

use super::contract::{Contract, Shape};
use super::names::nearest;
use crate::check::program::Program;
use crate::ir::core::{self, Op, Operand, Origin, Step, Target};
use crate::ir::table::{RuleId, Table};
use crate::ir::tree::RuleHead;
use crate::value::{Value, as_str};

pub struct Entries {
    /// Those that no rule needs, and that were written for the caller although they are not its decision.
    pub guessed: Vec<RuleId>,
    /// Whether a rule outside the decision needs this one.
    pub is_shared: Table<RuleId, bool>,
    /// Whether any rule but a test needs this one.
    pub is_helper: Table<RuleId, bool>,
    /// What a `with` outside the tests gives a value.
    pub replaced: Vec<Target>,
}

pub fn is_test(head: &RuleHead) -> bool {
    let mut package = head.path.iter().take(head.package).filter_map(as_str);
    head.is_named("test_") || head.is_named("todo_test_") || package.any(|name| name.ends_with("_test"))
}

/// Whether the keys lead to or through one of `paths`.
pub fn is_under<'k>(keys: impl Iterator<Item = Option<&'k Value>> + Clone, paths: &[&[&str]]) -> bool {
    paths.iter().any(|path| {
        let mut keys = keys.clone();
        path.iter().all(|name| keys.next().flatten().and_then(as_str) == Some(name))
    })
}

/// Whether the keys would lead to or through one of `paths`, were they spelt right.
fn is_misspelt(keys: &[Operand], paths: &[&[&str]]) -> bool {
    let is_near = |(key, name): (&Operand, &&str)| {
        key.constant().and_then(as_str).and_then(|key| nearest(key, [*name])).is_some()
    };
    paths.iter().any(|path| path.len() <= keys.len() && keys.iter().zip(*path).all(is_near))
}

/// Whether these rules read any member of the contract's input, even a misspelt one, or the whole of it.
pub fn read_any_member(program: &Program, contract: &Contract, rules: &[RuleId]) -> bool {
    let Shape::Record(members) = &contract.input else { return true };
    let is_member = |name| nearest(name, members.iter().map(|(name, _)| *name)).is_some();
    let mut reads = false;
    for body in program.graph.closure(rules.to_vec()).into_iter().flat_map(|rule| program.bodies(rule)) {
        core::walk(&body.steps, &mut |step| {
            if let Op::Get(_, Origin::Input, keys) = &step.op {
                reads = reads || keys.first().and_then(Operand::constant).and_then(as_str).is_none_or(is_member);
            }
        });
    }
    reads
}

pub fn replaces_input(step: &Step) -> bool {
    let Op::With { changes, .. } = &step.op else { return false };
    changes.iter().any(|(target, _)| matches!(target, Target::Input(path) if path.is_empty()))
}

impl Entries {
    /// `decision` has the rules of the document that is asked for.
    pub fn find(program: &Program, contract: &Contract, decision: &[RuleId]) -> Self {
        let Program { tree, graph, .. } = program;
        let mut has_sign = tree.rules.map(|_, _| false);
        let mut is_helper = has_sign.clone();
        let mut in_decision = has_sign.clone();
        let mut is_shared = has_sign.clone();
        let mut replaced = Vec::new();
        graph.closure(decision.to_vec()).into_iter().for_each(|rule| in_decision[rule] = true);
        decision.iter().for_each(|rule| has_sign[*rule] = true);
        // OPA's own callers, such as the decision log's mask, ask for the rules of `system`.
        let is_system = |rule: RuleId| tree.rules[rule].path.first().and_then(as_str) == Some("system");
        let served: Vec<RuleId> = graph.order.iter().copied().filter(|rule| !is_test(&tree.rules[*rule])).collect();
        for &rule in &served {
            let mut reads_sign = has_sign[rule];
            for body in program.bodies(rule) {
                core::walk(&body.steps, &mut |step| match &step.op {
                    Op::Get(_, Origin::Input, keys) => {
                        reads_sign = reads_sign
                            || is_under(keys.iter().map(Operand::constant), contract.signs)
                            || !in_decision[rule] && is_misspelt(keys, contract.signs);
                    }
                    Op::With { changes, .. } => replaced.extend(changes.iter().map(|(target, _)| target.clone())),
                    _ => {}
                });
            }
            has_sign[rule] = reads_sign || graph.needs[rule].iter().any(|needed| has_sign[*needed]);
            graph.needs[rule].iter().for_each(|needed| is_helper[*needed] = true);
        }
        let others: Vec<RuleId> = served.into_iter().filter(|rule| !is_helper[*rule] && !in_decision[*rule]).collect();
        graph.closure(others.clone()).into_iter().for_each(|rule| is_shared[rule] = true);
        let guessed = others.into_iter().filter(|rule| has_sign[*rule] && !is_system(*rule)).collect();
        Self { guessed, is_shared, is_helper, replaced }
    }
}
