//! The base document, which may be too large to hold as values.
//!
//! regorus's values take some 360 bytes for a small record. Packed, the same record takes about 40, any part of it can
//! be reached in place, and only what is asked for becomes a value.

mod builder;
mod json;
mod merged;
mod packed;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

pub use self::builder::Room;
pub(super) use self::builder::{Builder, NoRoomError};
use self::merged::Merged;
use self::packed::Node;
pub(super) use self::packed::Reference;
use super::json::JsonError;
use super::yaml::YamlError;
use super::{Value, items, yaml};

/// A node of the base document. Cheap to clone.
#[derive(Clone)]
pub struct Data(Form);

#[derive(Clone)]
enum Form {
    /// Every scalar, and all of a document that was not packed.
    Plain(Value),
    /// An array or an object in a packed document.
    Packed(Node),
    /// An object with members from several documents, of which some are packed.
    Merged(Arc<Merged>),
}

/// Why a text was not packed, or documents were not merged.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PackError<E> {
    /// For a text, the same error that parsing it to a value gives.
    #[error(transparent)]
    Invalid(E),
    /// It was refused more memory, or came to 1 GiB.
    #[error("the data is too large")]
    TooLarge,
}

impl<E> From<NoRoomError> for PackError<E> {
    fn from(_: NoRoomError) -> Self {
        Self::TooLarge
    }
}

impl Data {
    /// What [`json::parse`](super::json::parse) reads, packed for as long as `room` allows.
    pub fn pack_json(text: &[u8], mut room: impl Room) -> Result<Self, PackError<JsonError>> {
        json::pack(text, &mut room)
    }

    /// What [`yaml::parse`] reads, packed for as long as `room` allows.
    pub fn pack_yaml(text: &str, mut room: impl Room) -> Result<Self, PackError<YamlError>> {
        yaml::pack(text, &mut room)
    }

    /// The value, if the node is held as one. A scalar always is.
    #[inline]
    pub fn as_value(&self) -> Option<&Value> {
        match &self.0 {
            Form::Plain(value) => Some(value),
            Form::Packed(_) | Form::Merged(_) => None,
        }
    }

    /// Whether the node is an object, however it is held.
    pub fn is_object(&self) -> bool {
        match &self.0 {
            Form::Plain(value) => matches!(value, Value::Object(_)),
            Form::Packed(node) => node.is_object(),
            Form::Merged(_) => true,
        }
    }

    /// Whether the node is an array, however it is held.
    pub fn is_array(&self) -> bool {
        match &self.0 {
            Form::Plain(value) => matches!(value, Value::Array(_)),
            Form::Packed(node) => !node.is_object(),
            Form::Merged(_) => false,
        }
    }

    /// How many entries it has. A scalar has none.
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Plain(value) => super::len(value),
            Form::Packed(node) => node.len(),
            Form::Merged(merged) => merged.len(),
        }
    }

    /// Whether it has no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The node under `key`, as indexing a value finds it: `"0"` is not `0`. Nothing is unpacked.
    pub fn get(&self, key: &Value) -> Option<Self> {
        match &self.0 {
            Form::Plain(value) => super::defined(value[key].clone()).map(Self::from),
            Form::Packed(node) => node.get(key),
            Form::Merged(merged) => merged.get(key),
        }
    }

    /// The node at `path`.
    pub fn at(&self, path: &[Value]) -> Option<Self> {
        path.iter().try_fold(self.clone(), |node, key| node.get(key))
    }

    /// Its keys or positions with what they hold, in the order that Rego goes through them.
    pub fn entries(&self) -> impl Iterator<Item = (Value, Self)> {
        let plain = self.as_value().into_iter().flat_map(items).map(|(key, value)| (key, value.clone().into()));
        let others = if self.as_value().is_some() { 0 } else { self.len() };
        plain.chain((0..others).filter_map(|position| self.entry(position)))
    }

    /// One of [`Data::entries`]. It takes constant time, except in a plain object or set.
    pub fn entry(&self, position: usize) -> Option<(Value, Self)> {
        match &self.0 {
            Form::Plain(Value::Array(items)) => items.get(position).map(|item| (position.into(), item.clone().into())),
            Form::Plain(value) => items(value).nth(position).map(|(key, value)| (key, value.clone().into())),
            Form::Packed(node) => node.entry(position),
            Form::Merged(merged) => merged.entry(position),
        }
    }

    /// Unpacks the node. The result is not kept.
    pub fn to_value(&self) -> Value {
        match &self.0 {
            Form::Plain(value) => value.clone(),
            Form::Packed(node) => node.to_value(),
            Form::Merged(_) => super::object(self.entries().map(|(key, member)| (key, member.to_value()))),
        }
    }

    /// How many packed bytes [`Data::to_value`] reads, which is 0 for a plain value. The value that it makes of them is
    /// usually 8 to 16 times as large, and at most about 32 times.
    pub fn packed_size(&self) -> usize {
        match &self.0 {
            Form::Plain(_) => 0,
            Form::Packed(node) => node.packed_size(),
            Form::Merged(merged) => merged.packed_size(),
        }
    }

    /// An address that tells apart the nodes that are alive and not plain. It is 0 for a plain one.
    pub fn id(&self) -> usize {
        match &self.0 {
            Form::Plain(_) => 0,
            Form::Packed(node) => node.address(),
            Form::Merged(merged) => Arc::as_ptr(merged).addr(),
        }
    }
}

impl From<Value> for Data {
    #[inline]
    fn from(value: Value) -> Self {
        Self(Form::Plain(value))
    }
}

/// The empty object.
impl Default for Data {
    fn default() -> Self {
        Value::new_object().into()
    }
}

/// As their values compare, with nothing unpacked.
impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        if let (Some(one), Some(other)) = (self.as_value(), other.as_value()) {
            return one == other;
        }
        let is_alike = self.is_object() == other.is_object() && self.is_array() == other.is_array();
        self.id() == other.id() || (is_alike && self.len() == other.len() && self.entries().eq(other.entries()))
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_value() {
            Some(value) => value.fmt(f),
            None if self.is_object() => f.debug_map().entries(self.entries()).finish(),
            None => f.debug_list().entries(self.entries().map(|(_, item)| item)).finish(),
        }
    }
}
