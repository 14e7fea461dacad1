//! tonic's codec for Check. A request is handed over undecoded, so that only what the policy reads is built.

use bytes::{Buf, BufMut, Bytes};
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use prost::Message;
use tonic::Status;
use tonic::codec::{BufferSettings, DecodeBuf, Decoder, EncodeBuf, Encoder};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// `dynamic_metadata { fields { key: "decision_id" value { string_value:` and the id's length. Protobuf merges
/// this into any metadata before it, so no map is built for the many decisions that have none of their own.
const DECISION_ID_START: &[u8] = b"\x22\x37\x0a\x35\x0a\x0bdecision_id\x12\x26\x1a\x24";
pub const DECISION_ID_BYTES: usize = DECISION_ID_START.len() + Hyphenated::LENGTH;

const YIELD_BYTES: usize = 32 << 10;

pub struct CheckAnswer {
    /// Without the decision's id, which is added to its dynamic metadata as it is encoded.
    pub response: CheckResponse,
    pub decision_id: Uuid,
}

pub struct CheckCodec;

impl Decoder for CheckCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }

    /// The buffer then grows once, to the size of the request.
    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(0, YIELD_BYTES)
    }
}

impl Encoder for CheckCodec {
    type Item = CheckAnswer;
    type Error = Status;

    fn encode(&mut self, answer: CheckAnswer, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        write(&answer, buffer);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(256, YIELD_BYTES)
    }
}

fn write(answer: &CheckAnswer, buffer: &mut impl BufMut) {
    answer.response.encode_raw(buffer);
    buffer.put_slice(DECISION_ID_START);
    buffer.put_slice(answer.decision_id.hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH]).as_bytes());
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::super::{metadata, response};
    use super::*;

    #[test]
    fn the_decision_id_joins_the_policys_metadata() {
        let decision = json::parse(br#"{"allowed": true, "dynamic_metadata": {"a": 1, "decision_id": "x"}}"#).unwrap();
        let answer =
            CheckAnswer { response: response::from_decision(&decision).unwrap(), decision_id: uuid::Uuid::max() };
        let mut bytes = Vec::new();
        write(&answer, &mut bytes);
        let sent = CheckResponse::decode(bytes.as_slice()).unwrap().dynamic_metadata.unwrap();
        assert_eq!(
            json::to_string(&metadata::from_struct(&sent)),
            r#"{"a":1,"decision_id":"ffffffff-ffff-ffff-ffff-ffffffffffff"}"#
        );
    }
}
