//! The schema cut down to what a policy reads, and values built by following it.

use envoy_types::pb::google::protobuf::Struct;
use prost::Message as _;
use regogate_rego::value::bytes::from_bytes;
use regogate_rego::value::{Object, from_i64};
use regogate_rego::{Reads, Value};

use super::keys::WantedKeys;
use super::schema::{Field, FieldKind};
use super::wire::{self, MalformedError, Message};
use super::{headers, loose};
use crate::authz::metadata;

pub struct Shape(pub Vec<Member>);

pub struct Member {
    pub field: &'static Field,
    key: Value,
    /// For a message, or a list or map of them.
    pub inner: Shape,
    /// For a map.
    keys: WantedKeys,
}

impl Shape {
    pub fn new(fields: &'static [Field], reads: &Reads) -> Self {
        let member = |field: &'static Field| {
            let reads = reads.field(field.name)?;
            let inner = match field.kind {
                FieldKind::Message(fields) => Self::new(fields, reads),
                FieldKind::List(fields) | FieldKind::Map(&FieldKind::Message(fields)) => Self::new(fields, &Reads::All),
                _ => Self(Vec::new()),
            };
            Some(Member { field, key: field.name.into(), inner, keys: WantedKeys::new(field.kind, reads) })
        };
        Self(fields.iter().filter_map(member).collect())
    }

    pub fn members(&self, message: &Message) -> Result<Object, MalformedError> {
        let mut members = Object::new();
        for member in &self.0 {
            if let Some(value) = member.within(message, |message| member.value(message))? {
                members.insert(member.key.clone(), value);
            }
        }
        Ok(members)
    }

    fn value(&self, bytes: &[u8]) -> Result<Value, MalformedError> {
        self.members(&Message::scan(bytes)?).map(loose)
    }
}

impl Member {
    /// Hands `read` the part of the message that counts for this field.
    #[inline]
    pub fn within<T>(
        &self,
        message: &Message,
        read: impl FnOnce(&Message) -> Result<T, MalformedError>,
    ) -> Result<T, MalformedError> {
        match self.field.rivals {
            Some(rivals) if rivals.iter().any(|tag| message.has(*tag)) => read(&message.after_last(rivals)?),
            _ => read(message),
        }
    }

    /// `None` if the field is not set. Outside a `oneof`, zero and the empty string are not set.
    pub fn value(&self, message: &Message) -> Result<Option<Value>, MalformedError> {
        let Field { tag, kind, rivals, .. } = *self.field;
        if !message.has(tag) && !matches!(kind, FieldKind::Headers) {
            return Ok(None);
        }
        let bytes = || message.bytes(tag).map(|bytes| (!bytes.is_empty() || rivals.is_some()).then_some(bytes));
        let number = |narrow: fn(u64) -> i64| {
            let number = narrow(message.number(tag)?);
            let value = from_i64(number);
            Ok((number != 0 || rivals.is_some()).then_some(value))
        };
        match kind {
            FieldKind::Text => bytes()?.map(wire::text).transpose(),
            FieldKind::Payload => Ok(bytes()?.map(from_bytes)),
            FieldKind::Base64 => Ok(bytes()?.map(|bytes| data_encoding::BASE64.encode(bytes).into())),
            FieldKind::Bool => Ok((message.number(tag)? != 0).then_some(Value::Bool(true))),
            // Protobuf sends every integer in 64 bits, of which a narrower field takes the low ones.
            FieldKind::Int32 => number(|wide| i64::from(wide as i32)),
            FieldKind::Int64 => number(|wide| wide as i64),
            FieldKind::Uint32 => number(|wide| i64::from(wide as u32)),
            FieldKind::Struct | FieldKind::Message(_) => self.nested(kind, message, tag).map(Some),
            FieldKind::List(_) => {
                let mut items = Vec::new();
                message.each(tag, |item| self.inner.value(item).map(|item| items.push(item)))?;
                Ok(Some(items.into()))
            }
            FieldKind::Map(values) => {
                let mut members = Object::new();
                message.each(tag, |entry| {
                    let entry = Message::scan(entry)?;
                    if let Some(key) = self.keys.wanted(entry.bytes(1)?)? {
                        members.insert(key, self.nested(*values, &entry, 2)?);
                    }
                    Ok(())
                })?;
                Ok(Some(loose(members)))
            }
            FieldKind::Headers => headers::value(message, &self.keys),
        }
    }

    fn nested(&self, kind: FieldKind, message: &Message, tag: usize) -> Result<Value, MalformedError> {
        if matches!(kind, FieldKind::Text) {
            return wire::text(message.bytes(tag)?);
        }
        let bytes = message.message(tag)?.unwrap_or_default();
        match kind {
            FieldKind::Struct => {
                Struct::decode(&*bytes).map(|found| metadata::from_struct(&found)).map_err(|_| MalformedError)
            }
            _ => self.inner.value(&bytes),
        }
    }
}
