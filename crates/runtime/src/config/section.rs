//! Reads one mapping of the configuration, and collects what is wrong with it.

use std::cell::RefCell;

use serde_json::Value;

use super::ConfigError;

#[derive(Default)]
pub struct Findings {
    errors: RefCell<Vec<String>>,
    warnings: RefCell<Vec<String>>,
}

impl Findings {
    pub fn refuse(&self, message: String) {
        self.errors.borrow_mut().push(message);
    }

    /// With any error, the warnings join it: a misspelt key is often its cause.
    pub fn into_warnings(self) -> Result<Vec<String>, ConfigError> {
        let errors = self.errors.into_inner();
        let warnings = self.warnings.into_inner();
        if errors.is_empty() { Ok(warnings) } else { Err(ConfigError([errors, warnings].concat())) }
    }
}

pub struct Section<'a> {
    /// Such as `plugins.`.
    pub(super) prefix: String,
    pub(super) value: Option<&'a Value>,
    pub(super) known: Vec<&'static str>,
    pub(super) findings: &'a Findings,
}

impl<'a> Section<'a> {
    pub fn root(value: &'a Value, findings: &'a Findings) -> Self {
        Self { prefix: String::new(), value: Some(value), known: Vec::new(), findings }
    }

    pub fn error(&self, name: &str, problem: impl std::fmt::Display) {
        self.findings.refuse(format!("{}{name} {problem}", self.prefix));
    }

    pub fn warn(&self, name: &str, problem: impl std::fmt::Display) {
        self.findings.warnings.borrow_mut().push(format!("{}{name} {problem}", self.prefix));
    }

    /// As in OPA, letter case does not matter, and `null` is the same as leaving a key out.
    pub fn get(&mut self, name: &'static str) -> Option<&'a Value> {
        self.known.push(name);
        let mut found = self.value?.as_object()?.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        let (_, value) = found.next()?;
        if found.next().is_some() {
            self.error(name, "is given twice");
        }
        (!value.is_null()).then_some(value)
    }

    pub fn typed<T>(&mut self, name: &'static str, wanted: &str, read: impl Fn(&'a Value) -> Option<T>) -> Option<T> {
        let value = read(self.get(name)?);
        if value.is_none() {
            self.error(name, format!("must be {wanted}"));
        }
        value
    }

    pub fn section(&mut self, name: &'static str) -> Self {
        let value = self.typed(name, "a mapping", |value| value.is_object().then_some(value));
        Self { prefix: format!("{}{name}.", self.prefix), value, known: Vec::new(), findings: self.findings }
    }

    pub fn is_given(&self) -> bool {
        self.value.is_some()
    }

    /// An empty string is the same as leaving the key out.
    pub fn text(&mut self, name: &'static str) -> Option<&'a str> {
        self.typed(name, "a string", Value::as_str).filter(|text| !text.is_empty())
    }

    pub fn flag(&mut self, name: &'static str) -> bool {
        self.optional_flag(name).unwrap_or(false)
    }

    pub fn optional_flag(&mut self, name: &'static str) -> Option<bool> {
        self.typed(name, "true or false", truth)
    }

    /// A place under `data`, written as `a/b/c`.
    pub fn decision(&mut self, name: &'static str, default: &str) -> Vec<String> {
        let segments = self.text(name).unwrap_or(default).split('/');
        segments.filter(|segment| !segment.is_empty()).map(String::from).collect()
    }

    /// The upper bounds of a histogram.
    pub fn buckets(&mut self, name: &'static str, default: &[f64]) -> Vec<f64> {
        let given = self.typed(name, "a list of increasing numbers", |value| {
            let bounds: Vec<f64> = value.as_array()?.iter().map(number).collect::<Option<_>>()?;
            (bounds.is_sorted_by(|a, b| a < b) && bounds.iter().all(|bound| bound.is_finite())).then_some(bounds)
        });
        given.filter(|bounds| !bounds.is_empty()).unwrap_or_else(|| default.into())
    }

    pub fn number(&mut self, name: &'static str, wanted: &str, fits: impl Fn(f64) -> bool) -> Option<f64> {
        self.typed(name, wanted, |value| number(value).filter(|number| fits(*number)))
    }

    pub fn size(&mut self, name: &'static str) -> Option<usize> {
        let is_whole = |number: f64| number >= 1.0 && number.fract() == 0.0;
        self.number(name, "a whole number above 0", is_whole).map(|number| number as usize)
    }

    /// Warns of the keys that nothing has asked for.
    pub fn finish(self) {
        for (key, suggestion) in self.unknown() {
            self.warn(key, format!("is not a setting and has no effect{suggestion}"));
        }
    }

    /// Refuses the keys that nothing has asked for.
    pub fn finish_strictly(self) {
        for (key, suggestion) in self.unknown() {
            self.error(key, format!("is not supported{suggestion}"));
        }
    }

    fn unknown(&self) -> impl Iterator<Item = (&str, String)> {
        let keys = self.value.and_then(Value::as_object).into_iter().flat_map(|members| members.keys());
        keys.filter(|key| !self.known.iter().any(|name| key.eq_ignore_ascii_case(name))).map(|key| {
            let distances = self.known.iter().map(|name| (strsim::osa_distance(&key.to_lowercase(), name), name));
            let nearest = distances.min().filter(|(distance, name)| *distance <= name.len().div_ceil(3));
            (key.as_str(), nearest.map(|(_, name)| format!("; did you mean {name:?}?")).unwrap_or_default())
        })
    }
}

/// `--set` and `${VARIABLE}` leave some numbers as strings.
pub fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

/// OPA reads YAML 1.1, which has more words for a boolean.
pub fn truth(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| match value.as_str()?.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Some(true),
        "false" | "no" | "n" | "off" => Some(false),
        _ => None,
    })
}
