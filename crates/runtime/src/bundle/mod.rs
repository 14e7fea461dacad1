//! OPA's bundles as containers: unpacking one, checking its signature, downloading it and keeping it on disk.

mod archive;
mod canonical;
mod download;
mod manifest;
mod signature;
pub mod store;

use std::path::Path;

pub use download::{Download, Downloader};
pub use manifest::{Manifest, Root};
pub use signature::Verifier;

use crate::watch::File;

const MANIFEST: &str = ".manifest";
const SIGNATURES: &str = ".signatures.json";
const PATCH: &str = "patch.json";
const DATA_FILES: [&str; 3] = ["data.json", "data.yaml", "data.yml"];

/// Why a bundle is refused. Names from the bundle are quoted.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A bundle that has passed its signature check.
#[derive(Debug)]
pub struct Bundle {
    pub manifest: Manifest,
    /// Its Rego and data files in order of name, each path relative to the bundle.
    pub files: Vec<File>,
}

impl Bundle {
    pub fn unpack(tarball: &[u8], size_limit: u64, verifier: &Verifier) -> Result<Self, Error> {
        Self::open(archive::unpack(tarball, size_limit)?, "", verifier)
    }

    /// `files` are those under `folder`, with names that end in one of [`Verifier::endings`].
    pub fn from_folder(folder: &Path, mut files: Vec<File>, verifier: &Verifier) -> Result<Self, Error> {
        for file in &mut files {
            file.path = file.path.strip_prefix(folder).unwrap_or(&file.path).into();
        }
        Self::open(files, &folder.to_string_lossy(), verifier)
    }

    fn open(mut files: Vec<File>, folder: &str, verifier: &Verifier) -> Result<Self, Error> {
        // macOS's tar adds one of these for each file's attributes.
        files.retain(|file| !base_name(file).starts_with("._"));
        if files.iter().any(is_delta) {
            return Err(Error("delta bundles are not supported: serve a snapshot".into()));
        }
        let signatures = take_only(&mut files, SIGNATURES)?;
        verifier.verify(signatures.as_ref(), &files, folder)?;
        let manifest = take_only(&mut files, MANIFEST)?;
        let manifest = manifest.map_or_else(|| Ok(Manifest::default()), |file| Manifest::parse(&file))?;
        files.retain(|file| base_name(file).ends_with(".rego") || DATA_FILES.contains(&base_name(file)));
        Ok(Self { manifest, files })
    }
}

fn base_name(file: &File) -> &str {
    file.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_delta(file: &File) -> bool {
    let patch = || serde_json::from_slice::<serde_json::Value>(&file.bytes);
    base_name(file) == PATCH && patch().is_ok_and(|patch| patch.get("data").is_some_and(|data| data.is_array()))
}

/// As in OPA, the file may be in any folder of the bundle.
fn take_only(files: &mut Vec<File>, name: &str) -> Result<Option<File>, Error> {
    let mut found = files.extract_if(.., |file| base_name(file) == name);
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => Err(Error(format!("it has both {:?} and {:?}", one.path, other.path))),
        (only, _) => Ok(only),
    }
}

/// A path without its empty and `.` parts.
fn clean(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
pub(crate) mod tests;
