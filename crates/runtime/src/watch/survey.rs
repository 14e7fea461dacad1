//! Which files the roots hold right now, and which version of each, found without reading any.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::{Allowance, Generation, LoadedFile, ReadError, WatchRoot};

/// The link that the kubelet renames to update a mounted ConfigMap or Secret.
const DATA_LINK: &str = "..data";
const MAX_LINKS: usize = 40;
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FileVersion {
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl From<&Metadata> for FileVersion {
    fn from(found: &Metadata) -> Self {
        Self {
            inode: (found.dev(), found.ino()),
            size: found.size(),
            modified: (found.mtime(), found.mtime_nsec()),
            changed: (found.ctime(), found.ctime_nsec()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Found {
    shown: PathBuf,
    real: PathBuf,
    version: FileVersion,
}

/// Two equal surveys mean that nothing under the roots changed between them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Survey {
    roots: Vec<Result<Vec<Found>, ReadError>>,
    links: BTreeMap<PathBuf, FileVersion>,
    /// Where each path led, or the first name on its way that was missing.
    ends: BTreeSet<PathBuf>,
    listed: BTreeSet<PathBuf>,
}

impl Survey {
    pub fn take(roots: &[WatchRoot]) -> Self {
        let mut survey = Self::default();
        for root in roots {
            let mut found = Vec::new();
            let walked = std::path::absolute(&root.path)
                .map_err(ReadError::at(&root.path))
                .and_then(|path| survey.visit(root, &root.path, &path, &mut Vec::new(), &mut found));
            survey.roots.push(walked.map(|()| found));
        }
        survey
    }

    pub fn read(&self) -> Generation {
        let mut allowance = Allowance::default();
        let mut read = |found: &Found| {
            let size = found.version.size as usize;
            allowance.take(size, size).map_err(|refusal| ReadError::new(&found.shown, refusal))?;
            let mut bytes = Vec::with_capacity(size);
            let read =
                fs::File::open(&found.real).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
            read.map(|_| LoadedFile { path: found.shown.clone(), bytes }).map_err(ReadError::at(&found.shown))
        };
        self.roots.iter().map(|root| root.as_ref().map_err(Clone::clone)?.iter().map(&mut read).collect()).collect()
    }

    /// Each file's path as shown, and with its links resolved.
    pub fn files(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.roots.iter().flatten().flatten().map(|found| (found.shown.as_path(), found.real.as_path()))
    }

    /// The folders in which a change can alter this survey.
    pub fn folders(&self) -> BTreeSet<&Path> {
        let parents = self.links.keys().chain(&self.ends).filter_map(|path| path.parent());
        parents.chain(self.listed.iter().map(PathBuf::as_path)).collect()
    }

    pub fn depends_on(&self, path: &Path) -> bool {
        self.links.contains_key(path)
            || self.ends.contains(path)
            || path.parent().is_some_and(|folder| self.listed.contains(folder))
    }

    fn visit(
        &mut self,
        root: &WatchRoot,
        shown: &Path,
        path: &Path,
        above: &mut Vec<PathBuf>,
        found: &mut Vec<Found>,
    ) -> Result<(), ReadError> {
        let (real, metadata) = self.resolve(path).map_err(ReadError::at(shown))?;
        if metadata.is_file() && metadata.len() > MAX_FILE_BYTES {
            return Err(ReadError::new(shown, "the file is larger than the limit of 1 GiB"));
        } else if metadata.is_file() {
            found.push(Found { shown: shown.into(), real, version: FileVersion::from(&metadata) });
            return Ok(());
        } else if !metadata.is_dir() || root.endings.is_empty() {
            return Err(ReadError::new(shown, "it is not a regular file"));
        } else if above.contains(&real) {
            return Err(ReadError::new(shown, "the link leads to a folder that holds it"));
        }
        let entries = self.list(&real).map_err(ReadError::at(shown))?;
        above.push(real);
        for (name, path) in entries {
            let text = name.to_string_lossy();
            // The kubelet's own entries, and the lock links of Emacs.
            let left_out = text.starts_with("..") || text.starts_with(".#") || root.ignore.is_match(&name);
            if !left_out && (root.endings.iter().any(|ending| text.ends_with(ending)) || path.is_dir()) {
                self.visit(root, &shown.join(&name), &path, above, found)?;
            }
        }
        above.pop();
        Ok(())
    }

    /// The kubelet adds and removes a mount's visible links only after it has swapped `..data`, so the
    /// names of a generation are taken from behind that link.
    fn list(&mut self, folder: &Path) -> io::Result<BTreeMap<OsString, PathBuf>> {
        let mut entries = self.entries(folder)?;
        if folder.join(DATA_LINK).is_symlink() {
            entries.retain(|_, path| !path.read_link().is_ok_and(|target| target.starts_with(DATA_LINK)));
            let (generation, _) = self.resolve(&folder.join(DATA_LINK))?;
            entries.extend(self.entries(&generation)?);
        }
        Ok(entries)
    }

    fn entries(&mut self, folder: &Path) -> io::Result<BTreeMap<OsString, PathBuf>> {
        self.listed.insert(folder.into());
        fs::read_dir(folder)?.map(|entry| entry.map(|entry| (entry.file_name(), entry.path()))).collect()
    }

    /// `fs::canonicalize`, noting each link on the way, since any of them may be swapped.
    fn resolve(&mut self, path: &Path) -> io::Result<(PathBuf, Metadata)> {
        let mut pending = path.to_path_buf();
        'links: for _ in 0..MAX_LINKS {
            let mut real = PathBuf::new();
            let mut components = pending.components();
            while let Some(component) = components.next() {
                if component == Component::ParentDir {
                    real.pop();
                    continue;
                }
                real.push(component);
                let metadata = real.symlink_metadata().inspect_err(|_| _ = self.ends.insert(real.clone()))?;
                if metadata.is_symlink() {
                    self.links.insert(real.clone(), FileVersion::from(&metadata));
                    pending = real.with_file_name(real.read_link()?).join(components.as_path());
                    continue 'links;
                }
            }
            self.ends.insert(real.clone());
            return real.metadata().map(|metadata| (real, metadata));
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}
