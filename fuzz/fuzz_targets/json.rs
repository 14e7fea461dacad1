//! JSON values: whole, packed and in part.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use regogate_rego::Value;
use regogate_rego::value::bytes::from_text;
use regogate_rego::value::json::{self, Wanted, WantedMembers};
use regogate_rego::value::{Data, PackError, items, object, to_f64};

/// `a`, and `a` of each item of `b`.
static WANTED: LazyLock<Wanted> = LazyLock::new(|| {
    let item = Wanted::Members(WantedMembers::new(vec![("a".into(), Wanted::All)]));
    Wanted::Members(WantedMembers::new(vec![("a".into(), Wanted::All), ("b".into(), Wanted::Items(item.into()))]))
});

fuzz_target!(|text: &[u8]| {
    let whole = json::parse(text);
    let packed = Data::pack_json(text, usize::MAX).map(|data| data.to_value());
    assert_eq!(packed, whole.clone().map_err(PackError::Invalid), "packed");
    let part = json::parse_within::<()>(text, &WANTED, &mut |_| Ok(())).unwrap();
    assert_eq!(part.as_ref().map(wanted_parts), whole.as_ref().map(wanted_parts), "in part");

    let reference = serde_json::from_slice::<serde_json::Value>(text);
    match &whole {
        Ok(value) => {
            assert_eq!(json::parse(json::to_string(value).as_bytes()), whole, "written and read again");
            // serde_json gives this key a meaning of its own.
            if let Ok(reference) = reference
                && !json::to_string(value).contains("$serde_json::private")
            {
                assert_eq!(with_doubles(value), from_reference(&reference), "serde_json reads another value");
            }
        }
        // serde_json rounds a number that is past our limits.
        Err(error) => assert!(reference.is_err() || error.message.starts_with("number "), "{error}"),
    }
});

fn wanted_parts(value: &Value) -> Vec<&Value> {
    items(&value["b"]).map(|(_, item)| &item["a"]).chain([&value["a"]]).collect()
}

fn with_doubles(value: &Value) -> Value {
    match value {
        Value::Number(_) => to_f64(value).unwrap().into(),
        Value::Array(items) => items.iter().map(with_doubles).collect::<Vec<_>>().into(),
        Value::Object(members) => object(members.iter().map(|(key, member)| (key.clone(), with_doubles(member)))),
        other => other.clone(),
    }
}

fn from_reference(value: &serde_json::Value) -> Value {
    use serde_json::Value::{Array, Bool, Null, Number, Object, String};
    match value {
        Null => Value::Null,
        Bool(truth) => Value::Bool(*truth),
        Number(number) => number.as_f64().unwrap().into(),
        String(text) => from_text(text),
        Array(items) => items.iter().map(from_reference).collect::<Vec<_>>().into(),
        Object(members) => object(members.iter().map(|(key, member)| (from_text(key), from_reference(member)))),
    }
}
