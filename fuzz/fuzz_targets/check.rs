//! The Check wire reader. The input is read as a CheckRequest, and also as the body of a gRPC call.

#![no_main]

use std::sync::LazyLock;

use envoy_types::pb::envoy::service::auth::v3::CheckRequest;
use libfuzzer_sys::fuzz_target;
use prost::Message;
use prost_reflect::DescriptorPool;
use regogate::internals::{DESCRIPTORS, InputBuilder, InputOptions, has_principal, header};
use regogate_fuzz::requests::{at, builder, encode};
use regogate_rego::Reads;
use regogate_rego::value::{bytes, defined, json};
use regogate_runtime::audit::EventWriter;

const SOME_PATHS: &[&str] = &[
    "attributes.contextExtensions.a",
    "attributes.request.http.headers.authorization",
    "attributes.source.address.socketAddress.portValue",
    "parsed_body.a",
    "source_principal",
];

static OPTIONS: LazyLock<InputOptions> = LazyLock::new(|| InputOptions {
    descriptors: Some(DescriptorPool::decode(DESCRIPTORS).unwrap()),
    ..InputOptions::default()
});
static WHOLE: LazyLock<InputBuilder> = LazyLock::new(|| InputBuilder::new(&Reads::All, OPTIONS.clone()));
static PART: LazyLock<InputBuilder> = LazyLock::new(|| builder(SOME_PATHS, OPTIONS.clone()));
static BODY: LazyLock<InputBuilder> = LazyLock::new(|| builder(&["parsed_body"], OPTIONS.clone()));

fuzz_target!(|request: &[u8]| {
    read_as_request(request);
    log(request);
    read_as_grpc_body(request);
});

fn read_as_request(request: &[u8]) {
    let whole = WHOLE.build(request);
    let part = PART.build(request);
    let is_named = has_principal(request);
    let authorization = header(request, "authorization");
    if let Ok(decoded) = CheckRequest::decode(request) {
        assert_eq!(whole, WHOLE.build(&decoded.encode_to_vec()), "prost reads another request");
    }
    let Ok(whole) = whole else { return };
    let part = part.expect("a part is refused although the whole is not");
    for path in SOME_PATHS {
        assert_eq!(at(&part, path), at(&whole, path), "{path}");
    }
    assert_eq!(is_named, defined(whole["source_principal"].clone()).is_some());
    if let Some(text) = authorization {
        assert_eq!(&bytes::from_text(&text), at(&whole, "attributes.request.http.headers.authorization"));
    }
}

fn log(request: &[u8]) {
    let mut event = Vec::new();
    let mut writer = EventWriter::open(&mut event, None);
    WHOLE.write_whole(request, &mut writer);
    writer.close();
    if let Err(error) = json::parse(&event) {
        // A body that is nested to the limit is past it inside an event.
        assert!(error.message.starts_with("nested more than"), "the event is not JSON: {error}");
    }
}

fn read_as_grpc_body(message: &[u8]) {
    let frame = [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat();
    _ = BODY.build(&encode(b"/envoy.service.auth.v3.Authorization/Check", b"application/grpc", &frame));
}
