//! How much memory a document will take once it is parsed, told from its text. `[[0],[0],…]` grows forty-fold and
//! one long string not at all, so no single factor would do.

const ARRAY_BYTES: usize = 144;
const OBJECT_BYTES: usize = 512;
/// An item's place, with the room that its collection keeps to grow.
const ITEM_BYTES: usize = 64;
/// Half of a string's header.
const QUOTE_BYTES: usize = 12;

/// What the value that this byte begins or ends takes, beyond its text.
fn json_bytes(byte: u8) -> usize {
    match byte {
        b'[' => ARRAY_BYTES,
        b'{' => OBJECT_BYTES,
        b',' | b':' => ITEM_BYTES,
        b'"' => QUOTE_BYTES,
        _ => 0,
    }
}

/// At least what `text` takes as a value, if it is JSON.
pub fn parsed_json_bytes(text: &[u8]) -> usize {
    let mut total = text.len();
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        total += json_bytes(byte);
        if byte == b'"' {
            total += QUOTE_BYTES;
            while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                bytes.next();
            }
        }
    }
    total
}

/// The same for YAML, in which any key may open an object, and any dash an array.
pub fn parsed_yaml_bytes(text: &[u8]) -> usize {
    let opened = |byte: &u8| match byte {
        b':' | b'?' => OBJECT_BYTES,
        b'-' => ARRAY_BYTES + ITEM_BYTES,
        _ => 0,
    };
    text.len() + text.iter().map(|byte| json_bytes(*byte) + opened(byte)).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::*;
    use crate::memory::held_by_thread;

    #[test]
    fn the_estimate_is_above_the_truth_and_not_far() {
        let items = ["0", "[0]", r#"{"a":0}"#, r#""a""#, r#"{"id":1,"name":"ana","tags":["a","b"]}"#, r#""{[\",:]}""#];
        for item in items {
            let text = format!("[{}]", vec![item; 1025].join(","));
            let before = held_by_thread();
            let _value = json::parse(text.as_bytes()).unwrap();
            let held = held_by_thread().abs_diff(before);
            let estimate = parsed_json_bytes(text.as_bytes());
            assert!(held <= estimate && estimate <= held * 8, "{item}: {held} held, {estimate} estimated");
            assert!(estimate <= parsed_yaml_bytes(text.as_bytes()));
        }
    }
}
