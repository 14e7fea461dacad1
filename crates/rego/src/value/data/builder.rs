//! Writes the packed form, from the leaves up, within a bound on memory.

// As in `packed`, an offset out of bounds is a bug of ours.
#![allow(clippy::indexing_slicing)]

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;

use super::Data;
use super::packed::{ARRAY, Document, FLOAT, INTEGER, KIND_BITS, OBJECT, Reference, TEXT, Target, index_slots};
use crate::value::{Value, is_float};

/// The first of every document's shared values.
const CONSTANTS: [Value; 3] = [Value::Null, Value::Bool(false), Value::Bool(true)];

/// A string becomes a shared value when it has been met this often. A name that is a key and also a field of its own
/// record is met twice, and a value for each of a million names would take more than the whole document.
const SHARED_AFTER: u8 = 4;
const MAX_SHARED_STRINGS: usize = 1 << 16;
const MAX_RECENT_STRINGS: usize = 1 << 16;
/// What a shared value takes beside its text, with its place in the tables.
const SHARED_BYTES: usize = 128;
/// The most that a node's first byte, length and size take.
const HEADER_BYTES: usize = 21;
/// Room that was reserved and never written is not resident. Giving it up takes a copy, which pays only up to this.
const MAX_SHRUNK: usize = 4 << 20;

/// The most that is asked for ahead of need.
const MAX_STEP: usize = 2 << 20;

/// Says how much memory packing may take. A `usize` is a fixed number of bytes.
pub trait Room {
    /// Whether a document that has `taken` so many bytes may take `more`.
    fn allows(&mut self, taken: usize, more: usize) -> bool;
}

impl Room for usize {
    fn allows(&mut self, taken: usize, more: usize) -> bool {
        taken + more <= *self
    }
}

#[derive(Debug)]
pub struct NoRoomError;

/// A string that has been written, and may turn out to repeat.
#[derive(Clone, Copy, Default)]
struct Recent {
    string: Reference,
    /// Some bits of its hash, which spare most looks at its text.
    fingerprint: u16,
    times_met: u8,
}

pub struct Builder<'a> {
    document: Document,
    shared_strings: HashMap<Arc<str>, Reference>,
    /// By hash. A newcomer takes the place of whatever was there.
    recent: Vec<Recent>,
    room: &'a mut dyn Room,
    /// How much it may take before it asks again.
    granted: usize,
    /// Memory that is taken outside the document's bytes.
    charged: usize,
    /// How many references have been handed out and are not yet in a collection.
    pending: usize,
}

impl<'a> Builder<'a> {
    /// For a document that is read from `text_len` bytes.
    pub fn new(text_len: usize, room: &'a mut dyn Room) -> Self {
        let recent = vec![Recent::default(); (text_len / 16).clamp(1, MAX_RECENT_STRINGS)];
        // Nearly every document packs to less than its text, so the bytes are never moved.
        let bytes = Vec::with_capacity(text_len);
        Self {
            document: Document { bytes, shared: CONSTANTS.into(), ..Document::default() },
            shared_strings: HashMap::default(),
            charged: size_of_val(recent.as_slice()),
            recent,
            room,
            granted: 0,
            pending: 0,
        }
    }

    pub fn finish(mut self, root: Reference) -> Data {
        if self.document.bytes.len() <= MAX_SHRUNK {
            self.document.bytes.shrink_to_fit();
        }
        self.document.shared.shrink_to_fit();
        Arc::new(self.document).data(root)
    }

    /// Counts memory that is taken for the document elsewhere.
    pub fn charge(&mut self, bytes: usize) -> Result<(), NoRoomError> {
        self.charged += bytes;
        self.make_room(0)
    }

