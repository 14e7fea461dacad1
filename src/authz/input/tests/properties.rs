//! The builder against an independent reading of the same bytes: envoy-types decodes them, and reflection names them.

use envoy_types::pb::envoy::service::auth::v3::CheckRequest;
use fastrand::Rng;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, ReflectMessage};
use regogate_rego::value::{as_str, json, object};
use regogate_rego::{Reads, Value};
use regogate_runtime::audit::EventWriter;
use serde_json::{Value as Json, json};

use super::super::{InputBuilder, InputOptions};
use super::descriptor;

const ROUNDS: u64 = 800;

/// Fields in any order: some more than once, some with their default value, some unknown.
fn random_message(descriptor: &MessageDescriptor, rng: &mut Rng, depth: usize) -> Vec<u8> {
    let fields: Vec<_> = descriptor.fields().collect();
    let mut bytes = Vec::new();
    for _ in 0..if depth > 8 { 0 } else { rng.usize(0..=fields.len() + 1) } {
        if rng.u8(..10) == 0 {
            let unknown: [&[u8]; 5] =
                [b"\x70\x01", b"\x7a\x01x", b"\x75abcd", b"\xf9\x01abcdefgh", b"\x73\x08\x01\x74"];
            bytes.extend(rng.choice(unknown).unwrap());
        }
        let field = rng.choice(&fields).unwrap();
        let payload = match field.kind() {
            Kind::Message(inner) => random_message(&inner, rng, depth + 1),
            Kind::String => rng.choice(["", "a", "b", "cookie", "/ü?x=1"]).unwrap().into(),
            Kind::Bytes => rng.choice([&b""[..], b"\xff\0", b"raw"]).unwrap().into(),
            Kind::Double => {
                prost::encoding::double::encode(field.number(), &rng.choice([0.0, 3.0, -1.5]).unwrap(), &mut bytes);
                continue;
            }
            _ => {
                prost::encoding::uint64::encode(
                    field.number(),
                    &rng.choice([0, 1, 1 << 32, u64::MAX]).unwrap(),
                    &mut bytes,
                );
                continue;
            }
        };
        encode_key(field.number(), WireType::LengthDelimited, &mut bytes);
        encode_varint(payload.len() as u64, &mut bytes);
        bytes.extend(payload);
    }
    bytes
}

fn random_request(rng: &mut Rng) -> Vec<u8> {
    let request = descriptor("CheckRequest");
    (0..3).flat_map(|_| random_message(&request, rng, 0)).collect()
}

fn reflected(value: &prost_reflect::Value) -> Json {
    use prost_reflect::Value::*;
    match value {
        Bool(truth) => json!(truth),
        I32(number) | EnumNumber(number) => json!(number),
        I64(number) => json!(number),
        U32(number) => json!(number),
        F64(number) => serde_json::from_str(&number.to_string()).unwrap(),
        String(text) => json!(text),
        Bytes(bytes) => json!(data_encoding::BASE64.encode(bytes)),
        List(items) => items.iter().map(reflected).collect(),
        Map(entries) => entries.iter().map(|(key, value)| (key.as_str().unwrap(), reflected(value))).collect(),
        Message(message) => match message.descriptor().name() {
            "Struct" | "ListValue" => reflected(&message.get_field_by_number(1).unwrap()),
            "Value" => {
                message.fields().find(|(field, _)| field.number() != 1).map_or(Json::Null, |(_, kind)| reflected(kind))
            }
            _ => message.fields().map(|(field, value)| (field.json_name().to_owned(), reflected(value))).collect(),
        },
        other => panic!("{other:?}"),
    }
}

fn build(reads: &Reads, request: &[u8]) -> Value {
    InputBuilder::new(reads, InputOptions::default()).build(request).unwrap()
}

#[test]
fn the_whole_input_is_what_envoy_types_decodes() {
    let mut with_http = 0;
    for seed in 0..ROUNDS {
        let request = random_request(&mut Rng::with_seed(seed));
        let merged = CheckRequest::decode(request.as_slice()).unwrap().encode_to_vec();
        let message = DynamicMessage::decode(descriptor("CheckRequest"), merged.as_slice()).unwrap();
        let expected = reflected(&prost_reflect::Value::Message(message));
        let mut built: Json = serde_json::from_str(&json::to_string(&build(&Reads::All, &request))).unwrap();
        if let Some(Json::Object(http)) = built.pointer_mut("/attributes/request/http") {
            with_http += 1;
            if http.contains_key("headerMap") && expected.pointer("/attributes/request/http/headers").is_none() {
                http.remove("headers");
            }
        }
        assert_eq!(built.get("attributes"), expected.get("attributes"), "seed {seed}");
        assert_eq!(built.get("source_principal"), expected.pointer("/attributes/source/principal"), "seed {seed}");
    }
    assert!(with_http > ROUNDS / 4, "{with_http}");
}

#[test]
fn the_logged_input_is_the_whole_input() {
    let builder = InputBuilder::new(&Reads::All, InputOptions::default());
    for seed in 0..ROUNDS {
        let request = random_request(&mut Rng::with_seed(seed));
        let mut event = Vec::new();
        let mut writer = EventWriter::open(&mut event, None);
        builder.write_whole(&request, &mut writer);
        writer.close();
        let expected = object([("input", builder.build(&request).unwrap())]);
        assert_eq!(json::to_string(&json::parse(&event).unwrap()), json::to_string(&expected), "seed {seed}");
    }
}

fn pruned(value: &Value, reads: &Reads) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    object(members.iter().filter_map(|(key, value)| Some((key.clone(), pruned(value, reads.field(as_str(key)?)?)))))
}

#[test]
fn the_pruned_input_is_the_whole_input_pruned() {
    for seed in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        let request = random_request(rng);
        let whole = build(&Reads::All, &request);
        let other = build(&Reads::All, &random_request(rng));
        let mut reads = Reads::default();
        for _ in 0..rng.usize(..8) {
            // Paths through another request's input are often missing from this one.
            let mut at = if rng.bool() { &whole } else { &other };
            let mut path = Vec::new();
            while let Value::Object(members) = at
                && let Some((key, value)) = rng.choice(members.iter().collect::<Vec<_>>())
                && (path.is_empty() || rng.u8(..8) > 0)
            {
                let attributes = members.iter().find(|(key, _)| as_str(key) == Some("attributes") && rng.u8(..4) > 0);
                let (key, value) = attributes.unwrap_or((key, value));
                path.push(key.clone());
                at = value;
            }
            reads.add(&path, rng.bool());
        }
        assert_eq!(pruned(&build(&reads, &request), &reads), pruned(&whole, &reads), "seed {seed}");
    }
}

#[test]
fn damaged_bytes_that_prost_takes_give_the_same_input_and_the_rest_no_panic() {
    let builder = InputBuilder::new(&Reads::All, InputOptions::default());
    let mut refused = 0;
    for seed in 0..ROUNDS {
        let rng = &mut Rng::with_seed(seed);
        let mut request = random_request(rng);
        if let Some(at) = rng.choice(0..request.len()) {
            request[at] = rng.u8(..);
        }
        let built = builder.build(&request);
        refused += u64::from(built.is_err());
        if let Ok(decoded) = CheckRequest::decode(request.as_slice()) {
            assert_eq!(built, builder.build(&decoded.encode_to_vec()), "seed {seed}");
        }
    }
    assert!(refused > ROUNDS / 10, "{refused}");
}
