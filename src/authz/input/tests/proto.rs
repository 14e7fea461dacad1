//! Holds `proto/` against envoy-types. Each request literal names every field, so a new one stops this compiling.

use envoy_types::pb::envoy::config::core::v3::envoy_internal_address::AddressNameSpecifier;
use envoy_types::pb::envoy::config::core::v3::socket_address::PortSpecifier;
use envoy_types::pb::envoy::config::core::v3::*;
use envoy_types::pb::envoy::service::auth::v3::attribute_context::{HttpRequest, Peer, Request, TlsSession};
use envoy_types::pb::envoy::service::auth::v3::{AttributeContext, CheckRequest};
use envoy_types::pb::google::protobuf::{Any, Struct, Timestamp};
use prost::Message;
use prost_reflect::{DynamicMessage, Value};
use regogate_rego::value::json;

use super::descriptor;
use crate::authz::response;

/// Every string holds the name of its field.
fn request(address: address::Address) -> CheckRequest {
    let named = |name: &str| [(name.to_owned(), name.to_owned())].into();
    let peer = Peer {
        address: Some(Address { address: Some(address) }),
        service: "service".into(),
        labels: named("labels"),
        principal: "principal".into(),
        certificate: "certificate".into(),
    };
    let header = HeaderValue { key: "key".into(), value: "value".into(), raw_value: "raw_value".into() };
    let http = HttpRequest {
        id: "id".into(),
        method: "method".into(),
        headers: named("headers"),
        header_map: Some(HeaderMap { headers: vec![header] }),
        path: "path".into(),
        host: "host".into(),
        scheme: "scheme".into(),
        query: "query".into(),
        fragment: "fragment".into(),
        size: 1,
        protocol: "protocol".into(),
        body: "body".into(),
        raw_body: "raw_body".into(),
    };
    let any = Any { type_url: "type_url".into(), value: "value".into() };
    let metadata = Metadata {
        filter_metadata: [("filter_metadata".into(), Struct::default())].into(),
        typed_filter_metadata: [("typed_filter_metadata".into(), any)].into(),
    };
    let attributes = AttributeContext {
        source: Some(peer),
        destination: Some(Peer::default()),
        request: Some(Request { time: Some(Timestamp { seconds: 1, nanos: 1 }), http: Some(http) }),
        context_extensions: named("context_extensions"),
        metadata_context: Some(metadata),
        route_metadata_context: Some(Metadata::default()),
        tls_session: Some(TlsSession { sni: "sni".into() }),
    };
    CheckRequest { attributes: Some(attributes) }
}

fn assert_named(name: &str, value: &Value) {
    match value {
        Value::String(text) => assert_eq!(text, name),
        Value::Bytes(bytes) => assert_eq!(bytes, name),
        Value::List(items) => items.iter().for_each(|item| assert_named(name, item)),
        Value::Map(entries) => entries.iter().for_each(|(key, value)| {
            assert_eq!(key.as_str(), Some(name));
            assert_named(name, value);
        }),
        Value::Message(message) => {
            assert_eq!(message.unknown_fields().count(), 0, "{name}");
            message.fields().for_each(|(field, value)| assert_named(field.name(), value));
        }
        _ => {}
    }
}

#[test]
fn the_request_has_envoys_fields() {
    let socket = |port| {
        address::Address::SocketAddress(SocketAddress {
            protocol: 1,
            address: "address".into(),
            resolver_name: "resolver_name".into(),
            ipv4_compat: true,
            network_namespace_filepath: "network_namespace_filepath".into(),
            port_specifier: Some(port),
        })
    };
    for address in [
        socket(PortSpecifier::PortValue(1)),
        socket(PortSpecifier::NamedPort("named_port".into())),
        address::Address::Pipe(Pipe { path: "path".into(), mode: 1 }),
        address::Address::EnvoyInternalAddress(EnvoyInternalAddress {
            endpoint_id: "endpoint_id".into(),
            address_name_specifier: Some(AddressNameSpecifier::ServerListenerName("server_listener_name".into())),
        }),
    ] {
        let bytes = request(address).encode_to_vec();
        assert_named(
            "",
            &Value::Message(DynamicMessage::decode(descriptor("CheckRequest"), bytes.as_slice()).unwrap()),
        );
    }
}

#[test]
fn the_response_has_every_field_that_a_decision_sets() {
    let seen = |allowed: bool| {
        let decision = serde_json::json!({
            "allowed": allowed, "headers": {"a": "b"}, "body": "c", "http_status": 401, "dynamic_metadata": {"d": "e"},
            "request_headers_to_remove": ["f"], "response_headers_to_add": {"g": "h"},
            "query_parameters_to_set": {"i": "j"}, "query_parameters_to_remove": ["k"],
        });
        let bytes =
            response::from_decision(&json::parse(decision.to_string().as_bytes()).unwrap()).unwrap().encode_to_vec();
        serde_json::to_value(DynamicMessage::decode(descriptor("CheckResponse"), bytes.as_slice()).unwrap()).unwrap()
    };
    let headers = |key, value| serde_json::json!([{"header": {"key": key, "value": value}}]);
    let ok = serde_json::json!({
        "headers": headers("a", "b"), "headersToRemove": ["f"], "responseHeadersToAdd": headers("g", "h"),
        "queryParametersToSet": [{"key": "i", "value": "j"}], "queryParametersToRemove": ["k"],
    });
    assert_eq!(seen(true), serde_json::json!({"status": {}, "okResponse": ok, "dynamicMetadata": {"d": "e"}}));
    let denied = serde_json::json!({"status": {"code": 401}, "headers": headers("a", "b"), "body": "c"});
    assert_eq!(seen(false)["deniedResponse"], denied);
}

/// The compiled form is kept in the repository, so that a build needs no compiler of protocol buffers.
#[test]
fn the_compiled_descriptors_are_those_of_the_source() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("proto");
    let mut descriptors = protox::compile(["external_auth.proto"], [&folder]).unwrap();
    for file in &mut descriptors.file {
        file.source_code_info = None;
    }
    let compiled = descriptors.encode_to_vec();
    if compiled != crate::authz::DESCRIPTORS {
        std::fs::write(folder.join("external_auth.binpb"), compiled).unwrap();
        panic!("proto/external_auth.binpb was out of date, and has been written again: commit it");
    }
}
