//! Objects that are put together from several documents, or changed, with nothing unpacked.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use super::packed::Node;
use super::{Data, Form, PackError, Room};
use crate::value::{Value, compare, is_collection};

/// It is `Invalid` at a path where both sides have a value, and not both an object.
type MergeError = PackError<Vec<Value>>;

/// What a member takes while objects are merged, with its copies in lists that grow.
const MERGING_BYTES: usize = 3 * size_of::<Member>();

#[derive(Clone, Default)]
pub struct Merged {
    /// The packed objects that members come from.
    parts: Vec<Node>,
    /// In the order of their keys.
    members: Vec<Member>,
    packed_size: OnceLock<usize>,
}

/// It is small, since an object of a million users may be merged from several files.
#[derive(Clone)]
enum Member {
    Packed { part: u32, position: u32 },
    Own(Box<(Value, Data)>),
}

impl Data {
    /// An object with this one member.
    pub fn under(key: Value, member: Self) -> Self {
        let mut holder = Self::default();
        holder.insert(key, member);
        holder
    }

    /// Sets a member of an object. Anything else is left as it is.
    pub fn insert(&mut self, key: Value, member: Self) {
        if let (Form::Plain(plain), Some(value)) = (&mut self.0, member.as_value()) {
            if let Ok(members) = plain.as_object_mut() {
                members.insert(key, value.clone());
            }
        } else if let Some(merged) = self.as_merged() {
            let found = merged.search(&key);
            let member = Member::Own(Box::new((key, member)));
            let position = found.unwrap_or_else(|free| free);
            merged.members.splice(position..position + usize::from(found.is_ok()), [member]);
        }
    }

    /// Takes a member out of an object.
    pub fn remove(&mut self, key: &Value) -> Option<Self> {
        let removed = self.get(key).filter(|_| self.is_object())?;
        if let Form::Plain(plain) = &mut self.0 {
            plain.as_object_mut().ok()?.remove(key);
        } else {
            let merged = self.as_merged()?;
            merged.members.remove(merged.search(key).ok()?);
        }
        Some(removed)
    }

    /// Adds the members of `added`, at every depth. `Invalid` has a path at which both have a value, and not both an
    /// object. After an error, the node is fit only to be dropped.
    pub fn merge(&mut self, added: &Self, mut room: impl Room) -> Result<(), MergeError> {
        self.merge_within(added, &mut room)
    }

    fn merge_within(&mut self, added: &Self, room: &mut dyn Room) -> Result<(), MergeError> {
        if let (Form::Plain(known), Some(added)) = (&mut self.0, added.as_value()) {
            return merge_values(known, added);
        }
        if !self.is_object() || !added.is_object() {
            return Err(conflict());
        }
        if self.is_empty() {
            self.clone_from(added);
        } else if !added.is_empty() {
            let is_ready = matches!(&self.0, Form::Merged(merged) if Arc::strong_count(merged) == 1);
            let members = added.len() + if is_ready { 0 } else { self.len() };
            if !room.allows(0, members * MERGING_BYTES) {
                return Err(PackError::TooLarge);
            }
            self.as_merged().ok_or_else(conflict)?.absorb(Merged::of(added), room)?;
        }
        Ok(())
    }

    /// An object, in the form that can be changed.
    fn as_merged(&mut self) -> Option<&mut Merged> {
        if self.is_object() && !matches!(self.0, Form::Merged(_)) {
            self.0 = Form::Merged(Arc::new(Merged::of(self)));
        }
        let Form::Merged(merged) = &mut self.0 else { return None };
        let merged = Arc::make_mut(merged);
        merged.packed_size.take();
        Some(merged)
    }
}

fn merge_values(known: &mut Value, added: &Value) -> Result<(), MergeError> {
    let (Ok(known), Value::Object(added)) = (known.as_object_mut(), added) else { return Err(conflict()) };
    for (key, value) in added.iter() {
        match known.get_mut(key) {
            Some(known) => merge_values(known, value).map_err(|rest| starting_with(key, rest))?,
            None => _ = known.insert(key.clone(), value.clone()),
        }
    }
    Ok(())
}

