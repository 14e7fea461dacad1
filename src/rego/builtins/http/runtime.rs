//! `opa.runtime`, which shows the configuration without its credentials and keys.

use crate::rego::builtins::{Context, Outcome};
use crate::rego::value::{Value, as_str, object};

pub fn runtime(context: &Context, _: &[Value]) -> Outcome {
    let runtime = &context.environment().runtime;
    let config = &runtime["config"];
    if [&config["services"], &config["keys"]].iter().all(|section| matches!(section, Value::Undefined)) {
        return Ok(runtime.clone());
    }
    let purged = map_members(config, |name, section| match name {
        Some("services") => map_members(section, |_, service| without(service, &["credentials"])),
        Some("keys") => map_members(section, |_, key| without(key, &["key", "private_key"])),
        _ => section.clone(),
    });
    Ok(map_members(runtime, |name, value| if name == Some("config") { purged.clone() } else { value.clone() }))
}

fn map_members(value: &Value, change: impl Fn(Option<&str>, &Value) -> Value) -> Value {
    match value {
        Value::Object(members) => {
            object(members.iter().map(|(name, value)| (name.clone(), change(as_str(name), value))))
        }
        Value::Array(items) => items.iter().map(|item| change(None, item)).collect::<Vec<_>>().into(),
        other => other.clone(),
    }
}

pub(super) fn without(value: &Value, names: &[&str]) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let kept = members.iter().filter(|(name, _)| as_str(name).is_none_or(|name| !names.contains(&name)));
    object(kept.map(|(name, value)| (name.clone(), value.clone())))
}
