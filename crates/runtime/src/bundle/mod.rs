//! OPA's bundles as containers: unpacking one, checking its signature, downloading it and keeping it on disk.

mod archive;
mod canonical;
mod download;
mod error;
mod manifest;
mod names;
mod oci;
mod signature;
pub mod store;
mod streamed;
mod tarball;

use std::borrow::Borrow;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub use download::Downloader;
pub use error::BundleError;
pub use manifest::{BundleRoot, Manifest};
use regogate_rego::value::{Data, PackError, as_str};
pub use signature::BundleVerifier;
pub use tarball::Download;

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

/// Changes to the data of the bundle before it.
#[derive(Debug)]
pub struct Delta {
    pub manifest: Manifest,
    /// The array in `patch.json`.
    pub operations: Data,
}

/// What a service may send.
#[derive(Debug)]
pub enum Served {
    Snapshot(Bundle),
    Delta(Delta),
}

impl Bundle {
    /// A tarball on disk. Its manifest and its signature must be at its root.
    pub fn unpack(tarball: &[u8], size_limit: u64, verifier: &BundleVerifier) -> Result<Self, BundleError> {
        Self::open_strictly(archive::unpack(tarball, size_limit)?, verifier)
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
        match Served::open(files, |file| base_name(file) == MANIFEST, verifier)? {
            Served::Snapshot(bundle) => Ok(bundle),
            Served::Delta(_) => Err(BundleError("it is a delta bundle, which only a service can send".into())),
        }
    }
}

impl Served {
    /// A tarball from the service of the bundle `name`, or its persisted copy. As in OPA, a manifest or a signature
    /// that is not at its root is still used, with a warning.
    pub fn unpack(name: &str, tarball: &[u8], size_limit: u64, verifier: &BundleVerifier) -> Result<Self, BundleError> {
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

    fn open(
        mut files: Vec<LoadedFile>,
        is_manifest: impl Fn(&LoadedFile) -> bool,
        verifier: &BundleVerifier,
    ) -> Result<Self, BundleError> {
        // macOS's tar adds one of these for each file's attributes.
        files.retain(|file| !base_name(file).starts_with("._"));
        if files.iter().any(|file| base_name(file) == PROTOBUF_MANIFEST) {
            return Err(BundleError(format!("{PROTOBUF_MANIFEST} is not supported: build with `opa build -t rego`")));
        }
        let signatures = only(files.extract_if(.., |file| base_name(file) == SIGNATURES))?;
        let mut allowance = Allowance::default();
        for file in signatures.iter().chain(files.iter().filter(|file| is_manifest(file))) {
            let size = file.bytes.len();
            allowance.take(size * PARSED_BYTES, size).map_err(|cause| BundleError::in_file(&file.path, cause))?;
        }
        let operations = operations(&files, &mut allowance)?;
        match operations {
            None => verifier.verify(signatures.as_ref(), &files)?,
            Some(_) if verifier.takes_deltas() => {}
            Some(_) => {
                let instead = "serve snapshots, or set signing.allow_unsigned_delta_bundles";
                return Err(BundleError(format!(
                    "keys are configured, and a delta bundle cannot be signed: {instead}"
                )));
            }
        }
        let manifest = only(files.extract_if(.., |file| is_manifest(file)))?;
        let manifest = manifest.map_or_else(|| Ok(Manifest::default()), |file| Manifest::parse(&file))?;
        files.retain(is_rego_or_data);
        match (operations, files.first()) {
            (None, _) => Ok(Self::Snapshot(Bundle { manifest, files })),
            (Some(operations), None) => Ok(Self::Delta(Delta { manifest, operations })),
            (Some(_), Some(file)) => Err(BundleError::in_file(&file.path, "a delta bundle may hold no Rego or data")),
        }
    }
}

/// The operations of `patch.json`. As in OPA, a bundle that has none is a snapshot, but only if it has Rego or data.
fn operations(files: &[LoadedFile], allowance: &mut Allowance) -> Result<Option<Data>, BundleError> {
    let Some(file) = only(files.iter().filter(|file| base_name(file) == PATCH))? else { return Ok(None) };
    let refuse = |cause: &dyn Display| BundleError::in_file(&file.path, cause);
    let text = file.text().map_err(|error| refuse(&error.cause))?;
    let patch = Data::pack_json(text.as_bytes(), &mut *allowance).map_err(|error| match error {
        PackError::Invalid(invalid) => refuse(&invalid),
        PackError::TooLarge => refuse(&allowance.refusal(text.len())),
    })?;
    // Taken for a snapshot, a patch with nothing beside it would erase all of the bundle's data.
    let has_content = files.iter().any(is_rego_or_data);
    match member(&patch, "data").filter(Data::is_array) {
        Some(operations) if !operations.is_empty() || !has_content => Ok(Some(operations)),
        _ if patch.is_object() && has_content => Ok(None),
        _ => Err(refuse(&r#"it must hold {"data": [OPERATIONS]}"#)),
    }
}

/// A member of `patch.json` or of one of its operations. As in OPA, letter case does not matter.
pub fn member(object: &Data, name: &str) -> Option<Data> {
    let is_named = |key: &_| as_str(key).is_some_and(|key| key.eq_ignore_ascii_case(name));
    object.get(&name.into()).or_else(|| object.entries().find(|(key, _)| is_named(key)).map(|(_, member)| member))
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
