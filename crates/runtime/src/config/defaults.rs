//! `--default-config`: the settings that hold where the file has none of its own.

use serde_json::{Map, Value};

/// A file with a `plugins` section names its own decision, as in OPA, so that section is taken whole or not at all.
pub fn add_missing(document: &mut Value, default: Value) {
    let (Value::Object(sections), Value::Object(default)) = (document, default) else { return };
    for (name, section) in default {
        let given = member(sections, name.clone());
        match name.to_lowercase().as_str() {
            _ if given.is_null() => *given = section,
            "plugins" => {}
            "services" | "keys" | "bundles" => add_named(given, section),
            _ => fill(given, section),
        }
    }
}

fn member(members: &mut Map<String, Value>, name: String) -> &mut Value {
    let written = members.keys().find(|key| key.eq_ignore_ascii_case(&name)).cloned();
    members.entry(written.unwrap_or(name)).or_insert(Value::Null)
}

fn fill(given: &mut Value, default: Value) {
    match (given, default) {
        (Value::Object(members), Value::Object(default)) => {
            default.into_iter().for_each(|(name, value)| fill(member(members, name), value));
        }
        (given @ Value::Null, default) => *given = default,
        _ => {}
    }
}

/// An item is taken whole, so that a default's credentials never go to a file's URL. The file's come first, since
/// the first service is the one that is used where none is named.
fn add_named(given: &mut Value, default: Value) {
    let (Some(mut items), Some(default)) = (as_list(given), as_list(&default)) else { return };
    let missing: Vec<_> =
        default.into_iter().filter(|item| items.iter().all(|own| name_of(own) != name_of(item))).collect();
    if !missing.is_empty() {
        items.extend(missing);
        *given = items.into();
    }
}

/// Such a section is a mapping by name, or a list in which each item has one. `None` if it is neither.
fn as_list(section: &Value) -> Option<Vec<Value>> {
    let with_name = |(name, item): (&String, &Value)| {
        let mut members = if item.is_null() { Map::new() } else { item.as_object()?.clone() };
        *member(&mut members, "name".into()) = name.as_str().into();
        Some(members.into())
    };
    section.as_array().cloned().or_else(|| section.as_object()?.iter().map(with_name).collect())
}

fn name_of(item: &Value) -> Option<&Value> {
    item.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case("name")).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_file_adds_to_the_default_and_overrides_only_what_it_sets() {
        let default = json!({
            "services": {"logs": {"url": "http://logs"}, "both": {"url": "http://a", "headers": {"key": "1"}}},
            "decision_logs": {"service": "logs", "console": false},
        });
        for services in [json!({"both": {"url": "http://b"}}), json!([{"name": "both", "url": "http://b"}])] {
            let mut document = json!({"services": services, "Decision_Logs": {"console": true}});
            add_missing(&mut document, default.clone());
            let expected = json!({
                "services": [{"name": "both", "url": "http://b"}, {"name": "logs", "url": "http://logs"}],
                "Decision_Logs": {"service": "logs", "console": true},
            });
            assert_eq!(document, expected);
        }
    }
}
