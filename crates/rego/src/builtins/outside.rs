//! The builtins that look outside the policy. The environment says what they find.

use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::builtins::context::Network;
use crate::diagnostics::error::EvalError;
use crate::value::{Value, as_str, object, without};

pub(super) const TABLE: BuiltinTable = &[
    ("http.send", |context, args| network(context, "http.send")?.http_send(context, args)),
    ("net.lookup_ip_addr", |context, args| network(context, "net.lookup_ip_addr")?.lookup_ip_addr(context, args)),
    ("opa.runtime", runtime),
];

fn network<'a>(context: &'a Context, builtin: &'static str) -> Result<&'a dyn Network, BuiltinError> {
    context.environment().network.as_deref().ok_or_else(|| EvalError::Offline(builtin).into())
}

/// The configuration is shown without its credentials and keys.
fn runtime(context: &Context, _: &[Value]) -> BuiltinResult {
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