    /// Checks that `added` more bytes can be written.
    #[inline]
    fn make_room(&mut self, added: usize) -> Result<(), NoRoomError> {
        let bytes = &self.document.bytes;
        let taken = bytes.len() + self.charged + self.pending * size_of::<Reference>();
        if taken + added > self.granted || bytes.len() + added > bytes.capacity() {
            self.ask(taken, added)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn ask(&mut self, taken: usize, added: usize) -> Result<(), NoRoomError> {
        let bytes = &mut self.document.bytes;
        let step = added + (taken / 8).clamp(1 << 10, MAX_STEP);
        // The pending references may be copied at any moment, when their list grows or is sorted.
        let mut copied = self.pending * size_of::<Reference>();
        if bytes.len() + added > bytes.capacity() {
            copied += bytes.len();
        }
        if bytes.len() + step >= Reference::LIMIT || !self.room.allows(taken, step + copied) {
            return Err(NoRoomError);
        }
        self.granted = (taken + step).min(Reference::LIMIT);
        bytes.reserve(added);
        Ok(())
    }

    pub fn scalar(&mut self, value: Value) -> Result<Reference, NoRoomError> {
        if let Value::String(text) = &value {
            return self.string(text);
        }
        self.pending += 1;
        self.make_room(9)?;
        Ok(match &value {
            Value::Null => Reference::NULL,
            Value::Bool(truth) => Reference::to(Target::Shared(1 + usize::from(*truth))),
            Value::Number(number) if let Some(float) = number.as_f64().filter(|_| is_float(&value)) => {
                self.write_number(FLOAT, float.to_le_bytes())
            }
            Value::Number(number) if let Some(integer) = number.as_i64() => match u32::try_from(integer) {
                Ok(small) if (small as usize) < Reference::LIMIT => Reference::to(Target::Small(small)),
                _ => self.write_number(INTEGER, integer.to_le_bytes()),
            },
            long => {
                let bits = long.as_number().ok().and_then(|number| number.as_big()).map_or(0, |big| big.bits());
                self.share(value, bits as usize / 8)?
            }
        })
    }

    /// `text` is as a string value holds it.
    pub fn string(&mut self, text: &str) -> Result<Reference, NoRoomError> {
        self.pending += 1;
        self.make_room(0)?;
        if let Some(shared) = self.shared_strings.get(text) {
            return Ok(*shared);
        }
        let hash = self.document.hasher.hash_one(text);
        let slot = hash as u32 as usize % self.recent.len();
        let fingerprint = (hash >> 48) as u16;
        let recent = &mut self.recent[slot];
        let may_be_same = recent.times_met > 0 && recent.fingerprint == fingerprint;
        if !may_be_same || self.document.text(recent.string) != text.as_bytes() {
            let string = self.write_text(text)?;
            self.recent[slot] = Recent { string, fingerprint, times_met: 1 };
            return Ok(string);
        }
        recent.times_met = recent.times_met.saturating_add(1);
        if recent.times_met < SHARED_AFTER || self.shared_strings.len() == MAX_SHARED_STRINGS {
            return Ok(recent.string);
        }
        let text: Arc<str> = text.into();
        let shared = self.share(Value::String(text.clone()), text.len())?;
        self.shared_strings.insert(text, shared);
        Ok(shared)
    }

    pub fn array(&mut self, items: &[Reference]) -> Result<Reference, NoRoomError> {
        let inside = self.packed_size(items);
        let (array, _) = self.write_collection(ARRAY, items.len(), items, inside)?;
        self.pending = self.pending.saturating_sub(items.len()) + 1;
        Ok(array)
    }

    /// Each member is a string and its value. Of two equal keys the later wins.
    pub fn object(&mut self, members: &mut [[Reference; 2]]) -> Result<Reference, NoRoomError> {
        // Before sorting, this reads the bytes from front to back.
        let inside = self.packed_size(members.as_flattened());
        let given = members.len();
        let members = self.sorted_and_unique(members);
        let (object, width) = self.write_collection(OBJECT, members.len(), members.as_flattened(), inside)?;
        self.write_index(members, width)?;
        self.pending = self.pending.saturating_sub(2 * given) + 1;
        Ok(object)
    }

    /// The items of an array that has been written.
    pub fn items(&self, array: Reference) -> Option<Vec<Reference>> {
        let array = self.document.collection(array).filter(|found| !found.is_object)?;
        Some((0..array.len).map(|number| self.document.reference(&array, number)).collect())
    }

    /// The members of an object that has been written.
    pub fn members(&self, object: Reference) -> Option<Vec<[Reference; 2]>> {
        let object = self.document.collection(object).filter(|found| found.is_object)?;
        let member = |position: usize| [0, 1].map(|half| self.document.reference(&object, 2 * position + half));
        Some((0..object.len).map(member).collect())
    }

    fn packed_size(&self, references: &[Reference]) -> usize {
        references.iter().map(|reference| self.document.packed_size(*reference)).sum()
    }

    fn sorted_and_unique<'m>(&self, members: &'m mut [[Reference; 2]]) -> &'m [[Reference; 2]] {
        let key = |member: &[Reference; 2]| self.document.text(member[0]);
        if members.is_sorted_by(|one, next| key(one) < key(next)) {
            return members;
        }
        members.sort_by_key(key);
        let mut kept = 0;
        for position in 0..members.len() {
            if members.get(position + 1).is_none_or(|next| key(next) != key(&members[position])) {
                members[kept] = members[position];
                kept += 1;
            }
        }
        &members[..kept]
    }

