//! The work that is done at load so that no request has to: unpacking data, constant rules, and indexes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::builtins::context::{Call, Environment, EvalLimits};
use crate::diagnostics::error::{ErrorCode, EvalError};
use crate::diagnostics::source::{CompileError, Span};
use crate::ir::core::{Callee, Op, Step};
use crate::ir::stored::{PathPattern, large_nodes, overlaps, unpacked_size};
use crate::ir::table::{LoopIndexId, RuleId};
use crate::ir::tree::{RuleKind, show_path};
use crate::policy::compile::Policy;
use crate::value::Value;
use crate::vm::{Goal, Need, Unpacking};

/// For a rule that requests need all of. One that passes these could never be computed in a request.
const NEEDED_RULE: EvalLimits = EvalLimits { time: Duration::from_secs(10), memory: 1 << 30 };
/// For an index, or a table inside a body. Without it, each request that gets there does the work.
const TABLE: EvalLimits = EvalLimits { time: Duration::from_secs(10), memory: 256 << 20 };
/// For a rule that is only asked by key, or only by other constant rules.
const SPARE_RULE: EvalLimits = EvalLimits { time: Duration::from_secs(1), memory: 32 << 20 };
/// Once the work that requests can do without has taken this much time, no more of it is started.
const MAX_SPENT_TIME: Duration = Duration::from_secs(10);
const SHARED_INDEX_USES: usize = 3;
/// Data that is only looped over is unpacked if it takes no more than this.
const MAX_SPARE_UNPACKED: usize = 128 << 20;

/// Who needs something.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NeededBy {
    Requests,
    Loading,
}

struct Precomputation<'a> {
    policy: &'a Policy,
    visited: BTreeSet<(Need, NeededBy)>,
    index_uses: BTreeMap<LoopIndexId, usize>,
    held_at_start: isize,
    spent_time: Duration,
    /// The rules that requests need, and that end in a conflict.
    conflicts: BTreeMap<RuleId, EvalError>,
    refusals: Vec<CompileError>,
}

impl Policy {
    /// Computes, once for all of them, what the policy's tests need that reads no input.
    pub fn prepare_tests(&self) {
        let tests = self.linked.program.tree.rules.iter().filter(|(_, head)| head.is_named("test_"));
        let needed = tests.flat_map(|(test, _)| self.linked.program.graph.needs[test].iter().copied());
        // A test that needs what cannot be computed fails by itself.
        _ = self.precompute(&needed.collect::<Vec<_>>());
    }

    /// Does the work that `roots` lead to. Gives the reasons, if there are any, why they cannot be served.
    pub(crate) fn precompute(&self, roots: &[RuleId]) -> Vec<CompileError> {
        let mut work = Precomputation {
            policy: self,
            visited: BTreeSet::new(),
            held_at_start: (self.linked.host.held_by_thread)().wrapping_sub(self.precomputed.load(Ordering::Relaxed)),
            index_uses: BTreeMap::new(),
            spent_time: Duration::ZERO,
            conflicts: BTreeMap::new(),
            refusals: Vec::new(),
        };
        roots.iter().for_each(|root| work.visit(&Need::Rule(*root), NeededBy::Requests));
        if let Some((rule, error)) = work.conflict_in_every_answer(roots) {
            work.refuse_rule(rule, &error);
        }
        self.precomputed.store(work.held(), Ordering::Relaxed);
        work.refusals
    }
}

