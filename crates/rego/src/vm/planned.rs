//! The operations that planning has put in place of a body's own steps.

use super::linked::Fixed;
use super::memo::{Called, Known};
use super::needs::Need;
use super::run::{Run, packed};
use crate::builtins::{BuiltinError, BuiltinResult};
use crate::ir::stored::is_plain;
use crate::ir::table::{HelperId, LookupId, OperationId, RuleId};
use crate::ir::tree::RuleKind;
use crate::plan::operations::{Lookup, Operation};
use crate::value::Value;

impl Run {
    #[inline]
    pub fn planned(&self, id: OperationId, args: &[Value]) -> BuiltinResult {
        match &self.linked.operations[id] {
            Operation::Builtin(builtin) => self.context.tick().and_then(|()| builtin(&self.context, args)),
            Operation::Read(path, reading) => self.read(path, reading, args),
            Operation::Once(helper) if args.is_empty() => self.once(*helper),
            Operation::Once(helper) => {
                let args = packed(args);
                self.call_or_recall(Called::Helper(*helper), &args, || {
                    self.unit(self.linked.helpers[*helper].unit, &args)
                })
            }
            Operation::Open(plan) => self.open(id, plan, args),
            Operation::Batch(open) => self.batch(*open, args.first().unwrap_or(&Value::Undefined)),
            Operation::Loop(flat) => self.flat_loop(flat, args),
            Operation::Join(collection) => self.join(*collection, args),
            Operation::Part(lookup) => self.part_as_value(*lookup, args),
        }
    }

    fn once(&self, id: HelperId) -> BuiltinResult {
        let helper = &self.linked.helpers[id];
        if let Some(fixed) = helper.fixed.value.get().filter(|_| self.is_as_loaded(&Need::Once(id))) {
            self.note_use_of(&helper.fixed);
            return Ok(fixed.clone());
        }
        if let Some(known) = self.workspace.borrow().memo.helpers.get(&id) {
            return Ok(known.clone());
        }
        let value = self.unit(helper.unit, &Value::Undefined)?;
        self.workspace.borrow_mut().memo.helpers.insert(id, value.clone());
        Ok(value)
    }

    /// Computes what is the same in every evaluation, and keeps it for all later ones.
    pub fn fix(&self, need: &Need) -> Result<(), BuiltinError> {
        match need {
            Need::Rule(rule) => self.known(*rule).map(|known| self.keep(&self.linked.rules[*rule].fixed, known)),
            Need::Once(id) => self.once(*id).map(|value| self.keep(&self.linked.helpers[*id].fixed, value)),
            Need::Index(id) => self.fix_index(*id),
            _ => Ok(()),
        }
    }

    fn keep<T>(&self, fixed: &Fixed<T>, value: T) {
        fixed.built_whole.get_or_init(|| self.workspace.borrow().memo.built_whole.iter().copied().collect());
        fixed.value.get_or_init(|| value);
    }

    /// Where we use a value from the load, OPA computes it, and builds the same rules on the way.
    #[inline]
    pub fn note_use_of<T>(&self, fixed: &Fixed<T>) {
        fixed.built_whole.get().into_iter().flatten().for_each(|rule| self.note_built_whole(*rule));
    }

    #[inline]
    pub fn note_built_whole(&self, rule: RuleId) {
        if self.linked.rules[rule].reads_stored_key {
            self.workspace.borrow_mut().memo.built_whole.insert(rule);
        }
    }

    fn part_as_value(&self, id: LookupId, keys: &[Value]) -> BuiltinResult {
        if !self.unmodified.get() && self.is_replaced(&Need::Part(id)) {
            return self.document(&self.linked.program.tree.rules[self.linked.lookups[id].rule].path);
        }
        match self.part(id, keys)? {
            Known::Value(value) => Ok(value),
            Known::Partial(pieces) => self.assemble(&pieces),
        }
    }

    /// At least the part of a set or object rule that lies at or under `keys`.
    pub fn part_at(&self, rule: RuleId, keys: &[Value]) -> Result<Known, BuiltinError> {
        let lookups = &self.linked.rules[rule].by_first_keys;
        match lookups.iter().rfind(|(count, _)| *count <= keys.len()) {
            Some((count, id)) => self.part(*id, keys.get(..*count).unwrap_or_default()),
            None => self.known(rule),
        }
    }

    /// At least the part of the lookup's rule that has these keys.
    fn part(&self, id: LookupId, keys: &[Value]) -> Result<Known, BuiltinError> {
        let lookup = &self.linked.lookups[id];
        let are_plain = keys.iter().all(is_plain_throughout);
        // Where OPA builds the whole rule, so do we if binding the key could show.
        if !lookup.binds_as_opa {
            if !are_plain || self.has_replacement_function() {
                return self.known(lookup.rule);
            }
            self.note_built_whole(lookup.rule);
        }
        let is_same_in_whole = are_plain || !lookup.reads_stored_key;
        // Once OPA has the whole rule, it looks there.
        if !is_same_in_whole && self.workspace.borrow().memo.built_whole.contains(&lookup.rule) {
            return self.known(lookup.rule);
        }
        if is_same_in_whole && let Some(whole @ Known::Value(_)) = self.fixed(lookup.rule) {
            return Ok(whole.clone());
        }
        let asked = (id, packed(keys));
        {
            let memo = &self.workspace.borrow().memo;
            let whole = memo.rules.get(&lookup.rule).filter(|whole| matches!(whole, Known::Value(_)));
            if let Some(known) = whole.or_else(|| memo.parts.get(&asked)) {
                return Ok(known.clone());
            }
        }
        let (_, args) = &asked;
        let known = match self.linked.program.tree.rules[lookup.rule].kind {
            RuleKind::Object => self.partial(lookup.rule, &lookup.definitions, args)?,
            _ => Known::Value(self.members(&lookup.definitions, args)?),
        };
        self.workspace.borrow_mut().memo.parts.insert(asked, known.clone());
        Ok(known)
    }
}

/// It holds no number, nor a string that base data would take for one.
fn is_plain_throughout(key: &Value) -> bool {
    match key {
        Value::Array(items) => items.iter().all(is_plain_throughout),
        Value::Object(members) => members.values().all(is_plain_throughout),
        Value::Bool(_) | Value::Null => true,
        other => is_plain(other),
    }
}

/// The lookups of the rule's first keys, each with how many it takes, from the fewest up.
pub fn by_first_keys<'a>(lookups: impl Iterator<Item = (&'a Lookup, &'a LookupId)>) -> Vec<(usize, LookupId)> {
    let is_of_first_keys = |lookup: &Lookup| {
        lookup.binds_as_opa && (0..).zip(&lookup.places).all(|(count, (key, path))| *key == count && path.is_empty())
    };
    lookups.filter(|(lookup, _)| is_of_first_keys(lookup)).map(|(lookup, id)| (lookup.places.len(), *id)).collect()
}
