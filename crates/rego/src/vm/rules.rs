//! A rule's value from those of its definitions.

use std::sync::Arc;

use super::assemble::Yields;
use super::link::{Bodies, Rule};
use super::objects::Partial;
use super::run::Run;
use super::withheld::is_withheld;
use crate::builtins::{Failure, Outcome};
use crate::error::EvalError;
use crate::plan::{Root, Subject};
use crate::source::Span;
use crate::table::{RuleId, UnitId};
use crate::tree::Kind;
use crate::value::{Set, Value, at};

/// A call that takes fewer ticks is as cheap to repeat as to keep.
const COSTLY_CALL: u32 = 64;

/// An evaluated rule.
#[derive(Clone)]
pub enum Known {
    Value(Value),
    /// An object rule that cannot be made one value: it has a conflict, or other rules lie under it.
    Partial(Arc<Partial>),
}

impl Run {
    pub fn conflict(&self, span: Span, message: &'static str) -> Failure {
        EvalError::Conflict { place: self.linked.files.place(span), message }.into()
    }

    /// The value of a complete rule or of a set rule.
    #[inline]
    pub fn rule(&self, rule: RuleId) -> Outcome {
        if !self.plain.get()
            && let Some(replaced) = self.replaced_document(&self.linked.program.tree.rules[rule].path)
        {
            return Ok(replaced);
        }
        Ok(match self.known(rule)? {
            Known::Value(value) => value,
            Known::Partial(_) => Value::Undefined,
        })
    }

    pub fn known(&self, rule: RuleId) -> Result<Known, Failure> {
        if let Some(fixed) = self.linked.rules[rule].fixed.get().filter(|_| self.plain.get()) {
            return Ok(fixed.clone());
        }
        if let Some(known) = self.workspace.borrow().memo.rules.get(&rule) {
            return Ok(known.clone());
        }
        let known = match self.linked.program.tree.rules[rule].kind {
            Kind::Complete => Known::Value(self.single(rule, &Value::Undefined)?),
            Kind::Set => Known::Value(self.members(rule)?),
            Kind::Object => self.partial(rule)?,
            Kind::Function(_) => Known::Value(Value::Undefined),
        };
        self.workspace.borrow_mut().memo.rules.insert(rule, known.clone());
        Ok(known)
    }

    pub fn fix(&self, rule: RuleId) -> Outcome {
        let known = self.known(rule)?;
        self.linked.rules[rule].fixed.get_or_init(|| known);
        Ok(Value::Null)
    }

    /// The result of a function, where nothing is replaced.
    pub fn function(&self, function: RuleId, args: &Value) -> Outcome {
        // An explanation has to see each call.
        if self.linked.trace.is_none()
            && let Some(result) = self.workspace.borrow().memo.result_of(function, args)
        {
            return Ok(result);
        }
        let before = self.context.ticks();
        let result = self.single(function, args)?;
        if self.context.ticks().wrapping_sub(before) >= COSTLY_CALL {
            self.workspace.borrow_mut().memo.keep_call(function, args, &result);
        }
        Ok(result)
    }

    pub fn unpacked<'a>(&self, function: RuleId, packed: &'a Value) -> &'a [Value] {
        match (self.linked.program.tree.rules[function].kind, packed) {
            (Kind::Function(2..), Value::Array(args)) => args.as_slice(),
            _ => std::slice::from_ref(packed),
        }
    }

    /// Visits the definitions that can hold, in order.
    pub fn each_definition(
        &self,
        rule: RuleId,
        args: &Value,
        mut visit: impl FnMut(&Bodies) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let Rule { definitions, index, .. } = &self.linked.rules[rule];
        let Some(index) = index.as_ref().filter(|_| self.plain.get()) else {
            return definitions.iter().try_for_each(visit);
        };
        let read = |value: &Value, path: &[Value]| {
            self.require_path(value, path, None)?;
            Ok(at(value, path).clone())
        };
        let look_up = |Subject { root, path }: &Subject| match root {
            Root::Input => read(&self.frame.borrow().input, path),
            Root::Data => read(&self.linked.data, path),
            Root::Param(position) => read(self.unpacked(rule, args).get(*position).unwrap_or(args), path),
            Root::Rule(rule) => read(&self.rule(*rule)?, path),
        };
        match index.candidates(&look_up) {
            Ok(positions) => positions.into_iter().filter_map(|at| definitions.get(at)).try_for_each(&mut visit),
            // The index looks ahead. Only running the bodies shows whether any gets as far as that read.
            Err(failure) if is_withheld(&failure) => definitions.iter().try_for_each(visit),
            Err(failure) => Err(failure),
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
    ) -> Result<(), Failure> {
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
    pub fn single(&self, rule: RuleId, args: &Value) -> Outcome {
        let mut found = None;
        // Definitions that met withheld input. They do not matter if another gives the one value that they could.
        let mut undecided = Vec::new();
        self.each_definition(rule, args, |definition| {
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

    fn agree(&self, rule: RuleId, unit: UnitId, found: &mut Option<Value>, value: Value) -> Result<(), Failure> {
        if found.as_ref().is_some_and(|found| *found != value) {
            let message = match self.linked.program.tree.rules[rule].kind {
                Kind::Function(_) => "functions must not produce multiple outputs for same inputs",
                _ => "complete rules must not produce multiple outputs",
            };
            return Err(self.conflict(self.linked.span(unit), message));
        }
        *found = Some(value);
        Ok(())
    }

    fn members(&self, rule: RuleId) -> Outcome {
        let mut all = Set::new();
        self.each_definition(rule, &Value::Undefined, |definition| {
            for unit in &definition.units {
                if let Value::Set(members) = self.unit(*unit, &Value::Undefined)? {
                    all.extend(members.iter().cloned());
                }
            }
            Ok(())
        })?;
        Ok(all.into_value())
    }
}
