//! Asking a set or object rule for one key. As in OPA, the key is bound before the rule's bodies run.
//!
//! For `teams["ann"]`, this body looks up one user, and so meets no conflict under another name:
//!
//! ```rego
//! teams[name] := user.team if user := data.users[name]
//! ```

use foldhash::HashMap;

use super::references::StoredReferences;
use super::{Rewriter, reads};
use crate::check::dependencies;
use crate::ir::core::{self, Block, Body, Items, Op, Operand, Origin, Step};
use crate::ir::table::{Local, LookupId, RuleId};
use crate::ir::tree::RuleKind;
use crate::plan::Facts;
use crate::plan::operations::{KeyPlace, Lookup, Operation};
use crate::syntax::ast::Collection;
use crate::value::{self, Value};

type BoundKeys = Vec<(KeyPlace, Operand)>;

impl Rewriter<'_> {
    pub(super) fn ask_by_key(&mut self, body: &mut Body) {
        let mut reads = reads(body);
        core::walk(&body.steps, &mut |step| {
            if let Op::Probe(_, Some(Operand::Local(shown))) = &step.op {
                reads.entry(*shown).and_modify(|count| *count -= 1);
            }
        });
        self.ask_in_block(&mut body.steps, &reads);
    }

    fn ask_in_block(&mut self, steps: &mut [Step], reads: &HashMap<Local, usize>) {
        let mut rest = steps;
        while let Some((step, after)) = rest.split_first_mut() {
            step.op.inner_mut().into_iter().for_each(|inner| self.ask_in_block(inner, reads));
            self.prepare_document(step);
            if let Some((dest, rule)) = self.whole_rule(&step.op).filter(|(dest, _)| reads.get(dest) == Some(&1))
                && let Some((bound, binds_as_opa)) = self.bound_keys(rule, dest, step, after)
            {
                let (places, values) = bound.into_iter().unzip();
                let lookup = self.lookup(Lookup { rule, places, binds_as_opa });
                let operation = self.rewrites.operations.push(Operation::Part(lookup));
                self.behaviours.insert(operation, self.facts.rules[rule]);
                step.op = Op::Planned(dest, operation, values);
            }
            rest = after;
        }
    }

    fn lookup(&mut self, lookup: Lookup) -> LookupId {
        let rewrites = &mut self.rewrites;
        *rewrites.lookup_ids.entry(lookup.clone()).or_insert_with(|| rewrites.lookups.push(lookup))
    }

    /// A path that mixes rules is followed as the policy runs, and then finds these lookups by their length.
    fn prepare_document(&mut self, step: &Step) {
        let Op::Document(_, path) = &step.op else { return };
        for rule in dependencies(&self.program.tree, step) {
            let keys = path.len().saturating_sub(self.program.tree.rules[rule].path.len());
            if let Some(lookup) = Lookup::of_first_keys(self.program, rule, keys) {
                self.lookup(lookup);
            }
        }
    }

    /// The step's result and rule, if it gives all of a set rule, or of an object rule that stands alone.
    fn whole_rule(&self, op: &Op) -> Option<(Local, RuleId)> {
        let tree = &self.program.tree;
        match op {
            Op::Rule(dest, rule) => (tree.rules[*rule].kind == RuleKind::Set).then_some((*dest, *rule)),
            Op::Document(dest, path) => {
                let path = core::constant_path(path)?;
                let (rule, rest) = tree.first_rule(&path)?;
                (rest.is_empty() && self.program.stands_alone(rule)).then_some((*dest, rule))
            }
            _ => None,
        }
    }

    /// What the one step that reads `whole` knows of the keys that it wants, and whether OPA binds them.
    fn bound_keys(&self, rule: RuleId, whole: Local, source: &Step, after: &[Step]) -> Option<(BoundKeys, bool)> {
        let whole = Operand::Local(whole);
        let mut later = Vec::new();
        let mut reader = None;
        core::walk(after, &mut |step| {
            later.extend(step.op.binds());
            if !matches!(step.op, Op::Probe(..)) && step.op.operands().contains(&&whole) {
                reader = Some(step);
            }
        });
        let reader = reader?;
        let is_same_reference = reader.span == source.span;
        let mut bound = match &reader.op {
            Op::Get(_, Origin::Value(of), keys) if is_same_reference && *of == whole => {
                vec![((0, Vec::new()), keys.first()?.clone())]
            }
            Op::Each(items) if is_same_reference => pattern_keys(items, source, after),
            // OPA builds the whole set for `in`. Only where that cannot show do we not.
            op => match self.builtin_call(op)? {
                (_, "internal.member_2", [item, _]) if self.optimises && self.is_silent_set(rule) => {
                    vec![((0, Vec::new()), item.clone())]
                }
                _ => return None,
            },
        };
        bound.retain(|(_, value)| *value != whole && value.local().is_none_or(|local| !later.contains(&local)));
        (!bound.is_empty()).then_some((bound, !matches!(reader.op, Op::Call(..))))
    }

    fn is_silent_set(&self, rule: RuleId) -> bool {
        self.program.tree.rules[rule].kind == RuleKind::Set && self.facts.rules[rule].is_silent()
    }
}

