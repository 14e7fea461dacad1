//! The packed form, and reading it.
//!
//! A document is one run of bytes, in which each node comes after the nodes that it holds. A node starts with a byte
//! that gives its kind:
//!
//! | Kind | What follows |
//! |---|---|
//! | Text | Its length, and its UTF-8 |
//! | Integer, float | Eight bytes |
//! | Array | Its length, its packed size, and a [`Reference`] for each item |
//! | Object | The same, with references to each key and its value in the order of the keys. Then its hash index |
//!
//! Lengths and sizes take seven bits to the byte. The references of a collection are all as wide as its widest, which
//! its first byte also gives, so any one is found without reading the others. They count back from the collection, so
//! those in a small record take one or two bytes.
//!
//! The bytes are only ever written by [`Builder`](super::Builder), in this process.

// An offset out of bounds is a bug of ours. A panic denies the request, where a fallback could allow it.
#![allow(clippy::indexing_slicing)]

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::{Data, Form};
use crate::value::{Object, Value, as_str, from_i64};

pub const TEXT: u8 = 0;
pub const INTEGER: u8 = 1;
pub const FLOAT: u8 = 2;
pub const ARRAY: u8 = 3;
pub const OBJECT: u8 = 4;
/// In a node's first byte, the width of its references lies above its kind.
pub const KIND_BITS: u8 = 4;

/// An object with more members than this has a hash index.
const MAX_UNINDEXED: usize = 16;

/// What stands for a value in the collection that holds it: one of three kinds, and a number of 30 bits.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Reference(u32);

pub enum Target {
    /// The offset of a node.
    Node(usize),
    /// A position in [`Document::shared`].
    Shared(usize),
    /// The integer itself.
    Small(u32),
}

impl Reference {
    /// Offsets, positions and small integers are below this.
    pub const LIMIT: usize = 1 << 30;
    /// The first shared value of every document.
    pub const NULL: Self = Self(0);

    #[inline]
    pub fn to(target: Target) -> Self {
        Self(match target {
            Target::Shared(position) => (position as u32) << 2,
            Target::Small(integer) => (integer << 2) | 1,
            Target::Node(offset) => ((offset as u32) << 2) | 2,
        })
    }

    #[inline]
    pub fn target(self) -> Target {
        match self.0 & 3 {
            0 => Target::Shared((self.0 >> 2) as usize),
            1 => Target::Small(self.0 >> 2),
            _ => Target::Node((self.0 >> 2) as usize),
        }
    }

    /// Turns an offset into the distance back from `holder`, and such a distance into the offset.
    #[inline]
    fn mirrored(self, holder: usize) -> Self {
        match self.target() {
            Target::Node(offset) => Self::to(Target::Node(holder - offset)),
            _ => self,
        }
    }

    /// As it is written in the collection at `holder`.
    #[inline]
    pub fn written_in(self, holder: usize) -> u32 {
        self.mirrored(holder).0
    }
}

/// How many slots the hash index of an object has. Each holds 0, or one more than a member's position.
pub fn index_slots(members: usize) -> usize {
    if members > MAX_UNINDEXED { members + members / 2 } else { 0 }
}

#[derive(Default)]
pub struct Document {
    pub bytes: Vec<u8>,
    /// Ready-made values: the constants, the strings that repeat, and numbers that eight bytes cannot hold.
    pub shared: Vec<Value>,
    /// Seeded anew for each document, since its keys may be names that users chose.
    pub hasher: RandomState,
}

/// Where the parts of an array or an object lie.
#[derive(Clone, Copy)]
pub struct Collection {
    offset: usize,
    pub is_object: bool,
    pub len: usize,
    pub packed_size: usize,
    width: usize,
    references: usize,
}

impl Document {
    #[inline]
    fn kind(&self, offset: usize) -> u8 {
        self.bytes[offset] & ((1 << KIND_BITS) - 1)
    }

