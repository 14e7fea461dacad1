//! The data files of one version: each is packed, and the first few small ones become plain values.

use std::collections::HashMap;
use std::fmt::Display;

use regogate_rego::value::{Data, PackError};

use super::sources::digest_of;
use crate::watch::Allowance;

/// How many packed bytes of a version are unpacked as they are read. It is about 1 MiB of JSON.
const MAX_UNPACKED: usize = 512 << 10;
/// How many bytes a packed byte usually comes to as a value.
const UNPACKED_BYTES: usize = 16;

/// The documents that stayed packed, by a digest of their text.
pub(super) type PackedDocuments = HashMap<String, Data>;

#[derive(Default)]
pub(super) struct DocumentReader {
    pub allowance: Allowance,
    /// Of the version that serves. A change to other files neither reads these again nor holds them twice.
    earlier: PackedDocuments,
    packed: PackedDocuments,
    unpacked: usize,
}

impl DocumentReader {
    pub fn after(earlier: PackedDocuments) -> Self {
        Self { earlier, ..Self::default() }
    }

    pub fn into_packed(self) -> PackedDocuments {
        self.packed
    }

    /// `text` is JSON or, if `may_be_yaml`, YAML.
    pub fn read(&mut self, text: &str, may_be_yaml: bool) -> Result<Data, String> {
        let digest = digest_of([&[u8::from(may_be_yaml)], text.as_bytes()]);
        let document = match self.earlier.get(&digest) {
            Some(unchanged) => unchanged.clone(),
            None => self.pack(text, may_be_yaml)?,
        };
        let size = document.packed_size();
        if self.unpacked + size <= MAX_UNPACKED && self.allowance.take(size * UNPACKED_BYTES, text.len()).is_ok() {
            self.unpacked += size;
            return Ok(document.to_value().into());
        }
        self.packed.insert(digest, document.clone());
        Ok(document)
    }

    fn pack(&mut self, text: &str, may_be_yaml: bool) -> Result<Data, String> {
        // As in OPA, YAML that is also JSON is read as JSON, whose numbers and escapes are not quite YAML's.
        match Data::pack_json(text.as_bytes(), &mut self.allowance) {
            Err(PackError::Invalid(_)) if may_be_yaml => {
                Data::pack_yaml(text, &mut self.allowance).map_err(|error| self.describe(&error, text))
            }
            packed => packed.map_err(|error| self.describe(&error, text)),
        }
    }

    fn describe(&self, error: &PackError<impl Display>, text: &str) -> String {
        match error {
            PackError::Invalid(invalid) => invalid.to_string(),
            PackError::TooLarge => self.allowance.refusal(text.len()).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(first: usize, items: usize) -> String {
        format!("[{first}{}]", ",[1]".repeat(items))
    }

    #[test]
    fn data_is_plain_until_a_version_has_too_much_of_it() {
        let mut reader = DocumentReader::default();
        let is_plain = [1, 2].map(|first| reader.read(&list(first, 50_000), false).unwrap().as_value().is_some());
        assert_eq!(is_plain, [true, false]);
    }

    #[test]
    fn a_large_file_that_has_not_changed_is_not_packed_again() {
        let mut reader = DocumentReader::default();
        let first = reader.read(&list(1, 100_000), false).unwrap();
        let mut reader = DocumentReader::after(reader.into_packed());
        assert_eq!(reader.read(&list(1, 100_000), false).unwrap().id(), first.id());
        assert_ne!(reader.read(&list(2, 100_000), false).unwrap(), first);
    }
}
