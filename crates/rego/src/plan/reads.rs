//! Which parts of `input` a policy can read. Leaving out the rest changes no answer.

use crate::value::Value;

/// In a path, it stands for each item of a collection. No key of a policy's is equal to it.
pub const EACH_ITEM: Value = Value::Undefined;

/// What a policy can read of one value in its input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reads {
    /// The whole value.
    All,
    /// Whether the value is there and, if it is an object, these members of it (each key is a string).
    /// An array may be given empty, since no string finds anything in it. A scalar must be given as it is.
    Fields(Vec<(Value, Reads)>),
    /// If it is an array, this of each of its items. Anything else is read whole.
    Items(Box<Reads>),
}

impl Default for Reads {
    fn default() -> Self {
        Self::Fields(Vec::new())
    }
}

impl Reads {
    /// What is read of one member, or `None` if it can be left out.
    pub fn field(&self, name: &str) -> Option<&Reads> {
        match self {
            Self::All | Self::Items(_) => Some(&Self::All),
            Self::Fields(fields) => fields
                .iter()
                .find(|(key, _)| matches!(key, Value::String(key) if **key == *name))
                .map(|(_, reads)| reads),
        }
    }

    /// Whether the policy can see the value at `path`, or any part of it.
    pub fn touches<'a>(&self, path: impl IntoIterator<Item = &'a str>) -> bool {
        path.into_iter().try_fold(self, Self::field).is_some()
    }

    /// Adds a read at `path`: of the whole value, or only of whether it is there.
    pub fn add(&mut self, path: &[Value], whole: bool) {
        let only = |rest| {
            let mut reads = Self::default();
            reads.add(rest, whole);
            reads
        };
        match (&mut *self, path) {
            (_, []) if !whole => {}
            (Self::Fields(fields), [key @ Value::String(_), rest @ ..]) => {
                match fields.iter_mut().find(|(known, _)| known == key) {
                    Some((_, reads)) => reads.add(rest, whole),
                    None => fields.push((key.clone(), only(rest))),
                }
            }
            (Self::Fields(fields), [Value::Undefined, rest @ ..]) if fields.is_empty() => {
                *self = Self::Items(Box::new(only(rest)));
            }
            (Self::Items(items), [Value::Undefined, rest @ ..]) => items.add(rest, whole),
            _ => *self = Self::All,
        }
    }
}
