//! Which parts of `input` a policy can read. Leaving out the rest changes no answer.

use crate::value::Value;

/// What a policy can read of one value in its input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reads {
    /// The whole value.
    All,
    /// Whether the value is there and, if it is an object, these members of it (each key is a string).
    /// An array may be given empty, since no string finds anything in it. A scalar must be given as it is.
    Fields(Vec<(Value, Reads)>),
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
            Self::All => Some(self),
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
        let Self::Fields(fields) = self else { return };
        match path.split_first() {
            Some((key @ Value::String(_), rest)) => match fields.iter_mut().find(|(known, _)| known == key) {
                Some((_, reads)) => reads.add(rest, whole),
                None => {
                    let mut reads = Self::default();
                    reads.add(rest, whole);
                    fields.push((key.clone(), reads));
                }
            },
            None if !whole => {}
            _ => *self = Self::All,
        }
    }
}
