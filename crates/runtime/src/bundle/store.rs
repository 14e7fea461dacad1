//! The last active bundle, kept on disk for the next start.
//!
//! Format 1 is `bundles/NAME/bundle.tar.gz`, as it was served, beside a file `format` that holds `1`. OPA keeps
//! its copy in the same place with no `format`, and that reads as format 1 too.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::archive::total_limit;
use crate::watch::Allowance;

const FORMAT: &str = "1";
const FORMAT_FILE: &str = "format";
const TARBALL: &str = "bundle.tar.gz";
const UNFINISHED: &str = ".unfinished-";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Clone)]
pub struct Store {
    pub folder: PathBuf,
}

impl Store {
    pub fn new(persistence_directory: &Path, name: &str) -> Self {
        let name = utf8_percent_encode(name, ESCAPED).to_string();
        let name = name.strip_prefix('.').map_or(name.clone(), |rest| format!("%2E{rest}"));
        Self { folder: persistence_directory.join("bundles").join(name) }
    }

    pub fn load(&self, size_limit: u64) -> io::Result<Option<Vec<u8>>> {
        let format = if_there(fs::read_to_string(self.folder.join(FORMAT_FILE)))?;
        if let Some(other) = format.filter(|format| format.trim() != FORMAT) {
            return Err(io::Error::other(format!(
                "its format, {:.20?}, is not one that this release reads",
                other.trim()
            )));
        }
        let Some(file) = if_there(fs::File::open(self.folder.join(TARBALL)))? else { return Ok(None) };
        let size = file.metadata()?.len().min(total_limit(size_limit));
        let mut allowance = Allowance::default();
        allowance.take(size as usize, size as usize).map_err(io::Error::other)?;
        let mut tarball = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut tarball).map(|_| Some(tarball))
    }

    /// However the process or the machine stops, the old bundle or the new one is there whole.
    pub fn save(&self, tarball: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
                if_there(fs::remove_file(entry.path()))?;
            }
        }
        self.replace(TARBALL, tarball)?;
        self.replace(FORMAT_FILE, format!("{FORMAT}\n").as_bytes())?;
        fs::File::open(&self.folder)?.sync_all()
    }

    fn replace(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(name)).map(drop).map_err(|refused| refused.error)
    }
}

fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