fn conflict() -> MergeError {
    PackError::Invalid(Vec::new())
}

fn starting_with(key: &Value, mut error: MergeError) -> MergeError {
    if let PackError::Invalid(path) = &mut error {
        path.insert(0, key.clone());
    }
    error
}

impl Merged {
    fn of(object: &Data) -> Self {
        match &object.0 {
            Form::Merged(merged) => Self::clone(merged),
            Form::Packed(node) => Self {
                parts: vec![node.clone()],
                members: (0..node.len() as u32).map(|position| Member::Packed { part: 0, position }).collect(),
                ..Self::default()
            },
            Form::Plain(_) => Self {
                members: object.entries().map(|entry| Member::Own(Box::new(entry))).collect(),
                ..Self::default()
            },
        }
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn get(&self, key: &Value) -> Option<Data> {
        match self.members.get(self.search(key).ok()?)? {
            Member::Packed { part, .. } => self.parts.get(*part as usize)?.get(key),
            Member::Own(own) => Some(own.1.clone()),
        }
    }

    pub fn entry(&self, position: usize) -> Option<(Value, Data)> {
        self.read(self.members.get(position)?)
    }

    pub fn packed_size(&self) -> usize {
        let of_member = |member: &Member| match member {
            Member::Packed { .. } => 0,
            Member::Own(own) => 2 + own.1.packed_size(),
        };
        let of_parts = || self.parts.iter().map(Node::packed_size).sum::<usize>();
        *self.packed_size.get_or_init(|| 3 + of_parts() + self.members.iter().map(of_member).sum::<usize>())
    }

    fn read(&self, member: &Member) -> Option<(Value, Data)> {
        match member {
            Member::Packed { part, position } => self.parts.get(*part as usize)?.entry(*position as usize),
            Member::Own(own) => Some((**own).clone()),
        }
    }

    /// The position of `key`, or the position that it would have.
    fn search(&self, key: &Value) -> Result<usize, usize> {
        self.members.binary_search_by(|member| match (member, key) {
            (Member::Own(own), _) => compare(&own.0, key),
            (Member::Packed { part, position }, Value::String(key)) => {
                self.parts.get(*part as usize).map(|part| part.key(*position as usize)).cmp(&Some(key.as_bytes()))
            }
            // Strings come after the other scalars, and before the collections.
            (Member::Packed { .. }, _) if is_collection(key) => Ordering::Less,
            (Member::Packed { .. }, _) => Ordering::Greater,
        })
    }

    fn absorb(&mut self, added: Self, room: &mut dyn Room) -> Result<(), MergeError> {
        let earlier_parts = self.parts.len() as u32;
        self.parts.extend(added.parts);
        // Each comes with the position of the known member that it goes before.
        let mut newcomers = Vec::new();
        for mut member in added.members {
            if let Member::Packed { part, .. } = &mut member {
                *part += earlier_parts;
            }
            let Some((key, value)) = self.read(&member) else { continue };
            match self.search(&key) {
                Ok(position) => self.merge_member(position, &value, room).map_err(|rest| starting_with(&key, rest))?,
                Err(position) => newcomers.push((position, member)),
            }
        }
        // Files come in the order of their names, so mostly there are few members to move.
        let first = newcomers.first().map_or(self.members.len(), |(position, _)| *position);
        let mut later = self.members.split_off(first).into_iter();
        self.members.reserve(later.len() + newcomers.len());
        let mut moved_up_to = first;
        for (position, member) in newcomers {
            self.members.extend(later.by_ref().take(position - moved_up_to));
            self.members.push(member);
            moved_up_to = position;
        }
        self.members.extend(later);
        Ok(())
    }

    fn merge_member(&mut self, position: usize, added: &Data, room: &mut dyn Room) -> Result<(), MergeError> {
        let mut known = self.entry(position).ok_or_else(conflict)?;
        let member = self.members.get_mut(position).ok_or_else(conflict)?;
        if let Member::Own(own) = member {
            // A second handle on the node would make the merge copy it.
            drop(known);
            return own.1.merge_within(added, room);
        }
        known.1.merge_within(added, room)?;
        *member = Member::Own(Box::new(known));
        Ok(())
    }
}
