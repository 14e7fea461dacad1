//! What is to be read, and what comes of reading it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::GlobSet;
use regogate_rego::decode_text;

/// A file, or a folder and the files to take from it.
#[derive(Debug, Clone)]
pub struct WatchRoot {
    /// As the user gave it.
    pub path: PathBuf,
    /// Name endings to take from a folder. With none, `path` must be a file.
    pub endings: &'static [&'static str],
    /// Base names to leave out of a folder.
    pub ignore: GlobSet,
}

impl WatchRoot {
    /// A root that must be a file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), endings: &[], ignore: GlobSet::empty() }
    }
}

/// A file that has been read whole.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadedFile {
    /// As the user would write it: under the root's path, with no link resolved.
    pub path: PathBuf,
    /// Its content, undecoded.
    pub bytes: Vec<u8>,
}

impl LoadedFile {
    /// The content, less a byte order mark.
    pub fn text(&self) -> Result<&str, ReadError> {
        decode_text(&self.bytes).map_err(|error| {
            let line = 1 + self.bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count();
            ReadError::new(&self.path, format!("line {line} is not UTF-8 text; save the file as UTF-8"))
        })
    }
}

/// For each root in order, its files in order of name, all as they stood at one moment.
pub type Generation = Vec<Result<Vec<LoadedFile>, ReadError>>;

/// A file or folder could not be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ReadError {
    /// As the user would write it.
    pub path: PathBuf,
    /// Why not.
    pub cause: Arc<str>,
}

impl ReadError {
    pub(super) fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string().into() }
    }

    pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::new(path, cause)
    }
}
