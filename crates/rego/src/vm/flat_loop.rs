//! Runs a loop that only reads members and calls builtins.

use super::run::{Run, internal};
use crate::builtins::{BuiltinError, BuiltinResult};
use crate::plan::operations::{FlatLoop, Gathering, TurnCall};
use crate::syntax::ast::Collection;
use crate::value::{self, Set, Value, at};

impl Run {
    /// `args` are the collection, and then the values from outside the loop that its steps read.
    pub fn flat_loop(&self, flat: &FlatLoop, args: &[Value]) -> BuiltinResult {
        let (collection, outer) = args.split_first().ok_or_else(|| internal("a loop has no collection"))?;
        let mut values = Vec::with_capacity(outer.len() + flat.inputs.len() + 1 + flat.calls.len());
        values.extend_from_slice(outer);
        values.extend(flat.inputs.iter().map(|path| at(&self.frame.borrow().input, path).clone()));
        match collection {
            Value::Array(items) => self.gather_turns(flat, values, items.iter()),
            // An array of the results must be in OPA's order, which can take a sort.
            _ if flat.gathering == Gathering::Each(Collection::Array) => {
                self.gather_turns(flat, values, value::items(collection).map(|(_, item)| item))
            }
            Value::Set(items) => self.gather_turns(flat, values, items.iter()),
            Value::Object(members) => self.gather_turns(flat, values, members.values()),
            _ => Ok(Value::Undefined),
        }
    }

    /// Puts together what a loop gave for each of its batches.
    pub fn join(&self, collection: Collection, args: &[Value]) -> BuiltinResult {
        let [Value::Array(parts)] = args else { return Err(internal("a loop's results are not an array")) };
        if let [only] = parts.as_slice() {
            return Ok(only.clone());
        }
        self.context.reserve(parts.iter().map(value::len).sum::<usize>() * size_of::<Value>())?;
        let items = parts.iter().flat_map(value::items).map(|(_, item)| item.clone());
        Ok(if collection == Collection::Set { value::set(items) } else { items.collect::<Vec<_>>().into() })
    }

    fn gather_turns<'a>(
        &self,
        flat: &FlatLoop,
        mut values: Vec<Value>,
        items: impl Iterator<Item = &'a Value>,
    ) -> BuiltinResult {
        let invariants = values.len();
        let mut array = Vec::new();
        let mut set = Set::new();
        for item in items {
            values.truncate(invariants);
            values.push(item.clone());
            match (flat.gathering, self.turn(flat, &mut values)?) {
                (Gathering::All, None) => return Ok(false.into()),
                (Gathering::Any, Some(_)) => return Ok(true.into()),
                (Gathering::Each(Collection::Set), Some(result)) => _ = set.insert(result),
                (Gathering::Each(_), Some(result)) => array.push(result),
                _ => {}
            }
        }
        Ok(match flat.gathering {
            Gathering::All => true.into(),
            Gathering::Any => false.into(),
            Gathering::Each(Collection::Set) => Value::Set(set.into()),
            Gathering::Each(_) => array.into(),
        })
    }

    /// The result for one item, or `None` if a step fails.
    #[inline]
    fn turn(&self, flat: &FlatLoop, values: &mut Vec<Value>) -> Result<Option<Value>, BuiltinError> {
        // Each call ticks.
        if flat.calls.is_empty() {
            self.context.tick()?;
        }
        for TurnCall { call, must_hold } in &flat.calls {
            match self.call_with_members(call, values) {
                Ok(Value::Undefined) | Err(BuiltinError::Undefined(_)) => return Ok(None),
                Ok(Value::Bool(false)) if *must_hold => return Ok(None),
                outcome => values.push(outcome?),
            }
        }
        Ok(value::defined(self.argument(&flat.result, values)))
    }
}
