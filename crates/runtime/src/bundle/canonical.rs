//! The form in which OPA hashes a JSON file: no spaces, keys in order, and numbers as they were written.

use std::ops::Range;

use jiter::{Jiter, Peek};
use regogate_rego::value::json::{MAX_DEPTH, without_lone_surrogates};

/// `None` if `text` is not JSON.
pub fn json(text: &[u8]) -> Option<Vec<u8>> {
    let mended = without_lone_surrogates(text);
    let mut tokens = Jiter::new(mended.as_deref().unwrap_or(text));
    let mut out = Vec::with_capacity(text.len());
    let first = tokens.peek().ok()?;
    value(&mut tokens, first, 0, &mut out)?;
    tokens.finish().ok().map(|()| out)
}

fn value(tokens: &mut Jiter, first: Peek, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    match first {
        Peek::String => string(tokens.known_str().ok()?, out)?,
        Peek::Array | Peek::Object if depth == MAX_DEPTH => return None,
        Peek::Array => {
            out.push(b'[');
            let mut next = tokens.known_array().ok()?;
            while let Some(first) = next {
                value(tokens, first, depth + 1, out)?;
                next = tokens.array_step().ok()?;
                out.extend(next.map(|_| b','));
            }
            out.push(b']');
        }
        Peek::Object => object(tokens, depth, out)?,
        _ => {
            let start = tokens.current_index();
            tokens.known_skip(first).ok()?;
            out.extend(tokens.slice_to_current(start));
        }
    }
    Some(())
}

fn object(tokens: &mut Jiter, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    out.push(b'{');
    let start = out.len();
    let mut members: Vec<(Box<str>, Range<usize>)> = Vec::new();
    let mut next = tokens.known_object().ok()?.map(Box::<str>::from);
    while let Some(key) = next {
        let from = out.len();
        string(&key, out)?;
        out.push(b':');
        let first = tokens.peek().ok()?;
        value(tokens, first, depth + 1, out)?;
        out.push(b',');
        members.push((key, from - start..out.len() - start));
        next = tokens.next_key().ok()?.map(Box::from);
    }
    if !members.is_sorted_by(|one, other| one.0 < other.0) {
        // Of two equal keys the later counts, here as when the data is loaded.
        members.reverse();
        members.sort_by(|one, other| one.0.cmp(&other.0));
        members.dedup_by(|one, other| one.0 == other.0);
        let written = out.split_off(start);
        for (_, range) in members {
            out.extend(written.get(range)?);
        }
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
    Some(())
}

fn string(text: &str, out: &mut Vec<u8>) -> Option<()> {
    if !text.contains(['\u{2028}', '\u{2029}']) {
        return serde_json::to_writer(out, text).ok();
    }
    // Go escapes these two as well.
    let quoted = serde_json::to_string(text).ok()?;
    out.extend(quoted.replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029").bytes());
    Some(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sorts_keys_and_keeps_numbers_as_written() {
        let text = r#"{"b": [1.0, 1e3, null, {}, []], "a": 1, "a": {"z": true, "y": "\u003c\u2028\/\n"}}"#;
        let expected = r#"{"a":{"y":"<\u2028/\n","z":true},"b":[1.0,1e3,null,{},[]]}"#;
        assert_eq!(String::from_utf8(super::json(text.as_bytes()).unwrap()).unwrap(), expected);
        for bad in ["", "{} 1", "a: 1", &"[".repeat(100_000)] {
            assert_eq!(super::json(bad.as_bytes()), None);
        }
    }
}
