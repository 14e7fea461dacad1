//! The configuration's text as a document.

use regogate_rego::value::{json, yaml};
use serde_json::{Map, Value};

/// A mapping, which is empty if the text has no document.
pub fn parse(text: &str) -> anyhow::Result<Value> {
    match serde_json::to_value(json::Json(&yaml::parse_settings(text)?))? {
        Value::Null => Ok(Value::Object(Map::new())),
        settings @ Value::Object(_) => Ok(settings),
        _ => anyhow::bail!("expected a mapping of settings, such as `plugins:`"),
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
