//! Paths, queries and forms. The input is a request's target.

#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use percent_encoding::percent_decode;
use regogate::internals::{InputBuilder, InputOptions};
use regogate_fuzz::requests::{builder, encode};
use regogate_rego::Value;
use regogate_rego::value::bytes::{from_text, to_bytes};
use regogate_rego::value::{as_str, items, object};

static BUILDER: LazyLock<InputBuilder> =
    LazyLock::new(|| builder(&["parsed_path", "parsed_query", "parsed_body"], InputOptions::default()));

fuzz_target!(|target: &[u8]| {
    let mut halves = target.splitn(2, |byte| *byte == b'?');
    let path = halves.next().unwrap_or_default();
    let query = halves.next().unwrap_or_default();
    let form = BUILDER.build(&encode(b"/", b"application/x-www-form-urlencoded", query));
    let Ok(input) = BUILDER.build(&encode(target, b"", b"")) else { return };
    check_path(path, &input["parsed_path"]);
    let form = form.expect("a query is refused as a form");
    // Readers differ in how they replace bytes that are not text.
    if !query.is_empty() && percent_decode(query).decode_utf8().is_ok() {
        assert_eq!(input["parsed_query"], reference_query(query));
        assert_eq!(input["parsed_query"], form["parsed_body"]);
    }
});

fn check_path(path: &[u8], parsed: &Value) {
    let segments: Vec<_> = items(parsed).map(|(_, segment)| to_bytes(as_str(segment).unwrap())).collect();
    assert!(!segments.iter().any(|segment| matches!(&**segment, b"." | b"..")), "a dot segment passed");
    let decoded: Vec<u8> = percent_decode(path).skip_while(|byte| *byte == b'/').collect();
    assert_eq!(segments.join(&b'/'), decoded);
}

fn reference_query(query: &[u8]) -> Value {
    let mut values = BTreeMap::<Value, Vec<Value>>::new();
    for (key, value) in form_urlencoded::parse(query) {
        values.entry(from_text(&key)).or_default().push(from_text(&value));
    }
    object(values.into_iter().map(|(key, values)| (key, values.into())))
}
