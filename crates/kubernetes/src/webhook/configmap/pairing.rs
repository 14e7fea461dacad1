//! Whether a ConfigMap is a policy or a configuration, and which other one a sidecar loads with it.

use regogate_rego::Value;
use regogate_rego::value::{as_str, items};

use super::job::{CheckJob, ConfigMap, Content, DECISION_ANNOTATION, OVERRIDE_ANNOTATION, PolicyMap, Role};
use crate::webhook::document::{at, text_at};

/// `true` marks a ConfigMap as a policy, and `false` as nothing that a sidecar loads.
pub const POLICY_LABEL: &str = "regogate.io/policy";
/// `true` marks a ConfigMap as a configuration.
const CONFIG_LABEL: &str = "regogate.io/config";
/// Keys that make a ConfigMap a likely policy. A pod that names it may not exist yet, so pods cannot tell.
const POLICY_ENDING: &str = ".rego";
const FIELDS: [&str; 2] = ["data", "binaryData"];

/// The ConfigMaps that sidecars mount unless they are told otherwise, or those that the authorizer mounts.
pub struct Mounts {
    pub policy: String,
    pub config: Option<String>,
    /// How to have request bodies sent, unless they are by default.
    pub body_advice: Option<String>,
    /// The settings that hold where `config` has none of its own.
    pub default_config: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConfigMapKind {
    Policy,
    /// It only holds Rego.
    LikelyPolicy,
    Config,
}

impl Mounts {
    /// An edit of metadata alone has no kind, so that a finalizer can be removed from a policy that is already broken.
    pub fn kind_of_change(&self, new: &Value, old: Option<&Value>) -> Option<ConfigMapKind> {
        let is_same = |old: &Value| FIELDS.iter().all(|field| at(old, &[field]) == at(new, &[field]));
        let was_checked = old.is_some_and(|old| self.kind(old).is_some() && is_same(old));
        self.kind(new).filter(|_| !was_checked)
    }

    fn kind(&self, object: &Value) -> Option<ConfigMapKind> {
        let mut keys = FIELDS.into_iter().filter_map(|field| at(object, &[field])).flat_map(items);
        match label(object, POLICY_LABEL) {
            Some("false") => None,
            Some("true") => Some(ConfigMapKind::Policy),
            _ if name(object) == self.policy => Some(ConfigMapKind::Policy),
            _ if self.is_config(object) || label(object, CONFIG_LABEL) == Some("true") => Some(ConfigMapKind::Config),
            _ => keys.any(|(key, _)| as_str(&key).is_some_and(is_rego)).then_some(ConfigMapKind::LikelyPolicy),
        }
    }

    pub fn is_policy(&self, object: &Value) -> bool {
        matches!(self.kind(object), Some(ConfigMapKind::Policy | ConfigMapKind::LikelyPolicy))
    }

    fn is_config(&self, object: &Value) -> bool {
        self.config.as_deref() == Some(name(object))
    }

    /// The name of the ConfigMap to check it with.
    pub fn partner(&self, object: &Value, kind: ConfigMapKind) -> Option<&str> {
        match (kind, self.is_config(object)) {
            (ConfigMapKind::Config, true) => Some(&self.policy),
            (ConfigMapKind::Policy | ConfigMapKind::LikelyPolicy, false) => self.config.as_deref(),
            _ => None,
        }
    }

    pub fn job(
        &self,
        kind: ConfigMapKind,
        new: &Value,
        old: Option<&Value>,
        partner: Option<&Value>,
        decision: &str,
    ) -> CheckJob {
        let partner = partner.filter(|partner| label(partner, POLICY_LABEL) != Some("false"));
        let (policy, config) = match kind {
            ConfigMapKind::Config => {
                (partner.map(|stored| policy_map(stored, Role::Stored)), Some(config_map(new, true)))
            }
            _ if self.is_config(new) => (Some(policy_map(new, Role::Usual)), Some(config_map(new, true))),
            _ => (Some(policy_map(new, self.role(kind, new, old))), partner.map(|stored| config_map(stored, false))),
        };
        CheckJob {
            policy,
            config,
            default_decision: decision.into(),
            body_advice: self.body_advice.clone(),
            default_config: self.default_config.clone(),
            baseline: None,
        }
    }

    fn role(&self, kind: ConfigMapKind, new: &Value, old: Option<&Value>) -> Role {
        if name(new) == self.policy {
            Role::Usual
        } else if kind == ConfigMapKind::Policy || annotation(new, DECISION_ANNOTATION).is_some() {
            Role::Declared
        } else {
            Role::Guessed { replaced: old.map(content).unwrap_or_default() }
        }
    }
}

fn is_rego(key: &str) -> bool {
    key.ends_with(POLICY_ENDING)
}

fn policy_map(object: &Value, role: Role) -> PolicyMap {
    PolicyMap {
        name: name(object).into(),
        content: content(object),
        role,
        decision: annotation(object, DECISION_ANNOTATION).map(String::from),
        allows_failing_tests: is_on(object, OVERRIDE_ANNOTATION),
    }
}

fn config_map(object: &Value, is_applied: bool) -> ConfigMap {
    ConfigMap { name: name(object).into(), content: content(object), is_applied }
}

pub fn name(object: &Value) -> &str {
    text_at(object, &["metadata", "name"]).unwrap_or_default()
}

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    text_at(object, &["metadata", "labels", key])
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    text_at(object, &["metadata", "annotations", key]).map(str::trim)
}

pub fn is_on(object: &Value, key: &str) -> bool {
    annotation(object, key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub fn content(object: &Value) -> Content {
    let [text, base64] = FIELDS.map(|field| {
        let members = at(object, &[field]).into_iter().flat_map(items);
        members.filter_map(|(key, value)| Some((as_str(&key)?.into(), as_str(value)?.into()))).collect()
    });
    Content { text, base64 }
}
