//! The Rego and data that files hold.

use regogate_rego::value::{Data, PackError, to_rego};
use regogate_rego::{CompileOptions, Policy, Source, Value};
use regogate_rego_io::HOST;

use super::PolicyError;
use super::documents::DocumentReader;
use super::error::surviving_panics;
use crate::watch::{Allowance, LoadedFile};

/// How many bytes a byte of Rego comes to: at least, once it is parsed, and usually, while it is compiled.
const PARSED_BYTES: usize = 16;
const COMPILED_BYTES: usize = 64;
/// What the object takes that holds a data file under one of its folders' names.
const FOLDER_BYTES: usize = 640;

/// What a policy is compiled from.
#[derive(Debug, Clone, Default)]
pub struct Files {
    /// The Rego modules.
    pub sources: Vec<Source>,
    /// An object: the base document.
    pub data: Data,
}

impl Files {
    /// `data` is an object.
    pub fn new(sources: Vec<Source>, data: Value) -> Self {
        Self { sources, data: data.into() }
    }

    /// Compiles them within the memory that the process has left, with a panic as an error.
    pub fn compile(&self, options: &CompileOptions) -> Result<Policy, PolicyError> {
        let rego: usize = self.sources.iter().map(|source| source.text.len()).sum();
        let mut allowance = Allowance::default();
        let memory = options.memory.into_iter().chain(allowance.most_for(rego * COMPILED_BYTES)).min();
        let options = CompileOptions { memory, ..options.clone() };
        surviving_panics(|| Ok(Policy::compile(&HOST, &self.sources, self.data.clone(), &options)?))
    }

    /// Takes the file, so that its bytes are freed before the next one is read.
    pub(super) fn add(
        &mut self,
        file: LoadedFile,
        place: Vec<Value>,
        reader: &mut DocumentReader,
    ) -> Result<(), PolicyError> {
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
            reader.allowance.take(text.len() * PARSED_BYTES, text.len()).map_err(|cause| refuse(cause.to_string()))?;
            self.sources.push(Source::new(name, text));
            return Ok(());
        }
        let document = reader.read(text, extension != Some("json")).map_err(refuse)?;
        drop(file);
        self.add_data(document, place, &mut reader.allowance).map_err(refuse)
    }

    pub(super) fn add_data(
        &mut self,
        document: Data,
        place: Vec<Value>,
        allowance: &mut Allowance,
    ) -> Result<(), String> {
        allowance.take(place.len() * FOLDER_BYTES, place.len()).map_err(|cause| cause.to_string())?;
        let document = place.into_iter().rfold(document, |inner, key| Data::under(key, inner));
        if !document.is_object() {
            return Err("a data file at the root of `data` must hold an object".into());
        }
        self.merge(&document, allowance).map_err(|cause| format!("merge error: {cause}"))
    }

    pub(super) fn merge(&mut self, added: &Data, allowance: &mut Allowance) -> Result<(), String> {
        self.data.merge(added, &mut *allowance).map_err(|error| match error {
            PackError::Invalid(path) => {
                let path: String = path.iter().map(|key| format!("[{}]", to_rego(key))).collect();
                format!("another file also gives data{path} a value")
            }
            PackError::TooLarge => allowance.refusal(added.packed_size()).to_string(),
        })
    }
}
