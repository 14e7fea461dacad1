//! The `labels` section.

use std::sync::LazyLock;

use serde_json::{Map, Value};
use uuid::Uuid;

use super::section::Section;

/// The labels that say where a pod is, and the variables in which Kubernetes' downward API gives them.
const OF_POD: [(&str, &str); 2] = [("pod", "POD_NAME"), ("namespace", "POD_NAMESPACE")];

/// A control plane knows the process by it, whatever configuration it has.
static ID: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

/// An object of strings, with this process's `id` and `version`.
pub fn read(root: &mut Section, variable: &dyn Fn(&str) -> Option<String>) -> Value {
    let text = |value: &Value| match value {
        // `zone: ${ZONE}` is null if the variable is empty.
        Value::Null => Some(String::new()),
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    };
    let given = root.typed("labels", "a mapping of strings, each written NAME: VALUE", |labels| {
        labels.as_object()?.iter().map(|(name, value)| Some((name.clone(), text(value)?.into()))).collect()
    });
    let mut labels: Map<_, _> = given.unwrap_or_default();
    for (label, name) in OF_POD {
        if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
            labels.entry(label).or_insert(value.into());
        }
    }
    labels.insert("id".into(), ID.to_string().into());
    labels.insert("version".into(), env!("CARGO_PKG_VERSION").into());
    labels.into()
}

#[cfg(test)]
mod tests {
    use crate::config::ConfigSource;

    #[test]
    fn a_label_may_be_empty_or_a_number() {
        let labels = ConfigSource::default().parse("labels:\n  zone:\n  shard: 3\n").unwrap().labels;
        assert_eq!([&labels["zone"], &labels["shard"]], ["", "3"]);
    }
}
