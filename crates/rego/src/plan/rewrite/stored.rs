//! Reads of base data. A large packed node stays packed if the body only looks into it, counts it or loops over it.
//!
//! ```rego
//! users := data.users          # only tests that it is there
//! users[input.user].active     # unpacks one member of one user
//! ```

use foldhash::{HashMap, HashSet};

use super::{Frame, Rewriter, reads};
use crate::ir::core::{self, Block, Body, Op, Operand, Origin, Step};
use crate::ir::stored::{large_nodes, stored_child};
use crate::ir::table::{Local, RuleId};
use crate::plan::operations::{LoopPlan, LoopSource, Operation, Reading, StoredPath};
use crate::value::{Data, Value};

/// A node of no more packed bytes that a constant path leads to is unpacked at load, since values are quicker to read.
const MODEST_NODE: usize = if cfg!(test) { 128 } else { 256 << 10 };

/// A place in base data.
#[derive(Clone)]
struct Reference {
    keys: Vec<Operand>,
    /// How many of the keys were written in a reference that starts with `data`.
    written: usize,
}

impl Reference {
    fn computed_keys(&self) -> Vec<Operand> {
        self.keys.iter().filter(|key| key.local().is_some()).cloned().collect()
    }
}

struct Reader<'b> {
    frame: Frame<'b>,
    reads: HashMap<Local, usize>,
    /// The locals whose value some step needs.
    read_whole: HashSet<Local>,
    /// The locals that only stand for their place.
    references: HashMap<Local, Reference>,
    /// Of the arrays that the body writes out.
    lengths: HashMap<Local, usize>,
}

impl Reader<'_> {
    /// How many keys this argument of `object.get` stands for, as far as that is known.
    fn path_length(&self, key: &Operand) -> usize {
        match key {
            Operand::Const(Value::Array(keys)) => keys.len(),
            Operand::Const(_) => 1,
            Operand::Local(local) => self.lengths.get(local).copied().unwrap_or(1),
        }
    }
}

