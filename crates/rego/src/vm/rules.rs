//! A rule's value from those of its definitions.

use std::sync::Arc;

use super::assemble::Yields;
use super::linked::{Bodies, LinkedDefinitions};
use super::memo::{Called, Known};
use super::needs::Need;
use super::run::Run;
use super::withheld::is_withheld;
use crate::builtins::{BuiltinError, BuiltinResult};
use crate::diagnostics::error::EvalError;
use crate::diagnostics::source::Span;
use crate::ir::stored::{SMALL_NODE, stored_at};
use crate::ir::table::{RuleId, UnitId};
use crate::ir::tree::RuleKind;
use crate::plan::{Subject, SubjectRoot};
use crate::value::{Set, Value, at};

/// A call that takes fewer ticks is as cheap to repeat as to keep.
const COSTLY_CALL: u32 = 64;

impl Run {
    pub fn conflict(&self, span: Span, message: &'static str) -> BuiltinError {
        EvalError::Conflict { place: self.linked.files.place(span), message }.into()
    }

    /// The value of a complete rule or of a set rule.
    #[inline]
    pub fn rule(&self, rule: RuleId) -> BuiltinResult {
        if !self.unmodified.get()
            && let Some(replaced) = self.replaced_document(&self.linked.program.tree.rules[rule].path)
        {
            return Ok(replaced);
        }
        Ok(match self.known(rule)? {
            Known::Value(value) => value,
            Known::Partial(_) => Value::Undefined,
        })
    }

    pub fn known(&self, rule: RuleId) -> Result<Known, BuiltinError> {
        self.note_built_whole(rule);
        if let Some(fixed) = self.fixed(rule) {
            self.note_use_of(&self.linked.rules[rule].fixed);
            return Ok(fixed.clone());
        }
        if let Some(known) = self.workspace.borrow().memo.rules.get(&rule) {
            return Ok(known.clone());
        }
        let definitions = &self.linked.rules[rule].definitions;
        let known = match self.linked.program.tree.rules[rule].kind {
            RuleKind::Complete => Known::Value(self.single(rule, &Value::Undefined)?),
            RuleKind::Set => Known::Value(self.members(definitions, &Value::Undefined)?),
            RuleKind::Object => self.partial(rule, definitions, &Value::Undefined)?,
            RuleKind::Function(_) => Known::Value(Value::Undefined),
        };
        self.workspace.borrow_mut().memo.rules.insert(rule, known.clone());
        Ok(known)
    }

    /// What was computed at load, if it holds in the current frame.
    #[inline]
    pub fn fixed(&self, rule: RuleId) -> Option<&Known> {
        self.linked.rules[rule].fixed.value.get().filter(|_| self.is_as_loaded(&Need::Rule(rule)))
    }

    /// The result of a function, where nothing is replaced.
    pub fn function(&self, function: RuleId, args: &Value) -> BuiltinResult {
        self.call_or_recall(Called::Function(function), args, || self.single(function, args))
    }

    #[inline]
    pub fn call_or_recall(&self, called: Called, args: &Value, call: impl FnOnce() -> BuiltinResult) -> BuiltinResult {
        // An explanation has to see each call.
        if self.linked.trace.is_none()
            && let Some(result) = self.workspace.borrow().memo.result_of(called, args)
        {
            return Ok(result);
        }
        let before = self.context.ticks();
        let result = call()?;
        // A helper's results are groups that share no item, so all of them can be kept.
        if matches!(called, Called::Helper(_)) || self.context.ticks().wrapping_sub(before) >= COSTLY_CALL {
            self.workspace.borrow_mut().memo.keep_call(called, args, &result);
        }
        Ok(result)
    }

