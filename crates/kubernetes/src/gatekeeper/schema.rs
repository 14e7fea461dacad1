//! A template's `openAPIV3Schema`: the defaults and the checks of its Constraints' parameters.

use anyhow::{anyhow, ensure};
use serde_json::{Map, Value, json};

/// How many faults in one Constraint's parameters a message lists.
const MAX_FAULTS: usize = 5;

/// The keywords that mean the same in a CRD's schema and in JSON Schema's draft 4, and hold no schema.
const PLAIN_KEYWORDS: &[&str] = &[
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "required",
    "type",
    "uniqueItems",
];

pub struct Schema {
    written: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    /// A `legacy` schema lets through fields that it does not list.
    pub fn new(written: Value, legacy: bool) -> anyhow::Result<Self> {
        let validator = jsonschema::draft4::new(&to_json_schema(&written, !legacy))
            .map_err(|error| anyhow!("openAPIV3Schema{}: {error}", dotted(error.instance_path().as_str())))?;
        Ok(Self { written, validator })
    }

    /// The value of `input.parameters`. As in Kubernetes, parameters that are left out are not checked.
    pub fn apply(&self, mut parameters: Value) -> anyhow::Result<Value> {
        let given = !parameters.is_null();
        if !given {
            parameters = default_of(&self.written).cloned().unwrap_or_else(|| json!({}));
        }
        fill(&mut parameters, &self.written);
        if given {
            let describe = |error: jsonschema::ValidationError| {
                format!("spec.parameters{}: {error}", dotted(error.instance_path().as_str()))
            };
            let faults: Vec<_> = self.validator.iter_errors(&parameters).take(MAX_FAULTS).map(describe).collect();
            ensure!(faults.is_empty(), "{}", faults.join("; "));
        }
        Ok(parameters)
    }
}

fn dotted(pointer: &str) -> String {
    pointer.replace('/', ".").replace("~1", "/").replace("~0", "~")
}

fn is_set(schema: &Value, flag: &str) -> bool {
    schema.get(flag) == Some(&Value::Bool(true))
}

fn default_of(schema: &Value) -> Option<&Value> {
    schema.get("default").filter(|default| !default.is_null())
}

/// Applies defaults as the API server does: a null counts as missing, unless the field is `nullable`.
fn fill(value: &mut Value, schema: &Value) {
    if let Some(default) = default_of(schema).filter(|_| value.is_null() && !is_set(schema, "nullable")) {
        *value = default.clone();
    }
    match value {
        Value::Array(items) => {
            if let Some(schema) = schema.get("items") {
                items.iter_mut().for_each(|item| fill(item, schema));
            }
        }
        Value::Object(members) => {
            let properties = schema.get("properties").and_then(Value::as_object);
            for (name, property) in properties.into_iter().flatten() {
                if let Some(default) = default_of(property) {
                    members.entry(name).or_insert_with(|| default.clone());
                }
            }
            let others = schema.get("additionalProperties").filter(|others| others.is_object());
            members.retain(|name, member| {
                let Some(schema) = properties.and_then(|known| known.get(name)).or(others) else { return true };
                fill(member, schema);
                !member.is_null() || is_set(schema, "nullable")
            });
        }
        _ => {}
    }
}

/// With `closed`, an object that lists its properties may have no others. What is not an object checks nothing:
/// Gatekeeper reads the `items: string` of many older templates that way.
fn to_json_schema(schema: &Value, closed: bool) -> Value {
    let mut translated = Map::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let value = match (keyword.as_str(), value) {
            (_, Value::Null) => continue,
            ("required", Value::Array(names)) if names.is_empty() => continue,
            ("properties", Value::Object(properties)) => {
                properties.iter().map(|(name, property)| (name.clone(), to_json_schema(property, closed))).collect()
            }
            ("additionalProperties", Value::Bool(_)) => value.clone(),
            ("items" | "additionalProperties", _) => to_json_schema(value, closed),
            // These only add checks to fields that are listed outside them.
            ("not", _) => to_json_schema(value, false),
            ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => {
                all.iter().map(|one| to_json_schema(one, false)).collect()
            }
            (plain, _) if PLAIN_KEYWORDS.contains(&plain) => value.clone(),
            _ => continue,
        };
        translated.insert(keyword.clone(), value);
    }
    if closed && translated.contains_key("properties") && !is_set(schema, "x-kubernetes-preserve-unknown-fields") {
        translated.entry("additionalProperties").or_insert(false.into());
    }
    if is_set(schema, "x-kubernetes-int-or-string") {
        translated.insert("type".into(), json!(["integer", "string"]));
    }
    if is_set(schema, "nullable") { json!({"anyOf": [{"type": "null"}, translated]}) } else { translated.into() }
}