    fn share(&mut self, value: Value, bytes: usize) -> Result<Reference, NoRoomError> {
        self.charge(SHARED_BYTES + bytes)?;
        self.document.shared.push(value);
        Ok(Reference::to(Target::Shared(self.document.shared.len() - 1)))
    }

    fn start_node(&mut self, first_byte: u8) -> Reference {
        self.document.bytes.push(first_byte);
        Reference::to(Target::Node(self.document.bytes.len() - 1))
    }

    fn write_length(&mut self, mut length: usize) {
        while length >= 0x80 {
            self.document.bytes.push(length as u8 | 0x80);
            length >>= 7;
        }
        self.document.bytes.push(length as u8);
    }

    fn write_number(&mut self, kind: u8, bytes: [u8; 8]) -> Reference {
        let number = self.start_node(kind);
        self.document.bytes.extend_from_slice(&bytes);
        number
    }

    fn write_text(&mut self, text: &str) -> Result<Reference, NoRoomError> {
        self.make_room(HEADER_BYTES + text.len())?;
        let string = self.start_node(TEXT);
        self.write_length(text.len());
        self.document.bytes.extend_from_slice(text.as_bytes());
        Ok(string)
    }

    /// Also gives the width of its references. `inside` is the packed size of all that they refer to.
    fn write_collection(
        &mut self,
        kind: u8,
        len: usize,
        references: &[Reference],
        inside: usize,
    ) -> Result<(Reference, usize), NoRoomError> {
        let offset = self.document.bytes.len();
        let widest = references.iter().fold(1, |bits, reference| bits | reference.written_in(offset));
        let width = widest.ilog2() as usize / 8 + 1;
        self.make_room(HEADER_BYTES + references.len() * width)?;
        let collection = self.start_node(kind | ((width as u8) << KIND_BITS));
        self.write_length(len);
        self.write_length(3 + references.len() * width + inside);
        for reference in references {
            self.document.bytes.extend_from_slice(&reference.written_in(offset).to_le_bytes()[..width]);
        }
        Ok((collection, width))
    }

    /// No two keys have the same reference, so `width` is also enough for any member's position.
    fn write_index(&mut self, members: &[[Reference; 2]], width: usize) -> Result<(), NoRoomError> {
        let slots = index_slots(members.len());
        if slots == 0 {
            return Ok(());
        }
        self.make_room(slots * width)?;
        let document = &mut self.document;
        let index = document.bytes.len();
        document.bytes.resize(index + slots * width, 0);
        for ([key, _], number) in members.iter().zip(1u32..) {
            let mut offsets = document.probes(document.text(*key), slots).map(|slot| index + slot * width);
            // There are more slots than members.
            if let Some(free) = offsets.find(|offset| document.integer(*offset, width) == 0) {
                document.bytes[free..free + width].copy_from_slice(&number.to_le_bytes()[..width]);
            }
        }
        Ok(())
    }
}
