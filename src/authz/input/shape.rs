//! The schema cut down to what a policy reads, and values built by following it.

use envoy_types::pb::google::protobuf::Struct;
use foldhash::HashMap;
use prost::Message as _;
use regogate_rego::value::bytes::{from_bytes, to_bytes};
use regogate_rego::value::{Object, as_str, from_i64};
use regogate_rego::{Reads, Value};

use super::schema::{Field, Kind};
use super::wire::{self, Malformed, Message};
use super::{headers, loose};
use crate::authz::metadata;

/// Headers that most requests have. Their keys are shared when a policy reads all headers.
const COMMON_HEADERS: &[&str] = &[
    ":authority",
    ":method",
    ":path",
    ":scheme",
    "accept",
    "accept-encoding",
    "authorization",
    "content-length",
    "content-type",
    "cookie",
    "traceparent",
    "user-agent",
    "x-envoy-attempt-count",
    "x-forwarded-client-cert",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-request-id",
];

pub struct Shape(pub Vec<Member>);

pub struct Member {
    pub field: &'static Field,
    key: Value,
    /// For a message, or a list or map of them.
    pub inner: Shape,
    /// For a map.
    keys: Keys,
}

/// Which entries of a map are read.
pub struct Keys {
    shared: HashMap<Box<[u8]>, Value>,
    others_too: bool,
}

impl Keys {
    fn new(kind: Kind, reads: &Reads) -> Self {
        let keys: Vec<Value> = match (kind, reads) {
            (Kind::Headers, Reads::All) => COMMON_HEADERS.iter().map(|name| Value::from(*name)).collect(),
            (Kind::Headers | Kind::Map(_), Reads::Fields(fields)) => {
                fields.iter().map(|(key, _)| key.clone()).collect()
            }
            _ => Vec::new(),
        };
        let shared = keys.into_iter().filter_map(|key| Some((to_bytes(as_str(&key)?).into(), key.clone()))).collect();
        Self { shared, others_too: *reads == Reads::All }
    }

    /// The key for the entry with this name, if the entry is read.
    #[inline]
    pub fn wanted(&self, name: &[u8]) -> Result<Option<Value>, Malformed> {
        match self.shared.get(name) {
            Some(key) => Ok(Some(key.clone())),
            None => self.others_too.then(|| wire::text(name)).transpose(),
        }
    }
}

impl Shape {
    pub fn new(fields: &'static [Field], reads: &Reads) -> Self {
        let member = |field: &'static Field| {
            let reads = reads.field(field.name)?;
            let inner = match field.kind {
                Kind::Message(fields) => Self::new(fields, reads),
                Kind::List(fields) | Kind::Map(&Kind::Message(fields)) => Self::new(fields, &Reads::All),
                _ => Self(Vec::new()),
            };
            Some(Member { field, key: field.name.into(), inner, keys: Keys::new(field.kind, reads) })
        };
        Self(fields.iter().filter_map(member).collect())
    }

    pub fn members(&self, message: &Message) -> Result<Object, Malformed> {
        let mut members = Object::new();
        for member in &self.0 {
            if let Some(value) = member.within(message, |message| member.value(message))? {
                members.insert(member.key.clone(), value);
            }
        }
        Ok(members)
    }

    fn value(&self, bytes: &[u8]) -> Result<Value, Malformed> {
        self.members(&Message::scan(bytes)?).map(loose)
    }
}

impl Member {
    /// Hands `read` the part of the message that counts for this field.
    #[inline]
    pub fn within<T>(
        &self,
        message: &Message,
        read: impl FnOnce(&Message) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        match self.field.rivals {
            Some(rivals) if rivals.iter().any(|tag| message.has(*tag)) => read(&message.after_last(rivals)?),
            _ => read(message),
        }
    }

    /// `None` if the field is not set. Outside a `oneof`, zero and the empty string are not set.
    pub fn value(&self, message: &Message) -> Result<Option<Value>, Malformed> {
        let Field { tag, kind, rivals, .. } = *self.field;
        if !message.has(tag) && !matches!(kind, Kind::Headers) {
            return Ok(None);
        }
        let bytes = || message.bytes(tag).map(|bytes| (!bytes.is_empty() || rivals.is_some()).then_some(bytes));
        let number = |narrow: fn(u64) -> i64| {
            let number = narrow(message.number(tag)?);
            let value = from_i64(number);
            Ok((number != 0 || rivals.is_some()).then_some(value))
        };
        match kind {
            Kind::Text => bytes()?.map(wire::text).transpose(),
            Kind::Payload => Ok(bytes()?.map(from_bytes)),
            Kind::Base64 => Ok(bytes()?.map(|bytes| data_encoding::BASE64.encode(bytes).into())),
            Kind::Bool => Ok((message.number(tag)? != 0).then_some(Value::Bool(true))),
            Kind::Int32 => number(|wide| i64::from(wide as i32)),
            Kind::Int64 => number(|wide| wide as i64),
            Kind::Uint32 => number(|wide| i64::from(wide as u32)),
            Kind::Struct | Kind::Message(_) => self.nested(kind, message, tag).map(Some),
            Kind::List(_) => {
                let mut items = Vec::new();
                message.each(tag, |item| self.inner.value(item).map(|item| items.push(item)))?;
                Ok(Some(items.into()))
            }
            Kind::Map(values) => {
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
            Kind::Headers => headers::value(message, &self.keys),
        }
    }

    fn nested(&self, kind: Kind, message: &Message, tag: usize) -> Result<Value, Malformed> {
        if matches!(kind, Kind::Text) {
            return wire::text(message.bytes(tag)?);
        }
        let bytes = message.message(tag)?.unwrap_or_default();
        match kind {
            Kind::Struct => Struct::decode(&*bytes).map(|found| metadata::from_struct(&found)).map_err(|_| Malformed),
            _ => self.inner.value(&bytes),
        }
    }
}
