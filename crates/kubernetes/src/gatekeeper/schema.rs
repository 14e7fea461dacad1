//! A template's `openAPIV3Schema`: the defaults and the checks of its Constraints' parameters.

use anyhow::{anyhow, ensure};
use regogate_rego::{JsonSchema, SchemaViolation};
use regogate_rego_io::HOST;
use serde_json::{Map, Value, json};

/// How many faults in one Constraint's parameters a message lists.
const MAX_FAULTS: usize = 5;

/// The keywords that mean the same in a CRD's schema and in JSON Schema's draft 4, and hold no schema.
const PLAIN_KEYWORDS: &[&str] = &[
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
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

/// The formats that are checked. The validator knows others, such as `uuid`, that Kubernetes reads more loosely.
const CHECKED_FORMATS: &[&str] =
    &["date", "date-time", "email", "hostname", "idn-email", "ipv4", "ipv6", "regex", "time", "uri"];

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";

pub struct ParameterSchema {
    written: Value,
    validator: JsonSchema,
}

impl ParameterSchema {
    /// A `legacy` schema lets through fields that it does not list.
    pub fn new(written: Value, legacy: bool) -> anyhow::Result<Self> {
        let mut translated = to_json_schema(&written, !legacy);
        if let Value::Object(keywords) = &mut translated {
            keywords.insert("$schema".into(), DRAFT_4.into());
        }
        let validator =
            JsonSchema::compile(&HOST, &to_rego(&translated)?).map_err(|error| anyhow!("openAPIV3Schema: {error}"))?;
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
            let violations = self.validator.validate(&to_rego(&parameters)?)?;
            let faults: Vec<_> = violations.iter().take(MAX_FAULTS).map(describe).collect();
            ensure!(faults.is_empty(), "{}", faults.join("; "));
        }
        Ok(parameters)
    }
}

fn to_rego(value: &Value) -> anyhow::Result<regogate_rego::Value> {
    Ok(regogate_rego::value::json::parse(&serde_json::to_vec(value)?)?)
}

fn describe(SchemaViolation { field, description }: &SchemaViolation) -> String {
    match field.as_str() {
        "(Root)" => format!("spec.parameters: {description}"),
        _ => format!("spec.parameters.{field}: {description}"),
    }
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
            ("format", Value::String(format)) if CHECKED_FORMATS.contains(&format.as_str()) => value.clone(),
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
