//! A Check's answer on the wire.

use bytes::{BufMut, Bytes};
use envoy_types::pb::envoy::service::auth::v3::CheckResponse;
use prost::Message;
use regogate_runtime::net::GRPC_PREFIX_BYTES;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// `dynamic_metadata { fields { key: "decision_id" value { string_value:` and the id's length. Protobuf merges
/// this into any metadata before it, so no map is built for the many decisions that have none of their own.
const DECISION_ID_START: &[u8] = b"\x22\x37\x0a\x35\x0a\x0bdecision_id\x12\x26\x1a\x24";
pub const DECISION_ID_BYTES: usize = DECISION_ID_START.len() + Hyphenated::LENGTH;

const UNCOMPRESSED: u8 = 0;

pub struct CheckAnswer {
    /// Without the decision's id, which is added to its dynamic metadata as it is encoded.
    pub response: CheckResponse,
    pub decision_id: Uuid,
}

impl CheckAnswer {
    /// As a gRPC message, with its prefix.
    pub fn encode(&self) -> Bytes {
        let length = self.response.encoded_len() + DECISION_ID_BYTES;
        let mut message = Vec::with_capacity(GRPC_PREFIX_BYTES + length);
        message.put_u8(UNCOMPRESSED);
        message.put_u32(length as u32);
        self.response.encode_raw(&mut message);
        message.put_slice(DECISION_ID_START);
        message.put_slice(self.decision_id.hyphenated().encode_lower(&mut [0; Hyphenated::LENGTH]).as_bytes());
        message.into()
    }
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
        let sent =
            CheckResponse::decode(answer.encode().split_off(GRPC_PREFIX_BYTES)).unwrap().dynamic_metadata.unwrap();
        assert_eq!(
            json::to_string(&metadata::from_struct(&sent)),
            r#"{"a":1,"decision_id":"ffffffff-ffff-ffff-ffff-ffffffffffff"}"#
        );
    }
}