/// The parts of the key that are known in a reference such as `grants[[user, role]]`.
fn pattern_keys(items: &Items, source: &Step, after: &[Step]) -> BoundKeys {
    let mut paths = HashMap::from_iter([(items.key, Vec::new())]);
    let mut bound = Vec::new();
    let own = after.iter().filter(|step| !matches!(step.op, Op::Probe(..))).take_while(|step| step.span == source.span);
    for step in own {
        match &step.op {
            Op::Get(dest, Origin::Value(Operand::Local(of)), keys) => {
                if let (Some(path), [Operand::Const(key)]) = (paths.get(of), keys.as_slice()) {
                    paths.insert(*dest, [path.as_slice(), std::slice::from_ref(key)].concat());
                }
            }
            Op::Equal(wanted, Operand::Local(found)) => {
                bound.extend(paths.get(found).map(|path| ((0, path.clone()), wanted.clone())));
            }
            _ => {}
        }
    }
    bound
}

/// A copy of a definition's body that gives only the results whose keys are its parameters.
pub struct KeyedBody {
    pub body: Body,
    /// A number as a key can find in base data what a loop over its keys would not.
    pub reads_stored_key: bool,
    binds_as_opa: bool,
    /// It has no conflict and no effect, so how much of it runs cannot be seen.
    is_silent: bool,
}

impl KeyedBody {
    pub fn new(facts: &Facts, body: &Body, contains: bool, lookup: &Lookup) -> Self {
        let is_silent = facts.of(&body.steps).is_silent();
        let mut keyed = Self { body: body.clone(), reads_stored_key: false, binds_as_opa: false, is_silent };
        let results: Vec<Operand> = body.keys.iter().chain(contains.then_some(&body.value)).cloned().collect();
        let repeats = keyed.repeats(&results, lookup);
        for (position, path) in &lookup.places {
            let wanted = keyed.body.locals.push(None);
            keyed.body.params.push(wanted);
            if let Some(result) = results.get(*position) {
                // OPA builds an array or object in a rule's name after the body. Only a set's member is a pattern.
                let is_built_last = *position < body.keys.len() && keyed.is_collection(result);
                keyed.binds_as_opa = lookup.binds_as_opa && !is_built_last && !keyed.has_reference(result);
                keyed.bind(result, path, wanted, 0);
            }
        }
        for (earlier, later) in repeats {
            let param = |place: usize| keyed.body.params.get(place).copied().map(Operand::Local);
            let test = param(earlier).zip(param(later)).map(|(earlier, later)| Op::Equal(earlier, later));
            keyed.insert(0, test);
        }
        keyed
    }

    /// The pairs of the lookup's places that are one variable to OPA, which compares their keys before the body runs.
    /// Those are a variable that the head has twice, and the last key and the member in `p[x.id] contains x.id`.
    fn repeats(&self, results: &[Operand], lookup: &Lookup) -> Vec<(usize, usize)> {
        let whole_keys = lookup.places.iter().enumerate().filter(|(_, (_, path))| path.is_empty());
        let places: Vec<_> =
            whole_keys.filter_map(|(place, (position, _))| Some((place, *position, results.get(*position)?))).collect();
        let mut pairs = Vec::new();
        for (later, position, result) in &places {
            let is_member = *position == self.body.keys.len();
            let same = places.iter().find(|(earlier, own_position, own)| {
                earlier < later
                    && (own == result || is_member && own_position + 1 == *position && self.are_same_read(own, result))
            });
            pairs.extend(same.map(|(earlier, ..)| (*earlier, *later)));
        }
        pairs
    }

    fn are_same_read(&self, one: &Operand, other: &Operand) -> bool {
        let read = |result: &Operand| match self.head_step(result.local()?)? {
            Op::Get(_, origin, keys) => Some((origin, keys)),
            _ => None,
        };
        read(one).is_some() && read(one) == read(other)
    }

    /// The step that computes a part of the head. `None` for one of the user's variables.
    fn head_step(&self, local: Local) -> Option<&Op> {
        let op = &self.body.steps.iter().find(|step| step.op.dest() == Some(local))?.op;
        match op {
            Op::Copy(..) if self.body.locals[local].is_some() => None,
            Op::Copy(_, Operand::Local(source)) => self.head_step(*source),
            _ => Some(op),
        }
    }

    fn is_collection(&self, result: &Operand) -> bool {
        matches!(result.local().and_then(|local| self.head_step(local)), Some(Op::Array(..) | Op::Object(..)))
    }