    pub fn unpacked<'a>(&self, function: RuleId, packed: &'a Value) -> &'a [Value] {
        match (self.linked.program.tree.rules[function].kind, packed) {
            (RuleKind::Function(2..), Value::Array(args)) => args.as_slice(),
            _ => std::slice::from_ref(packed),
        }
    }

    /// Visits the definitions that can hold, in order.
    pub fn each_definition(
        &self,
        LinkedDefinitions { all, index, arity }: &LinkedDefinitions,
        args: &Value,
        mut visit: impl FnMut(&Bodies) -> Result<(), BuiltinError>,
    ) -> Result<(), BuiltinError> {
        let Some(index) = index.as_ref().filter(|_| self.unmodified.get()) else {
            return all.iter().try_for_each(visit);
        };
        let read = |value: &Value, path: &[Value]| {
            self.require_path(value, path, None)?;
            Ok(at(value, path).clone())
        };
        // The error is `None` for a subject that is too large to look up.
        let look_up = |Subject { root, path }: &Subject| match root {
            SubjectRoot::Input => read(&self.frame.borrow().input, path),
            SubjectRoot::Data => match stored_at(&self.linked.data, path) {
                Some(node) if node.packed_size() > SMALL_NODE => Err(None),
                node => Ok(node.map_or(Value::Undefined, |node| node.to_value())),
            },
            SubjectRoot::Param(position) => read(if *arity > 1 { &args[*position] } else { args }, path),
            SubjectRoot::Rule(rule) => read(&self.rule(*rule)?, path),
        };
        match index.candidates(&look_up) {
            Ok(positions) => positions.into_iter().filter_map(|at| all.get(at)).try_for_each(&mut visit),
            Err(Some(failure)) if !is_withheld(&failure) => Err(failure),
            // The index looks ahead. Only running the bodies shows whether any gets as far as a withheld part.
            Err(_) => all.iter().try_for_each(visit),
        }
    }

    /// Runs one definition of a complete rule or of a function, and adds its value to `found`.
    #[inline]
    fn definition(
        &self,
        rule: RuleId,
        bodies: &Bodies,
        args: &Value,
        found: &mut Option<Value>,
    ) -> Result<(), BuiltinError> {
        // An `else` runs only if what is before it gave nothing.
        for unit in &bodies.units {
            match (self.unit(*unit, args)?, self.linked.units[*unit].yields) {
                (Value::Undefined, _) => continue,
                (Value::Set(values), Yields::Set) if values.is_empty() => continue,
                (Value::Set(values), Yields::Set) => {
                    return values.iter().try_for_each(|value| self.agree(rule, *unit, found, value.clone()));
                }
                (value, _) => return self.agree(rule, *unit, found, value),
            }
        }
        Ok(())
    }

    /// The one value of a complete rule or of a function.
    pub fn single(&self, rule: RuleId, args: &Value) -> BuiltinResult {
        let mut found = None;
        // Definitions that met withheld input. They do not matter if another gives the one value that they could.
        let mut undecided = Vec::new();
        self.each_definition(&self.linked.rules[rule].definitions, args, |definition| {
            if found.is_some() && found == definition.settled_by {
                return Ok(());
            }
            match self.definition(rule, definition, args, &mut found) {
                Err(failure) if definition.settled_by.is_some() && is_withheld(&failure) => {
                    undecided.push((definition.settled_by.clone(), failure));
                    Ok(())
                }
                outcome => outcome,
            }
        })?;
        if let Some((_, failure)) = undecided.into_iter().find(|(value, _)| *value != found) {
            return Err(failure);
        }
        match (found, self.linked.rules[rule].default) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => {
                self.linked.rules[rule].default_value.clone().map_or_else(|| self.unit(default, args), Ok)
            }
            (None, None) => Ok(Value::Undefined),
        }
    }

    fn agree(&self, rule: RuleId, unit: UnitId, found: &mut Option<Value>, value: Value) -> Result<(), BuiltinError> {
        if found.as_ref().is_some_and(|found| *found != value) {
            let message = match self.linked.program.tree.rules[rule].kind {
                RuleKind::Function(_) => "functions must not produce multiple outputs for same inputs",
                _ => "complete rules must not produce multiple outputs",
            };
            return Err(self.conflict(self.linked.span(unit), message));
        }
        *found = Some(value);
        Ok(())
    }

    pub fn members(&self, definitions: &LinkedDefinitions, args: &Value) -> BuiltinResult {
        let mut all = Arc::new(Set::new());
        self.each_definition(definitions, args, |definition| {
            for unit in &definition.units {
                let Value::Set(mut members) = self.unit(*unit, args)? else { continue };
                // The smaller of the two is copied.
                if members.len() > all.len() {
                    std::mem::swap(&mut all, &mut members);
                }
                if !members.is_empty() {
                    Arc::make_mut(&mut all).extend(members.iter().cloned());
                }
            }
            Ok(())
        })?;
        Ok(Value::Set(all))
    }
}