    /// The length or size at `offset`, and the offset after it.
    #[inline]
    fn length(&self, mut offset: usize) -> (usize, usize) {
        let mut length = 0;
        let mut shift = 0;
        loop {
            let byte = self.bytes[offset];
            offset += 1;
            length |= usize::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return (length, offset);
            }
            shift += 7;
        }
    }

    #[inline]
    pub fn integer(&self, offset: usize, width: usize) -> u32 {
        match self.bytes[offset..offset + width] {
            [a] => u32::from(a),
            [a, b] => u32::from_le_bytes([a, b, 0, 0]),
            [a, b, c] => u32::from_le_bytes([a, b, c, 0]),
            ref four => u32::from_le_bytes([four[0], four[1], four[2], four[3]]),
        }
    }

    fn eight_bytes(&self, offset: usize) -> [u8; 8] {
        let mut bytes = [0; 8];
        bytes.copy_from_slice(&self.bytes[offset + 1..offset + 9]);
        bytes
    }

    #[inline]
    fn text_at(&self, offset: usize) -> &[u8] {
        let (length, start) = self.length(offset + 1);
        &self.bytes[start..start + length]
    }

    /// The bytes of a reference to a string, as every key is.
    #[inline]
    pub fn text(&self, string: Reference) -> &[u8] {
        match string.target() {
            Target::Node(offset) => self.text_at(offset),
            Target::Shared(position) => as_str(&self.shared[position]).unwrap_or_default().as_bytes(),
            Target::Small(_) => &[],
        }
    }

    #[inline]
    fn collection_at(&self, offset: usize) -> Collection {
        let (len, next) = self.length(offset + 1);
        let (packed_size, references) = self.length(next);
        let width = usize::from(self.bytes[offset] >> KIND_BITS);
        Collection { offset, is_object: self.kind(offset) == OBJECT, len, packed_size, width, references }
    }

    #[inline]
    pub fn collection(&self, reference: Reference) -> Option<Collection> {
        match reference.target() {
            Target::Node(offset) if self.kind(offset) >= ARRAY => Some(self.collection_at(offset)),
            _ => None,
        }
    }

    /// An object has two references for each member.
    #[inline]
    pub fn reference(&self, holder: &Collection, number: usize) -> Reference {
        Reference(self.integer(holder.references + number * holder.width, holder.width)).mirrored(holder.offset)
    }

    /// The bytes that unpacking it reads, beyond the reference itself.
    #[inline]
    pub fn packed_size(&self, reference: Reference) -> usize {
        let Target::Node(offset) = reference.target() else { return 0 };
        match self.kind(offset) {
            TEXT => 2 + self.length(offset + 1).0,
            INTEGER | FLOAT => 9,
            _ => self.collection_at(offset).packed_size,
        }
    }

    /// The slots in which to look for `key`, in order.
    #[inline]
    pub fn probes(&self, key: &[u8], slots: usize) -> impl Iterator<Item = usize> + use<> {
        let first = ((u128::from(self.hasher.hash_one(key)) * slots as u128) >> 64) as usize;
        (first..slots).chain(0..first)
    }

    fn find(&self, object: &Collection, key: &[u8]) -> Option<usize> {
        let has_key = |position: &usize| self.text(self.reference(object, 2 * position)) == key;
        let slots = index_slots(object.len);
        if slots == 0 {
            return (0..object.len).find(has_key);
        }
        let index = object.references + 2 * object.len * object.width;
        let member_in = |slot| (self.integer(index + slot * object.width, object.width) as usize).checked_sub(1);
        self.probes(key, slots).map_while(member_in).find(has_key)
    }

    #[inline]
    fn value(&self, reference: Reference) -> Value {
        match reference.target() {
            Target::Shared(position) => self.shared[position].clone(),
            Target::Small(integer) => from_i64(integer.into()),
            Target::Node(offset) => self.value_at(offset),
        }
    }

    fn value_at(&self, offset: usize) -> Value {
        match self.kind(offset) {
            // It was a `str` when it was written.
            TEXT => str::from_utf8(self.text_at(offset)).unwrap_or_default().into(),
            INTEGER => from_i64(i64::from_le_bytes(self.eight_bytes(offset))),
            FLOAT => f64::from_le_bytes(self.eight_bytes(offset)).into(),
            _ => self.unpack(&self.collection_at(offset)),
        }
    }

    fn unpack(&self, collection: &Collection) -> Value {
        let value = |number| self.value(self.reference(collection, number));
        if !collection.is_object {
            return (0..collection.len).map(value).collect::<Vec<_>>().into();
        }
        let members = (0..collection.len).map(|position| (value(2 * position), value(2 * position + 1)));
        if collection.len <= MAX_UNINDEXED {
            members.collect::<Object>().into_value()
        } else {
            // This builds the tree in one pass, where `Object` would search it for each key.
            Object::from(members.collect::<BTreeMap<_, _>>()).into_value()
        }
    }

    /// A collection stays packed, and a scalar becomes a value.
    #[inline]
    pub fn data(self: &Arc<Self>, reference: Reference) -> Data {
        match reference.target() {
            Target::Node(offset) if self.kind(offset) >= ARRAY => {
                Data(Form::Packed(Node { document: Arc::clone(self), offset }))
            }
            _ => self.value(reference).into(),
        }
    }
}

/// An array or an object, which keeps its document alive.
#[derive(Clone)]
pub struct Node {
    document: Arc<Document>,
    offset: usize,
}

impl Node {
    #[inline]
    fn collection(&self) -> Collection {
        self.document.collection_at(self.offset)
    }

    pub fn is_object(&self) -> bool {
        self.document.kind(self.offset) == OBJECT
    }

    pub fn len(&self) -> usize {
        self.collection().len
    }

    pub fn packed_size(&self) -> usize {
        self.collection().packed_size
    }

    pub fn address(&self) -> usize {
        self.document.bytes.as_ptr().addr() + self.offset
    }

    pub fn get(&self, key: &Value) -> Option<Data> {
        let collection = self.collection();
        let number = match key {
            Value::String(key) if collection.is_object => 2 * self.document.find(&collection, key.as_bytes())? + 1,
            Value::Number(position) if !collection.is_object => {
                usize::try_from(position.as_u64()?).ok().filter(|position| *position < collection.len)?
            }
            _ => return None,
        };
        Some(self.document.data(self.document.reference(&collection, number)))
    }

    pub fn entry(&self, position: usize) -> Option<(Value, Data)> {
        let collection = self.collection();
        let reference = |number| self.document.reference(&collection, number);
        (position < collection.len).then(|| match collection.is_object {
            true => (self.document.value(reference(2 * position)), self.document.data(reference(2 * position + 1))),
            false => (position.into(), self.document.data(reference(position))),
        })
    }

    /// The key of an object's member.
    pub fn key(&self, position: usize) -> &[u8] {
        self.document.text(self.document.reference(&self.collection(), 2 * position))
    }

    pub fn to_value(&self) -> Value {
        self.document.value_at(self.offset)
    }
}
