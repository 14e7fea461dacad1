//! The configuration's text as a document.
//!
//! The engine's reader does not fit. As OPA does with data, it reads `0123` as 83 and `1_000` as 1000, which would
//! change a token or a label. It also lets a repeated key win in silence, which would drop a whole section.

use serde::Deserialize;
use serde_json::{Map, Value};

/// A mapping, which is empty if the text has no document.
pub fn parse(text: &str) -> anyhow::Result<Value> {
    let mut documents = Vec::new();
    for document in yaml_serde::Deserializer::from_str(text) {
        let mut value = yaml_serde::Value::deserialize(document)?;
        value.apply_merge()?;
        documents.extend((!value.is_null()).then_some(value));
    }
    match documents.as_slice() {
        [] => Ok(Value::Object(Map::new())),
        [only] if only.is_mapping() => Ok(serde_json::to_value(only)?),
        [_] => anyhow::bail!("expected a mapping of settings, such as `plugins:`"),
        _ => anyhow::bail!("expected one YAML document, but found {}", documents.len()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::parse;

    #[test]
    fn a_label_or_a_token_stays_as_it_was_written() {
        let document = parse("country: no\nmode: off\ntoken: 007\nid: 1_000\nn: y").unwrap();
        assert_eq!(document, json!({"country": "no", "mode": "off", "token": "007", "id": "1_000", "n": "y"}));
    }

    #[test]
    fn a_mappings_own_keys_win_over_merged_ones() {
        let document = parse("a: &a {x: 1, z: 1}\nb:\n  x: 2\n  <<: *a\n").unwrap();
        assert_eq!(document["b"], json!({"x": 2, "z": 1}));
    }

    #[test]
    fn refusals_name_the_cause() {
        for (text, message) in [
            ("a: 1\n---\nb: 2\n", "expected one YAML document"),
            ("a: 1\nb: c: d\n", "line 2"),
            ("a: 1\na: 2\n", "duplicate"),
            ("- a\n", "expected a mapping"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
