//! OPA's path arguments: which files they name, and where under `data` each one goes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use globset::{Glob, GlobSet, GlobSetBuilder};
use regogate_rego::value::bytes::from_bytes;
use regogate_rego::{RegoVersion, Value};

use super::bundles::Bundled;
use super::documents::DocumentReader;
use super::error::surviving_panics;
use super::sources::digest_of;
use super::{Files, PolicyError};
use crate::bundle::{Bundle, BundleVerifier};
use crate::config::bundles::DEFAULT_SIZE_LIMIT;
use crate::watch::{Generation, LoadedFile, WatchRoot};

const ENDINGS: &[&str] = &[".rego", ".json", ".yaml", ".yml", ".tar.gz"];
const DIGEST_LENGTH: usize = 16;

/// Files and folders to load. `a.b:PATH` puts the data of `PATH` under `data.a.b`.
#[derive(Debug, Clone, Default)]
pub struct PolicyPaths {
    /// As they were given on the command line.
    pub paths: Vec<String>,
    /// Globs of base names to leave out of folders.
    pub ignore: Vec<String>,
    /// The version of each Rego file, in a bundle too, that no manifest gives one.
    pub version: RegoVersion,
}

impl PolicyPaths {
    /// What to read for each path.
    pub fn roots(&self) -> Result<Vec<WatchRoot>, PolicyError> {
        let ignore = ignoring(&self.ignore)?;
        let root =
            |argument: &String| WatchRoot { path: split(argument).1.into(), endings: ENDINGS, ignore: ignore.clone() };
        Ok(self.paths.iter().map(root).collect())
    }

    /// [`Files::digest`] of a generation of [`PolicyPaths::roots`].
    pub(super) fn digest(&self, generation: &Generation) -> String {
        let roots = self.paths.iter().map(|argument| Path::new(split(argument).1));
        digest_under(
            roots.zip(generation).flat_map(|(root, found)| found.iter().flatten().map(move |file| (root, file))),
        )
    }

    /// Adds a generation of [`PolicyPaths::roots`] to `files`.
    pub(super) fn parse(
        &self,
        generation: Generation,
        mut files: Files,
        reader: &mut DocumentReader,
    ) -> Result<Files, PolicyError> {
        for (argument, found) in self.paths.iter().zip(generation) {
            let (prefix, root) = split(argument);
            for file in found? {
                let folders = file.path.strip_prefix(root).ok().and_then(Path::parent).into_iter().flatten();
                let place = prefix.split_terminator('.').map(Value::from);
                let place = place.chain(folders.map(|name| from_bytes(name.as_encoded_bytes()))).collect();
                files.add_or_unpack(file, place, reader)?;
            }
        }
        // A file may be named outright and also lie in a folder that is named.
        let mut seen = BTreeSet::new();
        files.sources.retain(|source| seen.insert(source.name.clone()));
        Ok(files)
    }
}

pub(super) fn ignoring(globs: &[String]) -> Result<GlobSet, PolicyError> {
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

pub(super) fn is_loaded(name: &str) -> bool {
    ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// [`Files::digest`] of files on disk, each of which comes with the root that it was found under.
pub(super) fn digest_under<'a>(found: impl Iterator<Item = (&'a Path, &'a LoadedFile)>) -> String {
    let name = |root: &Path, file: &LoadedFile| {
        let relative = file.path.strip_prefix(root).ok().filter(|rest| !rest.as_os_str().is_empty());
        relative.map(Path::as_os_str).or(file.path.file_name()).unwrap_or_default().display().to_string()
    };
    let named: Vec<_> = found.map(|(root, file)| (name(root, file), file.bytes.as_slice())).collect();
    Files::digest(named.iter().map(|(name, bytes)| (name.as_str(), *bytes)))
}

impl Files {
    /// Of the names and bytes of the files that a sidecar loads. A ConfigMap's keys and values give the same digest
    /// as its mount does, so the two can be compared.
    pub fn digest<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> String {
        let files: BTreeMap<_, _> = files.into_iter().filter(|(name, _)| is_loaded(name)).collect();
        let mut digest = digest_of(files.into_iter().flat_map(|(name, bytes)| [name.as_bytes(), bytes]));
        digest.truncate(DIGEST_LENGTH);
        digest
    }

    /// Takes the keys and values of a ConfigMap as a sidecar would take its mount.
    pub fn from_memory(given: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Self, PolicyError> {
        let given: BTreeMap<_, _> = given.into_iter().filter(|(name, _)| is_loaded(name)).collect();
        let mut files = Self::default();
        let mut reader = DocumentReader::default();
        for (name, bytes) in given {
            surviving_panics(|| files.add_or_unpack(LoadedFile { path: name.into(), bytes }, Vec::new(), &mut reader))?;
        }
        Ok(files)
    }

    /// A tarball that is found in a folder is only a way to pack files: it owns no roots.
    pub(super) fn add_or_unpack(
        &mut self,
        file: LoadedFile,
        place: Vec<Value>,
        reader: &mut DocumentReader,
    ) -> Result<(), PolicyError> {
        let name = file.path.display().to_string();
        if !name.ends_with(".tar.gz") {
            return self.add(file, place, reader);
        }
        let refuse = |cause: String| PolicyError::File { file: name.clone(), cause };
        let bundle = Bundle::unpack(&file.bytes, DEFAULT_SIZE_LIMIT, &BundleVerifier::default());
        let bundle = bundle.map_err(|cause| refuse(cause.to_string()))?;
        drop(file.bytes);
        let packed = Bundled::parse(&name, &file.path, bundle, reader)?.files;
        self.sources.extend(packed.sources);
        self.add_data(packed.data, place, &mut reader.allowance).map_err(refuse)
    }
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::json;

    use super::*;

    fn load(files: &[(&str, &str)], prefix: &str) -> Result<Files, PolicyError> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        PolicyPaths {
            paths: vec![format!("{prefix}{}", folder.path().display())],
            ignore: vec!["skip*".into()],
            ..PolicyPaths::default()
        }
        .read()
    }

    #[test]
    fn data_lands_at_its_folders_path() {
        let files = [("x.json", "\u{feff}{\"a\": {\"b\": 1}}"), ("a/c/any.yml", "- 2\r\n"), ("skip/y.json", "{")];
        assert_eq!(json::to_string(&load(&files, "").unwrap().data.to_value()), r#"{"a":{"b":1,"c":[2]}}"#);
        assert_eq!(
            json::to_string(&load(&files, "p.q:").unwrap().data.to_value()),
            r#"{"p":{"q":{"a":{"b":1,"c":[2]}}}}"#
        );
    }

    #[test]
    fn a_digest_is_of_the_loaded_files_in_any_order() {
        let digest = |files: &[(&str, &str)]| Files::digest(files.iter().map(|(name, text)| (*name, text.as_bytes())));
        let usual = digest(&[("a.rego", "1"), ("b.json", "2")]);
        assert_eq!(digest(&[("b.json", "2"), ("README.md", "3"), ("a.rego", "1")]), usual);
        assert_ne!(digest(&[("a.rego", "1"), ("c.json", "2")]), usual);
        assert_ne!(digest(&[("a.rego", "12"), ("b.json", "")]), usual);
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
