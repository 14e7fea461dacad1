//! The members that are parsed from the path and the body.

use prost::Message;
use regogate_rego::value::json;
use regogate_rego::{Reads, Value};

use super::super::{InputBuilder, InputOptions};
use super::pool;
use crate::authz::{CheckError, Question};

fn request(path: &str, content_type: &str, body: &[u8]) -> Vec<u8> {
    let headers = vec![("content-type".into(), content_type.into())];
    Question { method: "POST".into(), path: path.into(), headers, body: body.into(), ..Question::default() }.encode()
}

fn read(paths: &[&str], request: &[u8]) -> Result<String, CheckError> {
    let mut reads = Reads::default();
    paths.iter().for_each(|path| reads.add(&path.split('.').map(Value::from).collect::<Vec<_>>(), true));
    let builder = InputBuilder::new(&reads, InputOptions { descriptors: Some(pool()), ..InputOptions::default() });
    builder.build(request).map(|input| json::to_string(&input))
}

fn body(content_type: &str, body: &[u8]) -> Result<String, CheckError> {
    let input = read(&["parsed_body"], &request("/", content_type, body))?;
    Ok(input["{\"parsed_body\":".len()..input.len() - 1].into())
}

#[test]
fn only_what_is_read_is_built_or_parsed() {
    let request = request("/a?%zz", "application/json", b"not json");
    assert_eq!(
        read(&["attributes.request.http.headers.:method", "truncated_body"], &request).unwrap(),
        r#"{"attributes":{"request":{"http":{"headers":{":method":"POST"}}}},"truncated_body":false}"#
    );
    assert!(read(&["parsed_query"], &request).is_err());
    assert!(read(&["parsed_body"], &request).is_err());
}