impl Precomputation<'_> {
    fn visit(&mut self, need: &Need, by: NeededBy) {
        // An index pays at load too, if several constants search the same collection.
        if let (Need::Index(index), NeededBy::Loading) = (need, by) {
            let uses = self.index_uses.entry(*index).or_default();
            *uses += 1;
            if *uses == SHARED_INDEX_USES {
                return self.visit(need, NeededBy::Requests);
            }
        }
        if !self.visited.insert((need.clone(), by)) {
            return;
        }
        let linked = &*self.policy.linked;
        let is_for_requests = by == NeededBy::Requests;
        let is_settled = match need {
            Need::Stored(path, unpacking) => return self.unpack(path, *unpacking, by),
            Need::Rule(rule) if linked.rules[*rule].constant && is_for_requests => self.needed_rule(*rule),
            Need::Rule(rule) if linked.rules[*rule].constant => self.attempt(need, SPARE_RULE),
            Need::Once(helper) if linked.helpers[*helper].constant => {
                self.attempt(need, if is_for_requests { TABLE } else { SPARE_RULE })
            }
            Need::Index(index) if linked.indexes[*index].plan.constant.is_some() && is_for_requests => {
                self.attempt(need, TABLE)
            }
            Need::Part(lookup) if linked.rules[linked.lookups[*lookup].rule].constant && is_for_requests => {
                let lookup = &linked.lookups[*lookup];
                self.attempt(&Need::Rule(lookup.rule), SPARE_RULE) && linked.stands_in_for(lookup)
            }
            _ => false,
        };
        if !is_settled {
            self.visit_inside(need, by);
        }
    }

    fn visit_inside(&mut self, need: &Need, by: NeededBy) {
        self.policy.linked.needs_of(need).iter().for_each(|next| self.visit(next, by));
    }

    /// Computes what requests can also do without. True if it is there now.
    fn attempt(&mut self, need: &Need, limits: EvalLimits) -> bool {
        if self.spent_time > MAX_SPENT_TIME {
            return false;
        }
        // Half is left for the rest of the policy.
        let limits = EvalLimits { memory: limits.memory.min(self.room() / 2), ..limits };
        let before = self.spent_time;
        let began = Instant::now();
        let is_there = self.compute(need, limits).is_ok();
        self.spent_time = before + began.elapsed();
        is_there
    }

    fn needed_rule(&mut self, rule: RuleId) -> bool {
        let limits = EvalLimits { memory: NEEDED_RULE.memory.min(self.room()), ..NEEDED_RULE };
        match self.compute(&Need::Rule(rule), limits) {
            Ok(()) => return true,
            Err(error @ (EvalError::TimeLimit(_) | EvalError::MemoryLimit(_) | EvalError::NoRoom)) => {
                self.refuse_rule(rule, &error)
            }
            // As in OPA, the error belongs to the requests that reach the rule.
            Err(error) => _ = self.conflicts.insert(rule, error),
        }
        false
    }

    fn compute(&mut self, need: &Need, limits: EvalLimits) -> Result<(), EvalError> {
        let linked = &*self.policy.linked;
        // The tests and the decision are prepared one after the other.
        if let Some(earlier) = linked.earlier_attempt(need, limits.time) {
            return earlier;
        }
        self.visit_inside(need, NeededBy::Loading);
        let environment = Arc::new(Environment { limits, ..Environment::default() });
        let entry = self.policy.goal(Goal::Constant(need.clone()));
        entry
            .evaluate_here(&Value::Undefined, &environment, Call::default())
            .map(drop)
            .inspect_err(|error| linked.note_failure(need, limits.time, error))
    }

    fn unpack(&mut self, path: &PathPattern, unpacking: Unpacking, by: NeededBy) {
        let linked = &*self.policy.linked;
        let room = match (unpacking, by) {
            (Unpacking::Always, _) => self.room(),
            (Unpacking::IfThereIsRoom, NeededBy::Requests) => MAX_SPARE_UNPACKED.min(self.room() / 4),
            _ => return,
        };
        let mut nodes = large_nodes(&linked.data, path);
        nodes.retain(|node| linked.unpacked.get(node).is_none());
        let size: usize = nodes.iter().map(unpacked_size).sum();
        if size <= room {
            nodes.iter().for_each(|node| _ = linked.unpacked.keep(node));
        } else if unpacking == Unpacking::Always {
            let start: Vec<Value> = path.iter().map_while(Clone::clone).collect();
            let message = format!(
                "{} is used whole, which takes up to {} MiB of memory where {} MiB are free: look up its members or loop over them",
                show_path("data", &start),
                size >> 20,
                room >> 20
            );
            self.refusals.push(self.first_read(&start).error(ErrorCode::Unsupported, message));
        }
    }

    /// The first rule that reads base data at, above or under `path`.
    fn first_read(&self, path: &[Value]) -> Span {
        let program = &self.policy.linked.program;
        let is_there = |read: &PathPattern| overlaps(read.iter().map(Option::as_ref), path);
        let mut rules = program.tree.rules.iter();
        rules
            .find(|(rule, _)| program.data_reads(*rule).iter().any(is_there))
            .map(|(_, head)| head.span)
            .unwrap_or_default()
    }

    /// By this work, and by that for the policy's other documents.
    fn held(&self) -> isize {
        (self.policy.linked.host.held_by_thread)().wrapping_sub(self.held_at_start)
    }

    /// How much more memory this work may take.
    fn room(&self) -> usize {
        let held = self.held();
        self.policy.memory.map_or(usize::MAX, |limit| limit.saturating_sub(usize::try_from(held).unwrap_or(0)))
    }

    fn refuse_rule(&mut self, rule: RuleId, error: &EvalError) {
        let tree = &self.policy.linked.program.tree;
        let message = format!("rule {} reads no input, and cannot be computed: {error}", tree.name(rule));
        self.refusals.push(tree.rules[rule].span.error(ErrorCode::Unsupported, message));
    }

    /// The conflict that keeps the root from ever allowing, if there is one.
    fn conflict_in_every_answer(&self, roots: &[RuleId]) -> Option<(RuleId, EvalError)> {
        let [root] = roots else { return None };
        self.conflicts.first_key_value()?;
        let program = &self.policy.linked.program;
        let denies = |value: &Value| *value == Value::Bool(false) || value["allowed"] == Value::Bool(false);
        let mut defaults = program.definitions[*root].iter().filter(|one| one.default).flat_map(|one| &one.branches);
        if !defaults.all(|default| default.value.constant().is_some_and(denies)) {
            return None;
        }
        let mut blocked_by: BTreeMap<RuleId, RuleId> = BTreeMap::new();
        for rule in program.graph.closure(vec![*root]) {
            let cause = |step: &Step| match &step.op {
                Op::Rule(_, needed) | Op::Call(_, Callee::Function(needed), _) => blocked_by.get(needed).copied(),
                Op::Not(_, steps) => match steps.first()?.op {
                    Op::Rule(_, needed) => self.conflicts.contains_key(&needed).then_some(needed),
                    _ => None,
                },
                _ => None,
            };
            // A rule that gives a default or an empty collection still lets a body that reads it hold.
            let is_single = matches!(program.tree.rules[rule].kind, RuleKind::Complete | RuleKind::Function(_));
            let counted = program.definitions[rule].iter().filter(|definition| rule != *root || !definition.default);
            let causes =
                counted.flat_map(|definition| &definition.branches).map(|body| body.steps.iter().find_map(cause));
            let first = causes.collect::<Option<Vec<_>>>().and_then(|causes| causes.first().copied());
            let own = self.conflicts.contains_key(&rule).then_some(rule);
            blocked_by.extend(own.or(first.filter(|_| is_single)).map(|cause| (rule, cause)));
        }
        let cause = *blocked_by.get(root)?;
        Some((cause, self.conflicts.get(&cause)?.clone()))
    }
}
