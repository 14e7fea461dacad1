//! Parts of the input that exist but that the caller may be unable to supply, such as a body that Envoy did not send.
//!
//! Leaving such a part out would let `not too_large(input.body)` hold. So the caller puts a marker in its place, and
//! an evaluation that reads the marker stops.

use std::sync::{Arc, OnceLock};

use crate::value::{self, Value};

/// One part of the input that may be withheld.
#[derive(Debug)]
pub struct Withholdable {
    /// The code of the error that reading it ends in.
    pub code: &'static str,
    /// What follows "policy.rego:7 reads" in that error's message.
    pub description: &'static str,
    /// Where it stands in the input.
    pub paths: &'static [&'static [&'static str]],
    marker: OnceLock<Arc<str>>,
}

impl Withholdable {
    /// Keep it in a `static`: markers are told apart by their address.
    pub const fn new(code: &'static str, description: &'static str, paths: &'static [&'static [&'static str]]) -> Self {
        Self { code, description, paths, marker: OnceLock::new() }
    }

    /// The value to put at any of the paths. Only `print` can show it.
    pub fn marker(&self) -> Value {
        Value::String(self.marker.get_or_init(|| "<withheld>".into()).clone())
    }

    /// By identity, so that no text from a caller is taken for it.
    pub(crate) fn is_marker(&self, value: &Value) -> bool {
        matches!((value, self.marker.get()), (Value::String(text), Some(marker)) if Arc::ptr_eq(text, marker))
    }

    pub(crate) fn is_withheld_from(&self, input: &Value) -> bool {
        let is_marked = |path: &&[&str]| self.is_marker(path.iter().fold(input, |value, key| member(value, key)));
        self.marker.get().is_some() && self.paths.iter().any(is_marked)
    }

    /// Whether following `path` from `value` ends at the marker or passes through it.
    pub(crate) fn is_on_path(&self, mut value: &Value, path: &[Value]) -> bool {
        path.iter().any(|key| {
            value = &value[key];
            self.is_marker(value)
        })
    }

    /// Whether `object.union(value, overlay)` merges an object into the marker.
    pub(crate) fn is_under_overlay(&self, value: &Value, overlay: &Value) -> bool {
        let Value::Object(members) = overlay else { return false };
        self.is_marker(value) || members.iter().any(|(key, inner)| self.is_under_overlay(&value[key], inner))
    }

    /// Whether `object.subset(value, pattern)` compares the marker with anything.
    pub(crate) fn is_in_pattern(&self, value: &Value, pattern: &Value) -> bool {
        match (value, pattern) {
            (Value::Object(_), Value::Object(members)) => {
                members.iter().any(|(key, inner)| self.is_in_pattern(&value[key], inner))
            }
            _ => self.is_within(value),
        }
    }

    pub(crate) fn is_within(&self, value: &Value) -> bool {
        let holds_it = |(key, item): (Value, &Value)| {
            self.is_within(item) || matches!(value, Value::Object(_)) && self.is_within(&key)
        };
        self.is_marker(value) || value::is_collection(value) && value::items(value).any(holds_it)
    }
}

/// Allocates no key, since it runs for each request. The objects on the way to a part have few members.
fn member<'a>(object: &'a Value, name: &str) -> &'a Value {
    let Value::Object(members) = object else { return &Value::Undefined };
    value::named(members, name).unwrap_or(&Value::Undefined)
}
