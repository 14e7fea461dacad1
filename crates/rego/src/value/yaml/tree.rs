//! What the reader makes of the nodes that it reads: values, or a packed document.

use crate::value::data::{Builder, NoRoomError, Reference};
use crate::value::{Value, object};

pub trait Tree {
    type Item: Clone;

    fn scalar(&mut self, value: Value) -> Result<Self::Item, NoRoomError>;

    fn sequence(&mut self, items: Vec<Self::Item>) -> Result<Self::Item, NoRoomError>;

    /// Each member is a key and its value. Of two equal keys the later wins.
    fn mapping(&mut self, members: Vec<[Self::Item; 2]>) -> Result<Self::Item, NoRoomError>;

    /// Is told of the memory that the reader itself takes, and of each step with 0. An error stops the reading.
    fn charge(&mut self, bytes: usize) -> Result<(), NoRoomError>;

    fn items(&self, sequence: &Self::Item) -> Option<Vec<Self::Item>>;

    fn members(&self, mapping: &Self::Item) -> Option<Vec<[Self::Item; 2]>>;

    fn is_null(item: &Self::Item) -> bool;
}

/// Holds what is asked, before each step, whether reading may go on and take so many more bytes.
pub struct Values<F>(pub F);

/// Values of any size.
pub fn unchecked() -> Values<impl FnMut(usize) -> bool> {
    Values(|_| true)
}

impl<F: FnMut(usize) -> bool> Tree for Values<F> {
    type Item = Value;

    fn scalar(&mut self, value: Value) -> Result<Value, NoRoomError> {
        Ok(value)
    }

    fn sequence(&mut self, items: Vec<Value>) -> Result<Value, NoRoomError> {
        Ok(items.into())
    }

    fn mapping(&mut self, members: Vec<[Value; 2]>) -> Result<Value, NoRoomError> {
        self.charge(2 * size_of_val(members.as_slice()))?;
        Ok(object(members.into_iter().map(|[key, value]| (key, value))))
    }

    fn charge(&mut self, bytes: usize) -> Result<(), NoRoomError> {
        if (self.0)(bytes) { Ok(()) } else { Err(NoRoomError) }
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

    fn charge(&mut self, bytes: usize) -> Result<(), NoRoomError> {
        Builder::charge(self, bytes)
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
