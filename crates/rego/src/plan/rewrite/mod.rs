//! Rewrites a copy of each body, just before it becomes bytecode, so that it computes no more than OPA would.
//!
//! | Pass | From | To |
//! |---|---|---|
//! | `references` | A loop in base data that reaches the target of a `with` | A read by the whole path, as in OPA |
//! | `groups` | A comprehension that OPA groups | The same, after a search of every group for conflicts |
//! | `keyed` | `rule[key]` | The rule's bodies, run with the key bound |
//! | `once` | A step with the same value in every turn, or in every evaluation | A value that is kept |
//! | `narrow` | A loop that compares each item with one value | A loop over the items that an index finds |
//! | `walks` | The array of all that `walk` finds | A loop that goes a batch at a time |
//! | `stored` | A read of base data | One that leaves large data packed |
//! | `members` | A read of a packed record | One that unpacks only the members that are used |
//! | `flat_loops` | A loop that only reads members and calls builtins | One host call |

mod closed;
mod flat_loops;
mod groups;
mod keyed;
mod members;
mod narrow;
mod once;
mod references;
mod signature;
mod stored;
mod walks;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
pub use keyed::KeyedBody;

use super::facts::{Behaviour, Facts};
use super::operations::{Helper, Lookup, LoopIndexPlan, LoopPlan, Operation};
use crate::builtins::{self, signatures};
use crate::check::program::Program;
use crate::diagnostics::source::Span;
use crate::ir::core::{self, Block, Body, Callee, Items, Op, Operand, Step};
use crate::ir::stored::{PathPattern, Unpacked};
use crate::ir::table::{HelperId, Local, LookupId, LoopIndexId, OperationId, Table};
use crate::value::{Data, Value};

/// What the rewritten bodies of one program refer to.
#[derive(Default)]
pub struct Rewrites {
    pub operations: Table<OperationId, Operation>,
    pub helpers: Table<HelperId, Helper>,
    pub indexes: Table<LoopIndexId, LoopIndexPlan>,
    pub lookups: Table<LookupId, Lookup>,
    pub lookup_ids: BTreeMap<Lookup, LookupId>,
}

pub struct Rewriter<'a> {
    program: &'a Program,
    facts: &'a Facts<'a>,
    data: &'a Data,
    unpacked: &'a Unpacked,
    /// The functions, and the paths under `data`, that some `with` replaces.
    replaced: &'a HashSet<Callee>,
    replaced_paths: Vec<Vec<Value>>,
    /// Without it, only what OPA's answers and the data's form need is done.
    optimises: bool,
    pub rewrites: Rewrites,
    /// Of the operations that run rules or helpers.
    behaviours: HashMap<OperationId, Behaviour>,
    /// So that the same steps in many rules make one helper, one kept value and one index.
    helper_ids: BTreeMap<Vec<Value>, HelperId>,
    once_ids: HashMap<HelperId, OperationId>,
    index_ids: HashMap<HelperId, Vec<LoopIndexId>>,
    has_large_nodes: BTreeMap<PathPattern, bool>,
}

/// When a body runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    AtLoad,
    AsAsked,
    /// It stands for a body that would run once, and runs for each key or item that it is given.
    ForEachKey,
}

/// The body that is being rewritten, apart from its steps.
struct Frame<'b> {
    locals: &'b mut Table<Local, Option<String>>,
    span: Span,
}

impl Frame<'_> {
    fn local(&mut self) -> Local {
        self.locals.push(None)
    }

    fn helper_body(&self, params: Vec<Local>, steps: Block, value: Operand) -> Body {
        Body { span: self.span, locals: self.locals.map(|_, _| None), params, steps, keys: Vec::new(), value }
    }
}

impl<'a> Rewriter<'a> {
    pub fn new(
        program: &'a Program,
        facts: &'a Facts<'a>,
        data: &'a Data,
        unpacked: &'a Unpacked,
        replaced: &'a HashSet<Callee>,
        optimises: bool,
    ) -> Self {
        Self {
            program,
            facts,
            data,
            unpacked,
            replaced,
            replaced_paths: program.replaced_paths(),
            optimises,
            rewrites: Rewrites::default(),
            behaviours: HashMap::default(),
            helper_ids: BTreeMap::new(),
            once_ids: HashMap::default(),
            index_ids: HashMap::default(),
            has_large_nodes: BTreeMap::new(),
        }
    }

    pub fn rewrite(&mut self, mut body: Body, runs: Runs) -> Body {
        self.reread_replaced(&mut body);
        self.find_conflicts_in_all_groups(&mut body);
        drop_unread_copies(&mut body);
        self.ask_by_key(&mut body);
        if self.optimises {
            self.keep_values(&mut body, runs);
            self.narrow_loops(&mut body);
        }
        self.finish(&mut body);
        body
    }

