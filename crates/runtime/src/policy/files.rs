//! OPA's path arguments, and the Rego and data that their files hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use globset::{Glob, GlobSet, GlobSetBuilder};
use regogate_rego::value::bytes::from_bytes;
use regogate_rego::value::{json, object, to_rego, yaml};
use regogate_rego::{CompileOptions, Policy, Source, Value};
use regogate_rego_io::HOST;

use super::bundles::Bundled;
use super::{Error, surviving_panics};
use crate::bundle::{Bundle, Verifier};
use crate::config::bundles::DEFAULT_SIZE_LIMIT;
use crate::watch::{File, Generation, Root};

const ENDINGS: &[&str] = &[".rego", ".json", ".yaml", ".yml", ".tar.gz"];

/// Files and folders to load. `a.b:PATH` puts the data of `PATH` under `data.a.b`.
#[derive(Debug, Clone, Default)]
pub struct Paths {
    pub paths: Vec<String>,
    /// Globs of base names to leave out of folders.
    pub ignore: Vec<String>,
}

/// What a policy is compiled from.
#[derive(Debug, Clone)]
pub struct Files {
    pub sources: Vec<Source>,
    /// An object: the base document.
    pub data: Value,
}

impl Default for Files {
    fn default() -> Self {
        Self { sources: Vec::new(), data: Value::new_object() }
    }
}

impl Paths {
    pub(super) fn roots(&self) -> Result<Vec<Root>, Error> {
        let ignore = ignoring(&self.ignore)?;
        let root =
            |argument: &String| Root { path: split(argument).1.into(), endings: ENDINGS, ignore: ignore.clone() };
        Ok(self.paths.iter().map(root).collect())
    }

    /// Adds a generation of [`Paths::roots`] to `files`.
    pub(super) fn parse(&self, generation: Generation, mut files: Files) -> Result<Files, Error> {
        for (argument, found) in self.paths.iter().zip(generation) {
            let (prefix, root) = split(argument);
            for file in found? {
                let folders = file.path.strip_prefix(root).ok().and_then(Path::parent).into_iter().flatten();
                let place = prefix.split_terminator('.').map(Value::from);
                files.add(&file, place.chain(folders.map(|name| from_bytes(name.as_encoded_bytes()))).collect())?;
            }
        }
        // A file may be named outright and also lie in a folder that is named.
        let mut seen = BTreeSet::new();
        files.sources.retain(|source| seen.insert(source.name.clone()));
        Ok(files)
    }
}

pub(super) fn ignoring(globs: &[String]) -> Result<GlobSet, Error> {
    let mut ignore = GlobSetBuilder::new();
    for glob in globs {
        ignore.add(Glob::new(glob)?);
    }
    Ok(ignore.build()?)
}

/// An argument's place under `data`, and its path.
pub(super) fn split(argument: &str) -> (&str, &str) {
    let (prefix, path) = match argument.split_once(':') {
        Some((prefix, path)) if !path.starts_with("//") && !prefix.contains('/') => (prefix, path),
        _ => ("", argument),
    };
    (prefix, path.strip_prefix("file://").unwrap_or(path))
}

impl Files {
    /// Takes the keys and values of a ConfigMap as a sidecar would take its mount.
    pub fn from_memory(given: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Self, Error> {
        let is_loaded = |name: &str| ENDINGS.iter().any(|ending| name.ends_with(ending));
        let given: BTreeMap<_, _> = given.into_iter().filter(|(name, _)| is_loaded(name)).collect();
        let mut files = Self::default();
        for (name, bytes) in given {
            surviving_panics(|| files.add(&File { path: name.into(), bytes }, Vec::new()))?;
        }
        Ok(files)
    }

    pub fn compile(&self, options: &CompileOptions) -> Result<Policy, Error> {
        surviving_panics(|| Ok(Policy::compile(&HOST, &self.sources, self.data.clone(), options)?))
    }

    pub(super) fn add(&mut self, file: &File, place: Vec<Value>) -> Result<(), Error> {
        let name = file.path.display().to_string();
        let refuse = |cause: String| Error::File { file: name.clone(), cause };
        if name.ends_with(".tar.gz") {
            // One that is found in a folder is only a way to pack files: it owns no roots.
            let bundle = Bundle::unpack(&file.bytes, DEFAULT_SIZE_LIMIT, &Verifier::default());
            let packed = Bundled::parse(&name, &file.path, bundle.map_err(|cause| refuse(cause.to_string()))?)?.files;
            self.sources.extend(packed.sources);
            return self.add_data(packed.data, place).map_err(refuse);
        }
        let text = file.text()?;
        let declares_package = || text.lines().any(|line| line.trim_start().starts_with("package "));
        let extension = file.path.extension().and_then(|extension| extension.to_str());
        if text.trim().is_empty() {
            return Err(Error::File { file: format!("{name}:1"), cause: "the file is empty".into() });
        }
        let document = match extension {
            Some("json") => json::parse(text.as_bytes()).map_err(|error| refuse(error.to_string()))?,
            // OPA takes a file that is named outright whatever it is called.
            other if other == Some("rego") || !matches!(other, Some("yaml" | "yml")) && declares_package() => {
                self.sources.push(Source::new(name, text));
                return Ok(());
            }
            // As in OPA, YAML that is also JSON is read as JSON.
            _ => json::parse(text.as_bytes())
                .or_else(|_| yaml::parse(text))
                .map_err(|error| refuse(error.to_string()))?,
        };
        self.add_data(document, place).map_err(refuse)
    }

    fn add_data(&mut self, document: Value, place: Vec<Value>) -> Result<(), String> {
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
    let (Ok(known), Value::Object(added)) = (known.as_object_mut(), added) else { return Err(String::new()) };
    for (key, value) in added.iter() {
        match known.get_mut(key) {
            Some(known) => merge(known, value).map_err(|rest| format!("[{}]{rest}", to_rego(key)))?,
            None => _ = known.insert(key.clone(), value.clone()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(files: &[(&str, &str)], prefix: &str) -> Result<Files, Error> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        Paths { paths: vec![format!("{prefix}{}", folder.path().display())], ignore: vec!["skip*".into()] }.read()
    }

    #[test]
    fn data_lands_at_its_folders_path() {
        let files = [("x.json", "\u{feff}{\"a\": {\"b\": 1}}"), ("a/c/any.yml", "- 2\r\n"), ("skip/y.json", "{")];
        assert_eq!(json::to_string(&load(&files, "").unwrap().data), r#"{"a":{"b":1,"c":[2]}}"#);
        assert_eq!(json::to_string(&load(&files, "p.q:").unwrap().data), r#"{"p":{"q":{"a":{"b":1,"c":[2]}}}}"#);
    }

    #[test]
    fn refusals_name_the_file_and_cause() {
        for (files, message) in [
            (
                &[("a.json", r#"{"k": 1}"#), ("b.json", r#"{"k": 1}"#)][..],
                r#"b.json: merge error: another file also gives data["k"]"#,
            ),
            (&[("a.json", "[]")], "a.json: a data file at the root"),
            (&[("a.rego", " \n")], "a.rego:1: the file is empty"),
            (&[("b.tar.gz", "x")], "b.tar.gz: it is not a gzipped tar file"),
        ] {
            let error = load(files, "").unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
