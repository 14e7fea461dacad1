//! OPA's bundles as containers: unpacking one, checking its signature, downloading it and keeping it on disk.

mod archive;
mod canonical;
mod download;
mod error;
mod manifest;
mod names;
mod signature;
pub mod store;

use std::path::Path;

pub use download::{Download, Downloader};
pub use error::BundleError;
pub use manifest::{BundleRoot, Manifest};
pub use signature::BundleVerifier;

use self::names::{DATA_FILES, MANIFEST, PATCH, SIGNATURES, base_name};
use crate::watch::LoadedFile;

/// A bundle that has passed its signature check.
#[derive(Debug)]
pub struct Bundle {
    pub manifest: Manifest,
    /// Its Rego and data files in order of name, each path relative to the bundle.
    pub files: Vec<LoadedFile>,
}

impl Bundle {
    pub fn unpack(tarball: &[u8], size_limit: u64, verifier: &BundleVerifier) -> Result<Self, BundleError> {
        Self::open(archive::unpack(tarball, size_limit)?, "", verifier)
    }

    /// `files` are those under `folder`, with names that end in one of [`BundleVerifier::endings`].
    pub fn from_folder(
        folder: &Path,
        mut files: Vec<LoadedFile>,
        verifier: &BundleVerifier,
    ) -> Result<Self, BundleError> {
        for file in &mut files {
            file.path = file.path.strip_prefix(folder).unwrap_or(&file.path).into();
        }
        Self::open(files, &folder.to_string_lossy(), verifier)
    }

    fn open(mut files: Vec<LoadedFile>, folder: &str, verifier: &BundleVerifier) -> Result<Self, BundleError> {
        // macOS's tar adds one of these for each file's attributes.
        files.retain(|file| !base_name(file).starts_with("._"));
        if files.iter().any(is_delta) {
            return Err(BundleError("delta bundles are not supported: serve a snapshot".into()));
        }
        let signatures = take_only(&mut files, SIGNATURES)?;
        verifier.verify(signatures.as_ref(), &files, folder)?;
        let manifest = take_only(&mut files, MANIFEST)?;
        let manifest = manifest.map_or_else(|| Ok(Manifest::default()), |file| Manifest::parse(&file))?;
        files.retain(|file| base_name(file).ends_with(".rego") || DATA_FILES.contains(&base_name(file)));
        Ok(Self { manifest, files })
    }
}

fn is_delta(file: &LoadedFile) -> bool {
    let patch = || serde_json::from_slice::<serde_json::Value>(&file.bytes);
    base_name(file) == PATCH && patch().is_ok_and(|patch| patch.get("data").is_some_and(|data| data.is_array()))
}

/// As in OPA, the file may be in any folder of the bundle.
fn take_only(files: &mut Vec<LoadedFile>, name: &str) -> Result<Option<LoadedFile>, BundleError> {
    let mut found = files.extract_if(.., |file| base_name(file) == name);
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => Err(BundleError(format!("it has both {:?} and {:?}", one.path, other.path))),
        (only, _) => Ok(only),
    }
}

#[cfg(test)]
pub(crate) mod tests;