    /// The passes that a helper needs too.
    fn finish(&mut self, body: &mut Body) {
        self.stream_walks(body);
        self.read_stored(body);
        if self.optimises {
            self.unpack_only_read_members(body);
            self.bind_builtins(&mut body.steps);
            self.flatten_loops(body);
        }
    }

    fn bind_builtins(&mut self, steps: &mut Block) {
        for step in steps {
            step.op.inner_mut().into_iter().for_each(|inner| self.bind_builtins(inner));
            if let Some((dest, name, args)) = self.builtin_call(&step.op)
                && args.iter().any(|arg| arg.constant().is_some())
                && let Some(bound) = builtins::bind(name, &args.iter().map(Operand::constant).collect::<Vec<_>>())
            {
                step.op = Op::Planned(dest, self.rewrites.operations.push(Operation::Builtin(bound)), args.to_vec());
            }
        }
    }

    /// The result, name and arguments of a call of a builtin that no `with` replaces.
    fn builtin_call<'o>(&self, op: &'o Op) -> Option<(Local, &'static str, &'o [Operand])> {
        match op {
            Op::Call(dest, callee @ Callee::Builtin(id), args) if !self.replaced.contains(callee) => {
                Some((*dest, signatures::get(*id).name, args))
            }
            _ => None,
        }
    }

    fn behaviour(&self, steps: &[Step]) -> Behaviour {
        let mut found = self.facts.of(steps);
        core::walk(steps, &mut |step| {
            if let Op::Planned(_, operation, _) = &step.op {
                found = found.and(self.behaviours.get(operation).copied().unwrap_or_default());
            }
        });
        found
    }

    /// `prepare` runs the passes that the body has not had, unless an equal helper is known already.
    fn helper(&mut self, mut body: Body, collects: bool, prepare: impl FnOnce(&mut Self, &mut Body)) -> HelperId {
        let behaviour = self.behaviour(&body.steps);
        let signature = signature::of(&body, collects, behaviour.fallible);
        if let Some(known) = self.helper_ids.get(&signature) {
            return *known;
        }
        let is_constant = behaviour.varies().is_none() && body.params.is_empty();
        prepare(self, &mut body);
        self.finish(&mut body);
        let helper = self.rewrites.helpers.push(Helper { body, collects, is_constant });
        self.helper_ids.insert(signature, helper);
        helper
    }

    /// The operation that gives the kept value of a helper.
    fn once(&mut self, body: Body, prepare: impl FnOnce(&mut Self, &mut Body)) -> OperationId {
        let behaviour = self.behaviour(&body.steps);
        let helper = self.helper(body, false, prepare);
        let operation =
            *self.once_ids.entry(helper).or_insert_with(|| self.rewrites.operations.push(Operation::Once(helper)));
        self.behaviours.insert(operation, behaviour);
        operation
    }

    /// The steps that stand for the loop `like`: one over the batches of `plan`, and one over the items of each.
    fn batched_loop(
        &mut self,
        frame: &mut Frame,
        like: &Step,
        items: &Items,
        plan: LoopPlan,
        args: Vec<Operand>,
    ) -> Block {
        let open = self.rewrites.operations.push(Operation::Open(plan));
        let next = self.rewrites.operations.push(Operation::Batch(open));
        let batches = frame.local();
        let turn = Items { of: Operand::Local(batches), key: frame.local(), value: frame.local() };
        let batch = frame.local();
        let ops = [
            Op::Planned(batches, open, args),
            Op::Each(turn.clone()),
            Op::Planned(batch, next, vec![Operand::Local(turn.value)]),
            Op::Each(Items { of: Operand::Local(batch), ..items.clone() }),
        ];
        ops.into_iter().map(|op| like.with(op)).collect()
    }
}

/// How many times each local is read, by a step or as a result.
fn reads(body: &Body) -> HashMap<Local, usize> {
    core::read_counts(&body.steps, body.keys.iter().chain([&body.value]))
}

/// Each `_` is such a copy, and would make a loop's key or a walk's path look needed.
fn drop_unread_copies(body: &mut Body) {
    fn retain(steps: &mut Block, reads: &HashMap<Local, usize>) {
        steps.retain(|step| !matches!(step.op, Op::Copy(dest, _) if !reads.contains_key(&dest)));
        steps.iter_mut().filter_map(|step| step.op.inner_mut()).for_each(|inner| retain(inner, reads));
    }
    let reads = reads(body);
    retain(&mut body.steps, &reads);
}
