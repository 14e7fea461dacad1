//! What the reader makes of the nodes that it reads: values, or a packed document.

use crate::value::data::{Builder, NoRoomError, Reference};
use crate::value::{Value, object};

/// What an anchor takes in the reader's table, beside its name.
const ANCHOR_BYTES: usize = 256;

pub trait Tree {
    type Item: Clone;

    fn scalar(&mut self, value: Value) -> Result<Self::Item, NoRoomError>;

    fn sequence(&mut self, items: Vec<Self::Item>) -> Result<Self::Item, NoRoomError>;

    /// Each member is a key and its value. Of two equal keys the later wins.
    fn mapping(&mut self, members: Vec<[Self::Item; 2]>) -> Result<Self::Item, NoRoomError>;

    /// Is told of each anchor that the reader keeps.
    fn anchor(&mut self, _name: &str) -> Result<(), NoRoomError> {
        Ok(())
    }

    fn items(&self, sequence: &Self::Item) -> Option<Vec<Self::Item>>;

    fn members(&self, mapping: &Self::Item) -> Option<Vec<[Self::Item; 2]>>;

    fn is_null(item: &Self::Item) -> bool;
}

pub struct Values;

impl Tree for Values {
    type Item = Value;

    fn scalar(&mut self, value: Value) -> Result<Value, NoRoomError> {
        Ok(value)
    }

    fn sequence(&mut self, items: Vec<Value>) -> Result<Value, NoRoomError> {
        Ok(items.into())
    }

    fn mapping(&mut self, members: Vec<[Value; 2]>) -> Result<Value, NoRoomError> {
        Ok(object(members.into_iter().map(|[key, value]| (key, value))))
    }

    fn items(&self, sequence: &Value) -> Option<Vec<Value>> {
        sequence.as_array().ok().map(|items| items.to_vec())
    }

    fn members(&self, mapping: &Value) -> Option<Vec<[Value; 2]>> {
        Some(mapping.as_object().ok()?.iter().map(|(key, value)| [key.clone(), value.clone()]).collect())
    }

    fn is_null(item: &Value) -> bool {
        matches!(item, Value::Null)
    }
}

impl Tree for Builder<'_> {
    type Item = Reference;

    fn scalar(&mut self, value: Value) -> Result<Reference, NoRoomError> {
        Builder::scalar(self, value)
    }

    fn sequence(&mut self, items: Vec<Reference>) -> Result<Reference, NoRoomError> {
        self.array(&items)
    }

    fn mapping(&mut self, mut members: Vec<[Reference; 2]>) -> Result<Reference, NoRoomError> {
        self.object(&mut members)
    }

    fn anchor(&mut self, name: &str) -> Result<(), NoRoomError> {
        self.charge(ANCHOR_BYTES + name.len())
    }

    fn items(&self, sequence: &Reference) -> Option<Vec<Reference>> {
        Builder::items(self, *sequence)
    }

    fn members(&self, mapping: &Reference) -> Option<Vec<[Reference; 2]>> {
        Builder::members(self, *mapping)
    }

    fn is_null(item: &Reference) -> bool {
        *item == Reference::NULL
    }
}
