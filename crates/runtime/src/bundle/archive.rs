//! A gzipped tar, unpacked in memory. Nothing in it is ever written to disk.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;
use tar::{Archive, EntryType};

use super::BundleError;
use super::names::clean;
use crate::config::bundles::DEFAULT_SIZE_LIMIT;
use crate::watch::{Allowance, LoadedFile};

const MAX_ENTRIES: usize = 100_000;
/// How many times its own size a tarball may unpack to. Repetitive JSON reaches 50, and a zip bomb 1,000.
const MAX_RATIO: u64 = 500;
const ANY_RATIO_UP_TO: u64 = 64 << 20;
const BLOCK: u64 = 512;
/// As on a disk. Each folder in a name nests the file's data one level deeper.
const MAX_NAME_BYTES: usize = 4096;
/// The tar reader holds an entry's extended headers in memory, whatever size they claim.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// What a whole bundle may come to, packed or not, when each of its files may come to `size_limit`.
pub fn total_limit(size_limit: u64) -> u64 {
    let eight_files_and_headers = size_limit.saturating_mul(8).saturating_add(1 << 20);
    eight_files_and_headers.min(size_limit.max(DEFAULT_SIZE_LIMIT))
}

pub fn unpack(tarball: &[u8], size_limit: u64) -> Result<Vec<LoadedFile>, BundleError> {
    if !tarball.starts_with(&[0x1f, 0x8b]) {
        return Err(BundleError("it is not a gzipped tar file".into()));
    }
    let limit_by_ratio = (tarball.len() as u64 * MAX_RATIO).max(ANY_RATIO_UP_TO);
    let limit = total_limit(size_limit).min(limit_by_ratio);
    // One byte more than the limit, so that a stream with nothing left to give has gone past it.
    let mut stream = MultiGzDecoder::new(tarball).take(limit + 1);
    let files = read(&mut stream, size_limit, limit);
    if stream.limit() == 0 { Err(too_large(limit)) } else { files }
}

fn read(stream: &mut impl Read, size_limit: u64, limit: u64) -> Result<Vec<LoadedFile>, BundleError> {
    let mut files = BTreeMap::new();
    let mut allowance = Allowance::default();
    let left = Cell::new(MAX_HEADER_BYTES);
    let unreadable = |cause| match left.get() {
        0 => BundleError(format!("an entry's headers are larger than {MAX_HEADER_BYTES} bytes")),
        _ => damaged(cause),
    };
    let mut archive = Archive::new(Limited { stream: &mut *stream, left: &left });
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        let mut entry = entry.map_err(unreadable)?;
        let name = clean(&String::from_utf8_lossy(&entry.path_bytes()));
        let size = entry.size();
        left.set(size.saturating_add(MAX_HEADER_BYTES));
        let refuse = |problem: &str| Err(BundleError(format!("{name:.200?} {problem}")));
        match entry.header().entry_type() {
            _ if count == MAX_ENTRIES => return Err(BundleError(format!("it has more than {MAX_ENTRIES} entries"))),
            _ if name.len() > MAX_NAME_BYTES => return refuse(&format!("has a name of over {MAX_NAME_BYTES} bytes")),
            _ if name.split(['/', '\\']).any(|part| part == "..") => return refuse("leads out of the bundle"),
            EntryType::Directory | EntryType::XGlobalHeader => continue,
            EntryType::Regular | EntryType::Continuous => {}
            _ => return refuse("is a link or a special file: pack the file itself"),
        }
        if size > size_limit {
            return refuse(&format!("is larger than the limit of {size_limit} bytes"));
        } else if entry.raw_file_position().saturating_add(size) > limit {
            return Err(too_large(limit));
        } else if files.contains_key(&name) {
            return refuse("is in the bundle twice");
        }
        allowance
            .take(name.len() + size as usize, size as usize)
            .map_err(|cause| BundleError::in_file(&name, cause))?;
        let mut bytes = Vec::with_capacity(size as usize);
        entry.read_to_end(&mut bytes).map_err(damaged)?;
        files.insert(name, bytes);
    }
    // Reading on checks gzip's checksum. A tar ends in two empty blocks, of which the first has been read.
    if io::copy(stream, &mut io::sink()).map_err(damaged)? < BLOCK {
        return Err(damaged(io::ErrorKind::UnexpectedEof.into()));
    }
    Ok(files.into_iter().map(|(name, bytes)| LoadedFile { path: name.into(), bytes }).collect())
}

/// As `io::Take`, with a limit that can be set while the tar reader has the stream. Reaching it is an error.
struct Limited<'a, R> {
    stream: R,
    left: &'a Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left.get() == 0 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let count = self.stream.by_ref().take(self.left.get()).read(buffer)?;
        self.left.update(|left| left - count as u64);
        Ok(count)
    }
}

fn too_large(limit: u64) -> BundleError {
    BundleError(format!("it unpacks to more than the limit of {limit} bytes"))
}

/// The tar reader's own messages quote the bytes that they met.
fn damaged(cause: io::Error) -> BundleError {
    let how = if cause.kind() == io::ErrorKind::UnexpectedEof { "truncated" } else { "truncated or damaged" };
    BundleError(format!("the archive is {how}"))
}
