//! Which parts of a JSON document to build.

use crate::value::{Object, Value};

/// The parts that are not built are checked just as strictly.
#[derive(Debug, Clone)]
pub enum Wanted {
    /// The whole value.
    All,
    /// These members of an object. An array has none, and so is left empty.
    Members(WantedMembers),
    /// This of each item of an array. Any other value is built whole.
    Items(Box<Wanted>),
}

/// Some names, and what is wanted under each.
#[derive(Debug, Clone, Default)]
pub struct WantedMembers {
    /// In the order of `blank`'s keys.
    pub(super) names: Vec<(Value, Wanted)>,
    /// Filling in a copy of this compares no keys.
    blank: Object,
}

impl WantedMembers {
    /// Each name must be given once.
    pub fn new(mut names: Vec<(Value, Wanted)>) -> Self {
        names.sort_by(|(one, _), (other, _)| one.cmp(other));
        let blank = names.iter().map(|(name, _)| (name.clone(), Value::Null)).collect();
        Self { names, blank }
    }

    /// Whether this is one of the names.
    pub fn contains(&self, name: &Value) -> bool {
        self.blank.contains_key(name)
    }

    /// `values` has one for each name, which is undefined if the text has no such member. It takes them out.
    pub(super) fn object(&self, values: &mut [Value]) -> Object {
        let is_defined = |value: &Value| !matches!(value, Value::Undefined);
        let is_complete = values.iter().all(is_defined);
        let values = values.iter_mut().map(|value| std::mem::replace(value, Value::Undefined));
        if !is_complete {
            let found = self.names.iter().zip(values).filter(|(_, value)| is_defined(value));
            return found.map(|((name, _), value)| (name.clone(), value)).collect();
        }
        let mut members = self.blank.clone();
        members.iter_mut().zip(values).for_each(|((_, slot), value)| *slot = value);
        members
    }
}