impl Rewriter<'_> {
    pub(super) fn read_stored(&mut self, body: &mut Body) {
        let read_whole = self.read_whole(body);
        let reads = reads(body);
        let frame = Frame { locals: &mut body.locals, span: body.span };
        let mut reader =
            Reader { frame, reads, read_whole, references: HashMap::default(), lengths: HashMap::default() };
        self.read_in_block(&mut reader, &mut body.steps);
    }

    /// The operand that the step can find in base data by itself, if it has one. It is always the first.
    fn looked_into<'o>(&self, op: &'o Op) -> Option<&'o Operand> {
        match op {
            Op::Copy(_, of) | Op::Get(_, Origin::Value(of), _) | Op::Probe(_, Some(of)) => Some(of),
            Op::NotFalse(of) => Some(of),
            Op::Each(items) => Some(&items.of),
            Op::Planned(_, operation, args) => match &self.rewrites.operations[*operation] {
                Operation::Open(LoopPlan { source: LoopSource::Value, .. }) => args.first(),
                _ => None,
            },
            other => match self.builtin_call(other)? {
                (_, "count" | "object.get", args) => args.first(),
                _ => None,
            },
        }
    }

    fn read_whole(&self, body: &Body) -> HashSet<Local> {
        let mut whole: HashSet<Local> = body.keys.iter().chain([&body.value]).filter_map(Operand::local).collect();
        let mut copies = Vec::new();
        core::walk(&body.steps, &mut |step| {
            let skipped = usize::from(self.looked_into(&step.op).is_some());
            whole.extend(step.op.operands().into_iter().skip(skipped).filter_map(Operand::local));
            match &step.op {
                Op::Copy(dest, Operand::Local(source)) => copies.push((*dest, *source)),
                // A place means something else on the other side of a `with`.
                Op::With { steps, outputs, .. } => whole.extend(core::free_locals(steps).iter().chain(outputs)),
                _ => {}
            }
        });
        for (dest, source) in copies.into_iter().rev() {
            if whole.contains(&dest) {
                whole.insert(source);
            }
        }
        whole
    }

    fn read_in_block(&mut self, reader: &mut Reader, steps: &mut Block) {
        for mut step in std::mem::take(steps) {
            step.op.inner_mut().into_iter().for_each(|inner| self.read_in_block(reader, inner));
            if let Op::Array(dest, items) = &step.op {
                reader.lengths.insert(*dest, items.len());
            }
            let known = self.looked_into(&step.op).and_then(|of| reader.references.get(&of.local()?)).cloned();
            let (dest, reference) = match (&step.op, known) {
                (Op::Get(dest, Origin::Data, keys), _) => {
                    (*dest, Reference { keys: keys.clone(), written: keys.len() })
                }
                (Op::Rule(dest, rule), _) if let Some(reference) = self.alias(*rule) => (*dest, reference),
                (Op::Get(dest, _, keys), Some(mut reference)) => {
                    reference.keys.extend(keys.iter().cloned());
                    (*dest, reference)
                }
                (_, Some(reference)) => {
                    steps.extend(self.look_into(reader, step, reference));
                    continue;
                }
                (_, None) => {
                    steps.push(step);
                    continue;
                }
            };
            let path = self.stored_path(&reference);
            let args = reference.computed_keys();
            let stays_packed = !reader.read_whole.contains(&dest) && self.is_large(&path);
            if stays_packed {
                reader.references.insert(dest, reference);
            }
            let reading = if stays_packed { Reading::Presence } else { Reading::Value };
            steps.push(step.with(Op::Planned(
                dest,
                self.rewrites.operations.push(Operation::Read(path, reading)),
                args,
            )));
        }
    }

    /// The steps that do what `step` does with the node at `reference`.
    fn look_into(&mut self, reader: &mut Reader, mut step: Step, reference: Reference) -> Block {
        let path = self.stored_path(&reference);
        let mut args = reference.computed_keys();
        match step.op.clone() {
            Op::Copy(dest, _) => _ = reader.references.insert(dest, reference),
            Op::Probe(probe, _) => step.op = Op::Probe(probe, Some(Operand::Const("<too large to show>".into()))),
            Op::Each(items) => {
                let needs_keys = reader.reads.contains_key(&items.key);
                let plan = LoopPlan {
                    source: LoopSource::Stored(path),
                    needs_keys,
                    members: None,
                    tests: Vec::new(),
                    repeats: false,
                };
                return self.batched_loop(&mut reader.frame, &step, &items, plan, args);
            }
            Op::Planned(dest, operation, given) => {
                if let Operation::Open(plan) = &mut self.rewrites.operations[operation] {
                    plan.source = LoopSource::Stored(path);
                }
                args.extend(given.into_iter().skip(1));
                step.op = Op::Planned(dest, operation, args);
            }
            Op::Call(dest, object_get, ref given) if let [_, key, default] = given.as_slice() => {
                let member = reader.frame.local();
                let depth = reader.path_length(key);
                args.push(key.clone());
                let read = Op::Planned(
                    member,
                    self.rewrites.operations.push(Operation::Read(path, Reading::Member { depth })),
                    args,
                );
                let call = Op::Call(dest, object_get, vec![Operand::Local(member), key.clone(), default.clone()]);
                return vec![step.with(read), step.with(call)];
            }
            Op::Call(dest, ..) => {
                step.op = Op::Planned(dest, self.rewrites.operations.push(Operation::Read(path, Reading::Count)), args);
            }
            _ => {}
        }
        vec![step]
    }

    /// The place that a rule such as `users := data.users` names, if it is large and no `with` replaces the rule.
    fn alias(&mut self, rule: RuleId) -> Option<Reference> {
        let keys: Vec<Operand> = self.facts.aliases[rule].iter().flatten().cloned().map(Operand::Const).collect();
        let own = &self.program.tree.rules[rule].path;
        if keys.is_empty() || self.replaced_paths.iter().any(|path| path.iter().zip(own).all(|(a, b)| a == b)) {
            return None;
        }
        let reference = Reference { written: keys.len(), keys };
        let path = self.stored_path(&reference);
        self.is_large(&path).then_some(reference)
    }

    fn stored_path(&self, reference: &Reference) -> StoredPath {
        let constants: Vec<_> = reference.keys.iter().map_while(Operand::constant).collect();
        let node = constants.iter().enumerate().try_fold(self.data.clone(), |node, (position, key)| {
            if position < reference.written { stored_child(&node, key) } else { node.get(key) }
        });
        let settle =
            |node: Data| if node.packed_size() <= MODEST_NODE { self.unpacked.keep(&node).into() } else { node };
        StoredPath {
            keys: reference.keys.iter().map(|key| key.constant().cloned()).collect(),
            written: reference.written,
            fixed: (constants.len(), node.map(settle)),
        }
    }

    fn is_large(&mut self, path: &StoredPath) -> bool {
        if path.fixed.1.as_ref().is_none_or(|node| node.as_value().is_some()) {
            return false;
        }
        *self.has_large_nodes.entry(path.keys.clone()).or_insert_with(|| !large_nodes(self.data, &path.keys).is_empty())
    }
}
