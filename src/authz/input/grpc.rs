//! A gRPC body's message, as JSON.

use prost_reflect::{DynamicMessage, Kind, MessageDescriptor};

use super::media::SizeCheck;
use super::wire::{self, MalformedError};
use crate::authz::CheckError;

/// About what one decoded value takes, with its share of the list or map that it is in.
const BYTES_FOR_VALUE: usize = 160;
/// The decoder refuses anything deeper.
const MAX_DEPTH: usize = 100;

pub fn to_json(content: &[u8], descriptor: MessageDescriptor, check: SizeCheck) -> Result<Vec<u8>, CheckError> {
    let mistaken = || CheckError::request("the gRPC body is not the method's message");
    // Decoding cannot be stopped once it has begun.
    check(decoded_bytes(content, &descriptor, 0).map_err(|_| mistaken())?)?;
    let message = DynamicMessage::decode(descriptor, content).map_err(|_| mistaken())?;
    serde_json::to_vec(&message).map_err(|_| mistaken())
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
                Some(_) => size_of::<prost_reflect::Value>() * bytes.len(),
            };
        Ok(())
    })?;
    Ok(total)
}
