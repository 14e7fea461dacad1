//! Encoded CheckRequests, and the inputs that are built from them.

use prost::encoding::{WireType, encode_key, encode_varint};
use regogate::internals::{InputBuilder, InputOptions};
use regogate_rego::{Reads, Value};

fn field(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    bytes.extend(content);
    bytes
}

/// Written by hand, since the generated types take no path or header that is not UTF-8.
pub fn encode(path: &[u8], content_type: &[u8], raw_body: &[u8]) -> Vec<u8> {
    let header = [field(1, b"content-type"), field(2, content_type)].concat();
    let http = [field(3, &header), field(4, path), field(12, raw_body)].concat();
    field(1, &field(4, &field(2, &http)))
}

/// The builder of a policy that reads these paths of its input, each with dots between its keys.
pub fn builder(paths: &[&str], options: InputOptions) -> InputBuilder {
    let mut reads = Reads::default();
    for path in paths {
        reads.add(&path.split('.').map(Value::from).collect::<Vec<_>>(), true);
    }
    InputBuilder::new(&reads, options)
}

/// Undefined if the input has nothing there.
pub fn at<'a>(input: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(input, |value, key| &value[key])
}
