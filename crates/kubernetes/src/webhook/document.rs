//! Reading reviews, and the rules that answer them.

use anyhow::bail;
use regogate_rego::Value;
use regogate_rego::value::{as_str, items, to_rego, type_name};

pub fn at<'a>(document: &'a Value, path: &[&str]) -> Option<&'a Value> {
    path.iter().try_fold(document, |value, key| value.as_object().ok()?.get(&Value::from(*key)))
}

pub fn text_at<'a>(document: &'a Value, path: &[&str]) -> Option<&'a str> {
    as_str(at(document, path)?)
}

/// What a rule such as `deny` has to say, in any of the shapes that people give it. Only undefined, `false` and
/// an empty collection say nothing.
pub fn messages(rule: &str, value: Option<&Value>) -> anyhow::Result<Vec<String>> {
    let text = |item: &Value| as_str(item).or(text_at(item, &["msg"])).map_or_else(|| to_rego(item), Into::into);
    Ok(match value {
        None | Some(Value::Bool(false)) => Vec::new(),
        Some(Value::Bool(true)) => vec![format!("{rule} is true")],
        Some(one @ Value::String(_)) => vec![text(one)],
        Some(many @ (Value::Set(_) | Value::Array(_))) => items(many).map(|(_, item)| text(item)).collect(),
        // In Rego v1, `deny[msg] if …` makes an object whose values are all true.
        Some(keyed @ Value::Object(_)) => items(keyed)
            .filter(|(_, item)| **item != Value::Bool(false))
            .map(|(key, item)| text(if *item == Value::Bool(true) { &key } else { item }))
            .collect(),
        Some(other) => bail!("{rule} must be a set of messages, and is of type {}", type_name(other)),
    })
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::*;

    fn said(value: &str) -> anyhow::Result<Vec<String>> {
        messages("deny", Some(&json::parse(value.as_bytes()).unwrap()))
    }

    #[test]
    fn every_shape_of_rule_gives_its_messages() {
        for (value, expected) in [
            ("false", &[][..]),
            ("[]", &[]),
            ("{}", &[]),
            ("true", &["deny is true"]),
            (r#""a""#, &["a"]),
            (r#"["", {"msg": "b", "details": 1}, {"id": 7}, false]"#, &["", "b", r#"{"id": 7}"#, "false"]),
            (r#"{"a": true, "b": false, "c": "why"}"#, &["a", "why"]),
        ] {
            assert_eq!(said(value).unwrap(), expected, "{value}");
        }
        assert!(said("0").is_err() && said("null").is_err());
    }
}
