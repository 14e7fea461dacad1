//! The Rego and data that files hold.

use regogate_rego::value::{json, object, to_rego, yaml};
use regogate_rego::{CompileOptions, Policy, Source, Value};
use regogate_rego_io::HOST;

use super::PolicyError;
use super::error::surviving_panics;
use crate::watch::LoadedFile;

/// What a policy is compiled from.
#[derive(Debug, Clone)]
pub struct Files {
    /// The Rego modules.
    pub sources: Vec<Source>,
    /// An object: the base document.
    pub data: Value,
}

impl Default for Files {
    fn default() -> Self {
        Self { sources: Vec::new(), data: Value::new_object() }
    }
}

impl Files {
    /// `data` is an object.
    pub fn new(sources: Vec<Source>, data: Value) -> Self {
        Self { sources, data }
    }

    /// Compiles them, with a panic as an error.
    pub fn compile(&self, options: &CompileOptions) -> Result<Policy, PolicyError> {
        surviving_panics(|| Ok(Policy::compile(&HOST, &self.sources, self.data.clone(), options)?))
    }

    pub(super) fn add(&mut self, file: &LoadedFile, place: Vec<Value>) -> Result<(), PolicyError> {
        let name = file.path.display().to_string();
        let refuse = |cause: String| PolicyError::File { file: name.clone(), cause };

        let text = file.text()?;
        let declares_package = || text.lines().any(|line| line.trim_start().starts_with("package "));
        let extension = file.path.extension().and_then(|extension| extension.to_str());
        if text.trim().is_empty() {
            return Err(PolicyError::File { file: format!("{name}:1"), cause: "the file is empty".into() });
        }
        let is_rego = match extension {
            Some("rego") => true,
            Some("json" | "yaml" | "yml") => false,
            // OPA takes a file that is named outright whatever it is called.
            _ => declares_package(),
        };
        if is_rego {
            self.sources.push(Source::new(name, text));
            return Ok(());
        }
        let document = match json::parse(text.as_bytes()) {
            // As in OPA, YAML that is also JSON is read as JSON, whose numbers and escapes are not quite YAML's.
            Ok(document) => document,
            Err(error) if extension == Some("json") => return Err(refuse(error.to_string())),
            Err(_) => yaml::parse(text).map_err(|error| refuse(error.to_string()))?,
        };
        self.add_data(document, place).map_err(refuse)
    }

    pub(super) fn add_data(&mut self, document: Value, place: Vec<Value>) -> Result<(), String> {
        let document = place.into_iter().rev().fold(document, |inner, key| object([(key, inner)]));
        if !matches!(document, Value::Object(_)) {
            return Err("a data file at the root of `data` must hold an object".into());
        }
        merge(&mut self.data, &document)
            .map_err(|path| format!("merge error: another file also gives data{path} a value"))
    }
}

/// `Err` is the path at which both have a value, and not both an object.
pub(super) fn merge(known: &mut Value, added: &Value) -> Result<(), String> {
    let Ok(known) = known.as_object_mut() else { return Err(String::new()) };
    let Value::Object(added) = added else { return Err(String::new()) };
    for (key, value) in added.iter() {
        match known.get_mut(key) {
            Some(known) => merge(known, value).map_err(|rest| format!("[{}]{rest}", to_rego(key)))?,
            None => _ = known.insert(key.clone(), value.clone()),
        }
    }
    Ok(())
}
