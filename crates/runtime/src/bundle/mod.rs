//! OPA's bundles as containers: unpacking one, checking its signature, downloading it and keeping it on disk.

mod archive;
mod canonical;
mod download;
mod error;
mod manifest;
mod names;
mod signature;
pub mod store;
mod streamed;

use std::borrow::Borrow;
use std::path::{Path, PathBuf};

pub use download::{Download, Downloader};
pub use error::BundleError;
pub use manifest::{BundleRoot, Manifest};
use serde::Deserialize;
use serde::de::IgnoredAny;
pub use signature::BundleVerifier;

use self::names::{MANIFEST, PATCH, PROTOBUF_MANIFEST, SIGNATURES, base_name, is_misplaced, is_rego_or_data};
use crate::watch::{Allowance, LoadedFile};

/// The most that a byte of a manifest or a signature comes to once it is parsed.
const PARSED_BYTES: usize = 32;

/// A bundle that has passed its signature check.
#[derive(Debug)]
pub struct Bundle {
    pub manifest: Manifest,
    /// Its Rego and data files in order of name, each path relative to the bundle.
    pub files: Vec<LoadedFile>,
}

impl Bundle {
    /// A tarball on disk. Its manifest and its signature must be at its root.
    pub fn unpack(tarball: &[u8], size_limit: u64, verifier: &BundleVerifier) -> Result<Self, BundleError> {
        Self::open_strictly(archive::unpack(tarball, size_limit)?, verifier)
    }

    /// A tarball from the service of the bundle `name`, or its persisted copy. As in OPA, a manifest or a signature
    /// that is not at its root is still used, with a warning.
    pub fn unpack_served(
        name: &str,
        tarball: &[u8],
        size_limit: u64,
        verifier: &BundleVerifier,
    ) -> Result<Self, BundleError> {
        let files = archive::unpack(tarball, size_limit)?;
        // OPA takes `authz.manifest` for the manifest here. To ignore it would give the bundle every root.
        let is_manifest = |file: &LoadedFile| base_name(file).ends_with(MANIFEST) && !base_name(file).starts_with("._");
        let is_odd = |file: &&LoadedFile| is_misplaced(file) || (is_manifest(file) && base_name(file) != MANIFEST);
        if let Some(file) = files.iter().find(is_odd) {
            let file = format!("{:.200}", file.path.to_string_lossy());
            tracing::warn!(
                bundle = name,
                file,
                "A bundle's file is out of place. Rebuild the bundle with `opa build`."
            );
        }
        Self::open(files, is_manifest, verifier)
    }

    /// The folder that holds the manifest among `files`, which is the bundle's root. With none, `folder` itself.
    pub fn root_in(folder: &Path, files: &[LoadedFile]) -> Result<PathBuf, BundleError> {
        let manifest = only(files.iter().filter(|file| base_name(file) == MANIFEST))?;
        Ok(manifest.and_then(|file| file.path.parent()).unwrap_or(folder).into())
    }

    /// Those of `files` that are under `root`. Their names end in one of [`BundleVerifier::endings`].
    pub fn from_folder(root: &Path, files: Vec<LoadedFile>, verifier: &BundleVerifier) -> Result<Self, BundleError> {
        let mut inside = Vec::new();
        for file in files {
            match file.path.strip_prefix(root) {
                Ok(path) => inside.push(LoadedFile { path: path.into(), bytes: file.bytes }),
                Err(_) if is_rego_or_data(&file) => {
                    let file = file.path.display().to_string();
                    tracing::warn!(file, "A file is outside the folder of its bundle's .manifest, and is left out.");
                }
                Err(_) => {}
            }
        }
        Self::open_strictly(inside, verifier)
    }

    fn open_strictly(mut files: Vec<LoadedFile>, verifier: &BundleVerifier) -> Result<Self, BundleError> {
        files.retain(|file| verifier.reads_signatures() || base_name(file) != SIGNATURES);
        if let Some(file) = files.iter().find(|file| is_misplaced(file)) {
            let name = file.path.to_string_lossy();
            return Err(BundleError(format!("{name:.200?} must be at the bundle's root: rebuild it with `opa build`")));
        }
        Self::open(files, |file| base_name(file) == MANIFEST, verifier)
    }

    fn open(
        mut files: Vec<LoadedFile>,
        is_manifest: impl Fn(&LoadedFile) -> bool,
        verifier: &BundleVerifier,
    ) -> Result<Self, BundleError> {
        // macOS's tar adds one of these for each file's attributes.
        files.retain(|file| !base_name(file).starts_with("._"));
        if files.iter().any(is_delta) {
            return Err(BundleError("delta bundles are not supported: serve a snapshot".into()));
        }
        if files.iter().any(|file| base_name(file) == PROTOBUF_MANIFEST) {
            return Err(BundleError(format!("{PROTOBUF_MANIFEST} is not supported: build with `opa build -t rego`")));
        }
        let signatures = only(files.extract_if(.., |file| base_name(file) == SIGNATURES))?;
        let mut allowance = Allowance::default();
        for file in signatures.iter().chain(files.iter().filter(|file| is_manifest(file))) {
            let size = file.bytes.len();
            allowance.take(size * PARSED_BYTES, size).map_err(|cause| BundleError::in_file(&file.path, cause))?;
        }
        verifier.verify(signatures.as_ref(), &files)?;
        let manifest = only(files.extract_if(.., |file| is_manifest(file)))?;
        let manifest = manifest.map_or_else(|| Ok(Manifest::default()), |file| Manifest::parse(&file))?;
        files.retain(is_rego_or_data);
        Ok(Self { manifest, files })
    }
}

fn is_delta(file: &LoadedFile) -> bool {
    /// Its operations are counted, not kept.
    #[derive(Deserialize)]
    struct Patch {
        #[serde(rename = "data")]
        _operations: Vec<IgnoredAny>,
    }
    base_name(file) == PATCH && serde_json::from_slice::<Patch>(&file.bytes).is_ok()
}

/// Of a kind of file that a bundle has at most one of.
fn only<File: Borrow<LoadedFile>>(mut found: impl Iterator<Item = File>) -> Result<Option<File>, BundleError> {
    match (found.next(), found.next()) {
        (Some(one), Some(other)) => {
            Err(BundleError(format!("it has both {:?} and {:?}", one.borrow().path, other.borrow().path)))
        }
        (only, _) => Ok(only),
    }
}

#[cfg(test)]
pub(crate) mod tests;