#[test]
fn one_field_of_a_body_is_built_without_the_rest() {
    let content = format!(r#"{{"rows": [{}[0]], "user": {{"id": 7, "name": "ana"}}}}"#, "[0],".repeat(10_000));
    let check = request("/", "application/json", content.as_bytes());
    pool();
    let before = regogate_rego_io::memory::allocations_by_thread();
    assert_eq!(read(&["parsed_body.user.id"], &check).unwrap(), r#"{"parsed_body":{"user":{"id":7}}}"#);
    let allocations = regogate_rego_io::memory::allocations_by_thread() - before;

    let broken = request("/", "application/json", content.replacen("[0]", "[0,]", 1).as_bytes());
    let error = |path| read(&[path], &broken).unwrap_err().to_string();
    assert_eq!(error("parsed_body.user.id"), error("parsed_body"));
    assert!(allocations < 1000, "{allocations}");
}

#[test]
fn building_a_body_can_be_stopped() {
    let builder = InputBuilder::new(&Reads::All, InputOptions { descriptors: Some(pool()), ..InputOptions::default() });
    let rows = format!("[{}[0]]", "[0],".repeat(1000));
    let part = format!("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n{rows}\r\n--b--\r\n");
    for (content_type, content) in [("application/json", &rows), ("multipart/form-data; boundary=b", &part)] {
        let check = request("/", content_type, content.as_bytes());
        assert!(builder.build(&check).is_ok());
        let stopped = builder.build_within(&check, &mut |_| Err(CheckError::NotReady));
        assert!(matches!(stopped, Err(CheckError::NotReady)), "{content_type}");
    }
}

#[test]
fn a_header_that_is_not_text_is_refused_even_unread() {
    let mut request = request("/", "text/~", b"");
    assert!(read(&[], &request).is_ok());
    let at = request.windows(6).position(|window| window == b"text/~").unwrap();
    request[at] = 0xFF;
    assert!(matches!(read(&[], &request), Err(CheckError::Request(_))));
}

#[test]
fn dot_segments_are_refused_unless_allowed() {
    let lenient = InputBuilder::new(&Reads::All, InputOptions { allow_dot_segments: true, ..InputOptions::default() });
    for path in ["/a/..", "/a/.", "/a/.%2E?x", "/a\\..\\b", "/a/%2e;/b", "/a/..#b", "/a/..%00", "../a"] {
        assert!(read(&[], &request(path, "", b"")).is_err(), "{path}");
        assert!(lenient.build(&request(path, "", b"")).is_ok(), "{path}");
    }
    for path in ["/a/...", "/a?x=/../", "/a/%252e%252e/b", "/.well-known"] {
        assert!(read(&[], &request(path, "", b"")).is_ok(), "{path}");
    }
}

#[test]
fn a_parameter_cannot_change_how_a_body_is_read() {
    let both = br#""&role=admin&""#;
    let seen = body("application/x-www-form-urlencoded; x=application/json", both).unwrap();
    assert_eq!(seen, r#"{"\"":["",""],"role":["admin"]}"#);
}

#[test]
fn multipart_parts_are_read_as_go_reads_them() {
    let form = |parts: &[&str]| {
        let content: String = parts.iter().map(|part| format!("--B\r\nContent-Disposition: {part}\r\n")).collect();
        body("Multipart/Form-Data ; Boundary=\"B\"", format!("preamble\r\n{content}--B--\r\n").as_bytes())
    };
    let parts = [
        "form-data; filename=\"f\"; name=a\r\n\r\none",
        "form-data; name=\"a\"\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\nt=77=\r\no",
        "form-data; filename=\"nameless\"\r\n\r\nx",
        "attachment; name=\"b\"\r\n\r\nx",
    ];
    assert_eq!(form(&parts).unwrap(), r#"{"a":["one","two"]}"#);
    assert_eq!(form(&["form-data; filename=\"x name=y\";\r\n NAME=\"z\"\r\n\r\n--Bx"]).unwrap(), r#"{"z":["--Bx"]}"#);
    let bare_newlines = b"--B\ncontent-disposition: form-data; name=a\n\n\n--B--";
    assert_eq!(body("multipart/form-data; boundary=B", bare_newlines).unwrap(), r#"{"a":[""]}"#);
    assert!(form(&["form-data; name=a\r\n\r\n\r\n--B--junk", "form-data; name=role\r\n\r\nadmin"]).is_err());
    assert!(form(&["form-data; name=a; name=role\r\n\r\nadmin"]).is_err());
    assert!(form(&["form-data; name*=UTF-8''role\r\n\r\nadmin"]).is_err());
    assert!(form(&["form-data; name=a\r\n\r\n"; 10_001]).is_err());
    assert!(
        body("multipart/form-data; boundary=B", b"--B\r\nContent-Disposition: form-data; name=a\r\n\r\ncut").is_err()
    );
}

#[test]
fn a_grpc_body_is_decoded_with_the_descriptors() {
    const METHOD: &str = "/envoy.service.auth.v3.Authorization/Check";
    let json = serde_json::json!({"attributes": {"request": {"http": {"size": "7", "rawBody": "/w=="}}}});
    let message = prost_reflect::DynamicMessage::deserialize(super::descriptor("CheckRequest"), &json).unwrap();
    let framed = [&[0, 0, 0, 0, message.encoded_len() as u8], message.encode_to_vec().as_slice()].concat();
    let seen =
        |path, content: &[u8]| read(&["parsed_body", "truncated_body"], &request(path, "application/grpc", content));

    let decoded: serde_json::Value = serde_json::from_str(&seen(METHOD, &framed).unwrap()).unwrap();
    assert_eq!(decoded["parsed_body"], json);
    assert_eq!(seen(METHOD, &framed[..7]).unwrap(), r#"{"parsed_body":null,"truncated_body":true}"#);
    assert_eq!(seen("/no.Such/Method", &framed).unwrap(), r#"{"parsed_body":null,"truncated_body":false}"#);
    assert!(seen(METHOD, &[0, 0, 0, 0, 1, 0xFF]).is_err());
    assert!(seen("/a/b/c", &framed).is_err());
}

fn field(tag: u32, content: Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &content, &mut bytes);
    bytes
}

fn any(name: &str, content: Vec<u8>) -> Vec<u8> {
    [field(1, format!("type.googleapis.com/google.protobuf.{name}").into()), field(2, content)].concat()
}

/// A Check about a gRPC call whose message has this `Any` among its typed metadata.
fn call_with(any: Vec<u8>) -> Vec<u8> {
    let message = field(1, field(11, field(2, field(2, any))));
    let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
    request("/envoy.service.auth.v3.Authorization/Check", "application/grpc", &framed)
}

#[test]
fn an_any_in_a_grpc_body_counts_towards_its_depth() {
    let nested = |depth| call_with((0..depth).fold(any("Struct", Vec::new()), |inner, _| any("Any", inner)));
    assert_eq!(read(&["parsed_body"], &nested(20)).unwrap().matches("@type").count(), 21);
    assert_eq!(
        read(&["parsed_body"], &nested(101)),
        Err(CheckError::request("the gRPC body is not the method's message"))
    );
}

#[test]
fn an_any_in_a_grpc_body_counts_towards_its_size() {
    let builder = InputBuilder::new(&Reads::All, InputOptions { descriptors: Some(pool()), ..InputOptions::default() });
    let nulls = field(1, vec![0x08, 0]).repeat(10_000);
    let mut check = |bytes| if bytes > 2 << 20 { Err(CheckError::Oversized) } else { Ok(()) };
    assert_eq!(builder.build_within(&call_with(any("ListValue", nulls)), &mut check), Err(CheckError::Oversized));
}
