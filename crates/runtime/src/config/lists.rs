//! Settings that are lists, mappings by name, URLs, headers or lengths of time.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use url::Url;

use super::keys::Secret;
use super::section::Section;

/// Longer than any wait that is meant, and short enough to add to a clock.
const MAX_SECONDS: f64 = 1e9;

impl<'a> Section<'a> {
    /// Sections by name: a mapping, or a list in which each has a `name`. One left empty has every default.
    pub fn named(&mut self, name: &'static str) -> Vec<(&'a str, Self)> {
        let members = self.typed(name, "a mapping by name, or a list in which each has a name", |value| match value {
            Value::Object(members) => Some(members.iter().map(|(key, member)| (key.as_str(), member)).collect()),
            Value::Array(items) => items.iter().map(|item| Some((name_of(item)?, item))).collect::<Option<Vec<_>>>(),
            _ => None,
        });
        let mut sections: Vec<(&str, Self)> = Vec::new();
        for (key, member) in members.unwrap_or_default() {
            if !member.is_object() && !member.is_null() {
                self.error(&format!("{name}.{key}"), "must be a mapping");
            } else if sections.iter().any(|(known, _)| *known == key) {
                self.error(&format!("{name}.{key}"), "is given twice");
            } else {
                let prefix = format!("{}{name}.{key}.", self.prefix);
                sections
                    .push((key, Self { prefix, value: Some(member), known: vec!["name"], findings: self.findings }));
            }
        }
        sections
    }

    /// A list of strings. A string alone is a list of one.
    pub fn texts(&mut self, name: &'static str) -> Vec<String> {
        let texts = self.typed(name, "a list of strings", |value| match value {
            Value::Array(items) => items.iter().map(scalar).collect(),
            other => Some(vec![scalar(other)?]),
        });
        texts.unwrap_or_default()
    }

    pub fn pairs(&mut self, name: &'static str) -> Vec<(String, String)> {
        let pairs = self.typed(name, "a mapping of strings", |value| {
            value.as_object()?.iter().map(|(key, member)| Some((key.clone(), scalar(member)?))).collect()
        });
        pairs.unwrap_or_default()
    }

    /// A string that YAML or `--set` may have taken for a number, such as a token of digits.
    pub fn word(&mut self, name: &'static str) -> Option<String> {
        self.typed(name, "a string", scalar).filter(|word| !word.is_empty())
    }

    pub fn url(&mut self, name: &'static str, schemes: &[&str]) -> Secret {
        let text = self.text(name).unwrap_or_default().trim();
        if !Url::parse(text).is_ok_and(|url| schemes.contains(&url.scheme())) {
            self.error(name, format!("must be a URL that starts with {}://", schemes.join(":// or ")));
        }
        text.to_owned().into()
    }

    pub fn headers(&mut self, name: &'static str) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (key, value) in self.pairs(name) {
            match (HeaderName::try_from(&key), HeaderValue::try_from(value.trim())) {
                (Ok(key), Ok(mut value)) => {
                    value.set_sensitive(true);
                    headers.append(key, value);
                }
                (Ok(_), Err(_)) => self.error(name, format!("gives {key:?} a value that no header can have")),
                (Err(_), _) => self.error(name, "holds a name that no header can have"),
            }
        }
        headers
    }

    pub fn seconds(&mut self, name: &'static str) -> Option<Duration> {
        self.typed(name, "a number of seconds, 0 or more", |value| {
            let seconds = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
            // A negative number stays negative, and so is refused.
            Duration::try_from_secs_f64(seconds.clamp(-1.0, MAX_SECONDS)).ok()
        })
    }
}

fn name_of(item: &Value) -> Option<&str> {
    item.as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case("name"))?.1.as_str()
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Reads `text` as a whole configuration of which only `read` takes anything.
#[cfg(test)]
pub(super) fn parse<T>(text: &str, read: impl FnOnce(&mut Section) -> T) -> Result<(T, Vec<String>), String> {
    let document = crate::config::yaml::parse(text).unwrap();
    let findings = super::section::Findings::default();
    let settings = read(&mut Section::root(&document, &findings));
    findings.into_warnings().map(|warnings| (settings, warnings)).map_err(|error| error.to_string())
}
