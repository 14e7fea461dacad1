//! Whether a ConfigMap would turn on a dry run. Its name and labels do not count, since a pod may name any.

use data_encoding::BASE64;
use regogate_rego::value::{as_str, items, yaml};
use regogate_rego::{Value, decode_text};
use regogate_runtime::config::PLUGIN_NAME;

use crate::mesh::CONFIG_KEY;
use crate::webhook::document::text_at;

const OLDER_PLUGIN_NAME: &str = "envoy.ext_authz.grpc";

/// What a sidecar would read as its configuration.
pub fn file(configmap: &Value) -> Option<Vec<u8>> {
    let binary = || BASE64.decode(text_at(configmap, &["binaryData", CONFIG_KEY])?.as_bytes()).ok();
    text_at(configmap, &["data", CONFIG_KEY]).map(|text| text.as_bytes().to_vec()).or_else(binary)
}

/// A file that is not YAML is another program's, or one that no sidecar would load.
pub fn escape(file: &[u8]) -> Option<String> {
    let document = yaml::parse_settings(decode_text(file).ok()?).ok()?;
    let mut settings = members(&document, &["plugins"])
        .into_iter()
        .flat_map(|plugins| members(plugins, &[PLUGIN_NAME, OLDER_PLUGIN_NAME]))
        .flat_map(|plugin| members(plugin, &["dry-run"]));
    settings.any(|value| !is_off(value)).then(|| format!("sets dry-run in {CONFIG_KEY}"))
}

/// As a sidecar reads settings, in any letter case.
fn members<'a>(section: &'a Value, names: &[&str]) -> Vec<&'a Value> {
    let is_named = |key: &Value| as_str(key).is_some_and(|key| names.iter().any(|name| key.eq_ignore_ascii_case(name)));
    items(section).filter(|(key, _)| is_named(key)).map(|(_, value)| value).collect()
}

/// A `${VARIABLE}` may be anything, so it is not off.
fn is_off(value: &Value) -> bool {
    let is_a_no = |text: &str| matches!(&*text.to_ascii_lowercase(), "false" | "no" | "n" | "off");
    matches!(value, Value::Null | Value::Bool(false)) || as_str(value).is_some_and(is_a_no)
}
