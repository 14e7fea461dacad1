//! Protobuf's wire format, read in place.

use std::borrow::Cow;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use regogate_rego::Value;
use regogate_rego::value::bytes::from_text;

use crate::authz::CheckError;

/// One more than the highest tag in the schema.
const TAGS: usize = 14;

/// Carries nothing, so that results stay small on the request path.
#[derive(Debug, Clone, Copy)]
pub struct MalformedError;

impl From<MalformedError> for CheckError {
    fn from(_: MalformedError) -> Self {
        Self::request("the CheckRequest is not valid protobuf, or holds text that is not UTF-8")
    }
}

#[derive(Clone, Copy)]
enum Payload<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// A wire type that no field in the schema has.
    Other,
}

impl<'a> Payload<'a> {
    fn bytes(self) -> Result<&'a [u8], MalformedError> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(MalformedError) }
    }
}

/// Nearly every field of a Check is text or a message, with a key of one byte and a length of one or two.
#[inline(always)]
fn next_field<'a>(rest: &mut &'a [u8]) -> Result<(usize, Payload<'a>), MalformedError> {
    let is_delimited = |key: u8| key & 7 == WireType::LengthDelimited as u8;
    let (key, length, after) = match **rest {
        [key @ 8..0x80, length @ ..0x80, ref after @ ..] if is_delimited(key) => (key, usize::from(length), after),
        [key @ 8..0x80, low, high @ ..0x80, ref after @ ..] if is_delimited(key) => {
            (key, usize::from(low & 0x7F) | usize::from(high) << 7, after)
        }
        _ => return any_field(rest),
    };
    let (bytes, after) = after.split_at_checked(length).ok_or(MalformedError)?;
    *rest = after;
    Ok((usize::from(key >> 3), Payload::Bytes(bytes)))
}

fn any_field<'a>(rest: &mut &'a [u8]) -> Result<(usize, Payload<'a>), MalformedError> {
    let (tag, wire_type) = decode_key(rest).map_err(|_| MalformedError)?;
    let payload = match wire_type {
        WireType::Varint => Payload::Number(decode_varint(rest).map_err(|_| MalformedError)?),
        WireType::LengthDelimited => {
            let length = decode_varint(rest).ok().and_then(|length| usize::try_from(length).ok());
            Payload::Bytes(length.and_then(|length| rest.split_off(..length)).ok_or(MalformedError)?)
        }
        other => skip_field(other, tag, rest, DecodeContext::default())
            .map(|()| Payload::Other)
            .map_err(|_| MalformedError)?,
    };
    Ok((tag as usize, payload))
}

/// A message whose own fields have been found. Those inside them have not been looked at.
pub struct Message<'a> {
    bytes: &'a [u8],
    last: [Option<Payload<'a>>; TAGS],
    /// A bit for each tag that occurs more than once.
    repeated: u16,
}

impl<'a> Message<'a> {
    pub fn scan(bytes: &'a [u8]) -> Result<Self, MalformedError> {
        let mut message = Self { bytes, last: [None; TAGS], repeated: 0 };
        let mut rest = bytes;
        while !rest.is_empty() {
            let (tag, payload) = next_field(&mut rest)?;
            if message.last.get_mut(tag).and_then(|last| last.replace(payload)).is_some() {
                message.repeated |= 1 << tag;
            }
        }
        Ok(message)
    }

    fn last(&self, tag: usize) -> Option<Payload<'a>> {
        self.last.get(tag).copied().flatten()
    }

    pub fn has(&self, tag: usize) -> bool {
        self.last(tag).is_some()
    }

    pub fn number(&self, tag: usize) -> Result<u64, MalformedError> {
        match self.last(tag) {
            None => Ok(0),
            Some(Payload::Number(number)) => Ok(number),
            Some(_) => Err(MalformedError),
        }
    }

    pub fn bytes(&self, tag: usize) -> Result<&'a [u8], MalformedError> {
        self.last(tag).map_or(Ok(&[]), Payload::bytes)
    }

    /// A message field. Protobuf merges its occurrences, which is the same as joining their bytes.
    pub fn message(&self, tag: usize) -> Result<Option<Cow<'a, [u8]>>, MalformedError> {
        if self.repeated & (1 << tag) == 0 {
            return self.last(tag).map(|payload| payload.bytes().map(Cow::Borrowed)).transpose();
        }
        let mut joined = Vec::new();
        self.each(tag, |bytes| {
            joined.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(Some(joined.into()))
    }

    /// Visits each occurrence of a repeated or map field.
    pub fn each(
        &self,
        tag: usize,
        mut visit: impl FnMut(&'a [u8]) -> Result<(), MalformedError>,
    ) -> Result<(), MalformedError> {
        let mut rest = self.bytes;
        while !rest.is_empty() {
            match next_field(&mut rest)? {
                (found, payload) if found == tag => visit(payload.bytes()?)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// What follows the last field with any of these tags: a member of a `oneof` cancels the others before it.
    pub fn after_last(&self, tags: &[usize]) -> Result<Self, MalformedError> {
        let mut rest = self.bytes;
        let mut tail = self.bytes;
        while !rest.is_empty() {
            if tags.contains(&next_field(&mut rest)?.0) {
                tail = rest;
            }
        }
        Self::scan(tail)
    }
}

/// Visits the tag of each field, with its bytes if it is text, a message or a packed list.
pub fn each_field(
    mut rest: &[u8],
    mut visit: impl FnMut(u32, &[u8]) -> Result<(), MalformedError>,
) -> Result<(), MalformedError> {
    while !rest.is_empty() {
        let (tag, payload) = next_field(&mut rest)?;
        visit(tag as u32, payload.bytes().unwrap_or_default())?;
    }
    Ok(())
}

/// The key and value of an entry in a map of strings.
#[inline]
pub fn entry(mut rest: &[u8]) -> Result<(&[u8], &[u8]), MalformedError> {
    let mut key: &[u8] = &[];
    let mut value: &[u8] = &[];
    while !rest.is_empty() {
        match next_field(&mut rest)? {
            (1, payload) => key = payload.bytes()?,
            (2, payload) => value = payload.bytes()?,
            _ => {}
        }
    }
    Ok((key, value))
}

#[inline]
pub fn is_text(bytes: &[u8]) -> bool {
    bytes.is_ascii() || str::from_utf8(bytes).is_ok()
}

pub fn text(bytes: &[u8]) -> Result<Value, MalformedError> {
    str::from_utf8(bytes).map(from_text).map_err(|_| MalformedError)
}
