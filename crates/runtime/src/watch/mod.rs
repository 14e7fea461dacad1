//! Reading a set of files as one generation, and following it as it changes.

mod events;
mod survey;
mod watcher;
mod writers;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::GlobSet;
pub use watcher::{Watcher, Watching};

/// A file, or a folder and the files to take from it.
#[derive(Debug, Clone)]
pub struct Root {
    pub path: PathBuf,
    /// Name endings to take from a folder. With none, `path` must be a file.
    pub endings: &'static [&'static str],
    /// Base names to leave out of a folder.
    pub ignore: GlobSet,
}

impl Root {
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), endings: &[], ignore: GlobSet::empty() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    /// As the user would write it: under the root's path, with no link resolved.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl File {
    /// The content, less a byte order mark.
    pub fn text(&self) -> Result<&str, ReadError> {
        match str::from_utf8(&self.bytes) {
            Ok(text) => Ok(text.strip_prefix('\u{feff}').unwrap_or(text)),
            Err(error) => {
                let line = 1 + self.bytes.iter().take(error.valid_up_to()).filter(|byte| **byte == b'\n').count();
                Err(ReadError::new(&self.path, format!("line {line} is not UTF-8 text; save the file as UTF-8")))
            }
        }
    }
}

/// For each root in order, its files in order of name, all as they stood at one moment.
pub type Generation = Vec<Result<Vec<File>, ReadError>>;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ReadError {
    pub path: PathBuf,
    pub cause: Arc<str>,
}

impl ReadError {
    fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string().into() }
    }

    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::new(path, cause)
    }
}

/// Reads the roots once, for a command that does not serve.
pub fn read(roots: &[Root]) -> Generation {
    survey::Survey::take(roots).read()
}

#[cfg(test)]
mod tests;
