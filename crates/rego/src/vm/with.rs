//! `with`: a frame in which parts of the input and data, or functions, are replaced.

use super::linked::Site;
use super::run::{Run, internal};
use crate::builtins::BuiltinResult;
use crate::ir::core::{Callee, Target};
use crate::value::{Object, Value};

/// `document` with `value` at `path`. A value on the way that is not an object is replaced by one.
fn replace(document: &Value, path: &[Value], value: &Value) -> Value {
    let Some((key, rest)) = path.split_first() else { return value.clone() };
    let mut members = document.as_object().map_or_else(|_| Object::new(), Object::clone);
    let inner = replace(members.get(key).unwrap_or(&Value::Undefined), rest, value);
    members.insert(key.clone(), inner);
    members.into_value()
}

/// `replacement`, with the members that only `stored` has added to its objects.
pub fn merge(replacement: &Value, stored: &Value) -> Value {
    let (Value::Object(replaced), Value::Object(kept)) = (replacement, stored) else { return replacement.clone() };
    let mut members = Object::clone(kept);
    for (key, value) in replaced.iter() {
        members.insert(key.clone(), merge(value, kept.get(key).unwrap_or(&Value::Undefined)));
    }
    members.into_value()
}

impl Run {
    pub fn with(&self, site: &Site, values: &[Value], captured: &Value) -> BuiltinResult {
        let unit = site.unit.ok_or_else(|| internal("a `with` has no body"))?;
        let mut frame = self.frame.borrow().clone();
        for ((target, function), value) in site.changes.iter().zip(values) {
            match target {
                Target::Input(path) => {
                    // The other members of what lies on the way are kept, so they must be known.
                    let parents = path.split_last().map(|(_, parents)| parents).unwrap_or_default();
                    self.require_path(&frame.input, parents, Some(site.span))?;
                    frame.input = replace(&frame.input, path, value);
                }
                Target::Data(path) => {
                    frame.replaced.push(path.clone());
                    frame.replacements = replace(&frame.replacements, path, value);
                }
                Target::Call(callee) => frame.calls.push((*callee, *function, value.clone())),
            }
        }
        let unmodified =
            self.unmodified.replace(self.unmodified.get() && frame.replaced.is_empty() && frame.calls.is_empty());
        let outer = self.frame.replace(frame);
        let memo = std::mem::take(&mut self.workspace.borrow_mut().memo);
        let solutions = self.unit(unit, captured);
        self.workspace.borrow_mut().memo = memo;
        self.frame.replace(outer);
        self.unmodified.set(unmodified);
        solutions
    }

    /// Planning does not know what such a function does: it may print, or end in a conflict.
    #[inline]
    pub fn has_replacement_function(&self) -> bool {
        !self.unmodified.get() && self.frame.borrow().calls.iter().any(|(_, function, _)| function.is_some())
    }

    #[cold]
    pub fn replaced_call(&self, callee: Callee, call: impl FnOnce(Callee) -> BuiltinResult) -> Option<BuiltinResult> {
        let (_, function, value) =
            self.frame.borrow().calls.iter().rfind(|(replaced, ..)| *replaced == callee)?.clone();
        let Some(function) = function else { return Some(Ok(value)) };
        // Inside a replacement nothing is replaced, so it can call the function that it stands for.
        let calls = std::mem::take(&mut self.frame.borrow_mut().calls);
        let kept = self.workspace.borrow_mut().memo.take_planned();
        let outcome = call(function);
        self.workspace.borrow_mut().memo.restore_planned(kept);
        self.frame.borrow_mut().calls = calls;
        Some(outcome)
    }
}
