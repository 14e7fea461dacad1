//! What each part of a linked policy can lead to. It says what to compute at load, and whether that still holds
//! under a `with`.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::linked::Linked;
use super::run::Run;
use crate::check::dependencies;
use crate::check::program::Program;
use crate::ir::core::{self, Callee, Op, Operand, Step};
use crate::ir::stored::PathPattern;
use crate::ir::table::{BuiltinId, HelperId, LookupId, LoopIndexId, RuleId};
use crate::plan::Rewrites;
use crate::plan::operations::{ConstantCollection, Lookup, LoopSource, Operation, Reading};
use crate::value::Value;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// All of a rule, or a function.
    Rule(RuleId),
    Part(LookupId),
    /// A helper whose value is kept.
    Once(HelperId),
    Helper(HelperId),
    Index(LoopIndexId),
    /// A builtin that some `with` replaces.
    Builtin(BuiltinId),
    Stored(PathPattern, Unpacking),
}

/// Whether the large nodes at a path are unpacked at load.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unpacking {
    Never,
    /// A loop goes over all of one, which is quicker on values.
    IfThereIsRoom,
    Always,
}

/// Collects needs, each once, in the order in which steps meet them.
#[derive(Default)]
pub struct NeedList {
    seen: BTreeSet<Need>,
    pub found: Vec<Need>,
}

impl NeedList {
    pub fn add(&mut self, need: Need) {
        if self.seen.insert(need.clone()) {
            self.found.push(need);
        }
    }

    pub fn add_steps(&mut self, steps: &[Step], program: &Program, rewrites: &Rewrites, replaced: &HashSet<Callee>) {
        core::walk(steps, &mut |step| match &step.op {
            Op::Planned(_, operation, _) => self.add_operation(&rewrites.operations[*operation]),
            Op::Call(_, callee @ Callee::Builtin(id), _) if replaced.contains(callee) => self.add(Need::Builtin(*id)),
            Op::Document(_, path) => {
                self.add(Need::Stored(pattern(path), Unpacking::Always));
                for rule in dependencies(&program.tree, step) {
                    let keys = path.len().saturating_sub(program.tree.rules[rule].path.len());
                    let lookup = Lookup::of_first_keys(program, rule, keys);
                    let part = lookup.and_then(|lookup| rewrites.lookup_ids.get(&lookup));
                    self.add(part.map_or(Need::Rule(rule), |part| Need::Part(*part)));
                }
            }
            other => {
                if let Op::Keys(_, path) = other {
                    self.add(Need::Stored(pattern(path), Unpacking::Never));
                }
                dependencies(&program.tree, step).into_iter().for_each(|rule| self.add(Need::Rule(rule)));
            }
        });
    }

    fn add_operation(&mut self, operation: &Operation) {
        let inside = |keys: &PathPattern, depth| [keys.clone(), vec![None; depth]].concat();
        match operation {
            Operation::Part(lookup) => self.add(Need::Part(*lookup)),
            Operation::Once(helper) => self.add(Need::Once(*helper)),
            Operation::Read(path, Reading::Value | Reading::Members(_)) => {
                self.add(Need::Stored(path.keys.clone(), Unpacking::Always))
            }
            Operation::Read(path, Reading::Member { depth }) => {
                self.add(Need::Stored(inside(&path.keys, *depth), Unpacking::Always))
            }
            Operation::Read(path, _) => self.add(Need::Stored(path.keys.clone(), Unpacking::Never)),
            Operation::Open(plan) => {
                if let LoopSource::Stored(path) = &plan.source {
                    self.add(Need::Stored(inside(&path.keys, 1), Unpacking::Always));
                    if plan.tests.is_empty() {
                        self.add(Need::Stored(path.keys.clone(), Unpacking::IfThereIsRoom));
                    }
                }
                for test in &plan.tests {
                    self.add(Need::Index(test.index));
                    self.add(Need::Helper(test.probes));
                }
            }
            Operation::Batch(_) | Operation::Builtin(_) | Operation::Loop(_) | Operation::Join(_) => {}
        }
    }
}

fn pattern(path: &[Operand]) -> PathPattern {
    path.iter().map(|key| key.constant().cloned()).collect()
}

impl Linked {
    pub fn needs_of(&self, need: &Need) -> Vec<Need> {
        match need {
            Need::Rule(rule) => self.rules[*rule].needs.clone(),
            Need::Part(lookup) => self.lookups[*lookup].needs.clone(),
            Need::Once(helper) | Need::Helper(helper) => self.helpers[*helper].needs.clone(),
            Need::Index(index) => {
                let plan = &self.indexes[*index].plan;
                let collection = plan.constant.as_ref().map(|collection| match collection {
                    ConstantCollection::Computed(helper) => Need::Helper(*helper),
                    ConstantCollection::Stored(path) => {
                        Need::Stored(path.iter().cloned().map(Some).collect(), Unpacking::Never)
                    }
                });
                collection.into_iter().chain([Need::Helper(plan.keys)]).collect()
            }
            Need::Builtin(_) | Need::Stored(..) => Vec::new(),
        }
    }
}

impl Run {
    /// Whether what was computed for it at load holds in the current frame.
    #[inline]
    pub fn is_as_loaded(&self, need: &Need) -> bool {
        self.unmodified.get() || !self.is_affected(need)
    }

    #[cold]
    fn is_affected(&self, need: &Need) -> bool {
        // It is taken as affected while it is looked at, since an object rule can lead to itself.
        if let Some(known) = self.workspace.borrow_mut().memo.affected.get(need) {
            return *known;
        }
        self.workspace.borrow_mut().memo.affected.insert(need.clone(), true);
        let is_affected =
            self.is_replaced(need) || self.linked.needs_of(need).iter().any(|next| self.is_affected(next));
        self.workspace.borrow_mut().memo.affected.insert(need.clone(), is_affected);
        is_affected
    }

    /// Whether a `with` replaces it, or some of it.
    pub fn is_replaced(&self, need: &Need) -> bool {
        let frame = self.frame.borrow();
        let is_call_replaced = |callee| frame.calls.iter().any(|(replaced, ..)| *replaced == callee);
        let is_rule_replaced = |rule: RuleId| {
            let path = &self.linked.program.tree.rules[rule].path;
            is_call_replaced(Callee::Function(rule)) || frame.overlaps(path.iter().map(Some))
        };
        match need {
            Need::Rule(rule) => is_rule_replaced(*rule),
            Need::Part(lookup) => is_rule_replaced(self.linked.lookups[*lookup].rule),
            Need::Builtin(id) => is_call_replaced(Callee::Builtin(*id)),
            Need::Stored(path, _) => frame.overlaps(path.iter().map(Option::<Value>::as_ref)),
            Need::Once(_) | Need::Helper(_) | Need::Index(_) => false,
        }
    }
}
