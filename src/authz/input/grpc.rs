//! A gRPC body's message, as JSON.

use envoy_types::pb::google::protobuf::Any;
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value};

use super::media::SizeCheck;
use super::wire::{self, MalformedError};
use crate::authz::CheckError;

/// About what one decoded value takes, with its share of the list or map that it is in.
const BYTES_FOR_VALUE: usize = 160;
/// The decoder refuses anything deeper.
const MAX_DEPTH: usize = 100;

pub fn to_json(content: &[u8], descriptor: MessageDescriptor, check: SizeCheck) -> Result<Vec<u8>, CheckError> {
    serde_json::to_vec(&decode(content, descriptor, 0, check)?).map_err(|_| mistaken())
}

fn mistaken() -> CheckError {
    CheckError::request("the gRPC body is not the method's message")
}

fn decode(
    content: &[u8],
    descriptor: MessageDescriptor,
    depth: usize,
    check: SizeCheck,
) -> Result<DynamicMessage, CheckError> {
    // Decoding cannot be stopped once it has begun.
    check(decoded_bytes(content, &descriptor, depth).map_err(|_| mistaken())?)?;
    let message = DynamicMessage::decode(descriptor, content).map_err(|_| mistaken())?;
    check_anys(&message, depth, check)?;
    Ok(message)
}

/// To the decoder an `Any` holds bytes. Writing JSON decodes those, with no limit on depth or size, so each is first
/// decoded here within the limits.
fn check_anys(message: &DynamicMessage, depth: usize, check: SizeCheck) -> Result<(), CheckError> {
    if depth > MAX_DEPTH {
        return Err(mistaken());
    }
    let descriptor = message.descriptor();
    if descriptor.full_name() == "google.protobuf.Any" {
        let any: Any = message.transcode_to().map_err(|_| mistaken())?;
        let name = any.type_url.rsplit('/').next().unwrap_or_default();
        let inner = descriptor.parent_pool().get_message_by_name(name).ok_or_else(mistaken)?;
        return decode(&any.value, inner, depth + 1, check).map(drop);
    }
    let mut values = message.fields().map(|(_, value)| value).chain(message.extensions().map(|(_, value)| value));
    values.try_for_each(|value| check_anys_in(value, depth + 1, check))
}

fn check_anys_in(value: &Value, depth: usize, check: SizeCheck) -> Result<(), CheckError> {
    match value {
        Value::Message(message) => check_anys(message, depth, check),
        Value::List(items) => items.iter().try_for_each(|item| check_anys_in(item, depth, check)),
        Value::Map(entries) => entries.values().try_for_each(|entry| check_anys_in(entry, depth, check)),
        _ => Ok(()),
    }
}

/// An estimate of what the message takes, decoded and as JSON. Two bytes of it can become a whole empty message.
fn decoded_bytes(content: &[u8], descriptor: &MessageDescriptor, depth: usize) -> Result<usize, MalformedError> {
    let mut total = 0;
    wire::each_field(content, |tag, bytes| {
        let kind = descriptor.get_field(tag).map(|field| field.kind());
        total += BYTES_FOR_VALUE
            + match kind {
                Some(Kind::Message(_)) if depth > MAX_DEPTH => return Err(MalformedError),
                Some(Kind::Message(inner)) => decoded_bytes(bytes, &inner, depth + 1)?,
                None | Some(Kind::String | Kind::Bytes) => 3 * bytes.len(),
                // A packed list, whose numbers may be one byte each.
                Some(_) => size_of::<Value>() * bytes.len(),
            };
        Ok(())
    })?;
    Ok(total)
}