    /// OPA works out such a key after the body, so it binds none of the variables in it.
    fn has_reference(&self, result: &Operand) -> bool {
        match result.local().and_then(|local| self.head_step(local)) {
            Some(op @ (Op::Array(..) | Op::Object(..) | Op::Set(..))) => {
                op.operands().into_iter().any(|member| self.has_reference(member))
            }
            None | Some(Op::Call(..) | Op::Copy(..)) => false,
            Some(_) => true,
        }
    }

    /// The members of an array or an object that is written out in the head, if they may be bound one by one.
    fn written_out(&self, local: Local) -> Option<(Collection, Vec<(Value, Operand)>)> {
        literal_members(self.head_step(local).filter(|_| self.binds_as_opa || self.is_silent)?)
    }

    fn insert(&mut self, position: usize, ops: impl IntoIterator<Item = Op>) {
        let span = self.body.span;
        let steps: Block = ops.into_iter().map(|op| Step { op, span, expr: span }).collect();
        self.body.steps.splice(position..position, steps);
    }

    /// Requires `result` to have `wanted` at `path`. The steps before `ready` compute `wanted`.
    fn bind(&mut self, result: &Operand, path: &[Value], wanted: Local, ready: usize) {
        let local = match result {
            Operand::Local(local) => *local,
            Operand::Const(own) => {
                let own = Operand::Const(value::at(own, path).clone());
                return self.insert(ready, [Op::Equal(Operand::Local(wanted), own)]);
            }
        };
        let mut steps = self.body.steps.iter().enumerate();
        let Some((position, step)) = steps.find(|(_, step)| step.op.binds().contains(&local)) else { return };
        if let Some((collection, members)) = self.written_out(local) {
            return self.bind_members(collection, &members, path, wanted, ready);
        }
        if let (Op::Copy(_, Operand::Local(key)), []) = (step.op.clone(), path)
            && self.look_up(key, wanted, ready)
        {
            return;
        }
        let found = self.body.locals.push(None);
        let keys = path.iter().cloned().map(Operand::Const).collect();
        let read = if path.is_empty() {
            Op::Copy(found, result.clone())
        } else {
            Op::Get(found, Origin::Value(result.clone()), keys)
        };
        self.insert(ready.max(position + 1), [read, Op::Equal(Operand::Local(found), Operand::Local(wanted))]);
    }

    /// The result is an array or an object that is written out in the rule's head.
    fn bind_members(
        &mut self,
        kind: Collection,
        members: &[(Value, Operand)],
        path: &[Value],
        wanted: Local,
        ready: usize,
    ) {
        if let Some((key, rest)) = path.split_first() {
            let undefined = Operand::Const(Value::Undefined);
            let member = members.iter().find(|(own, _)| own == key).map_or(&undefined, |(_, member)| member);
            return self.bind(member, rest, wanted, ready);
        }
        let parts: Vec<Local> = members.iter().map(|_| self.body.locals.push(None)).collect();
        let whole = Operand::Local(wanted);
        let read = |(part, (key, _)): (&Local, &(Value, Operand))| {
            Op::Get(*part, Origin::Value(whole.clone()), vec![Operand::Const(key.clone())])
        };
        let shape = Op::Shape(whole.clone(), kind, Some(members.len()));
        self.insert(ready, [shape].into_iter().chain(parts.iter().zip(members).map(read)));
        for (part, (_, member)) in parts.iter().zip(members) {
            self.bind(member, &[], *part, ready + 1 + members.len());
        }
    }

    /// Makes a lookup of the loop that goes over the keys `key`, if there is one.
    fn look_up(&mut self, key: Local, wanted: Local, ready: usize) -> bool {
        let steps = &mut self.body.steps;
        let found = steps.iter().enumerate().skip(ready).find_map(|(position, step)| match &step.op {
            Op::Each(items) if items.key == key => Some((position, step.clone(), items.clone())),
            _ => None,
        });
        let Some((position, each, items)) = found else { return false };
        let references = StoredReferences::of(steps);
        let stored = references.path(&items.of, &each).filter(|_| self.binds_as_opa);
        self.reads_stored_key |= stored.is_some();
        let wanted = Operand::Local(wanted);
        let lookup = match stored {
            Some(path) => Op::Get(items.value, Origin::Data, [path, std::slice::from_ref(&wanted)].concat()),
            None => Op::Get(items.value, Origin::Value(items.of), vec![wanted.clone()]),
        };
        steps.splice(position..=position, [each.with(lookup), each.with(Op::Copy(key, wanted))]);
        true
    }
}

pub(super) fn literal_members(op: &Op) -> Option<(Collection, Vec<(Value, Operand)>)> {
    match op {
        Op::Array(_, items) => {
            Some((Collection::Array, (0_u64..).map(Value::from).zip(items.iter().cloned()).collect()))
        }
        Op::Object(_, members) => {
            let member = |(key, value): &(Operand, Operand)| Some((key.constant()?.clone(), value.clone()));
            Some((Collection::Object, members.iter().map(member).collect::<Option<_>>()?))
        }
        _ => None,
    }
}
