//! The names of a bundle's files.

use crate::watch::LoadedFile;

pub const MANIFEST: &str = ".manifest";
pub const SIGNATURES: &str = ".signatures.json";
pub const PATCH: &str = "patch.json";
pub const DATA_FILES: [&str; 3] = ["data.json", "data.yaml", "data.yml"];

pub fn base_name(file: &LoadedFile) -> &str {
    file.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A path without its empty and `.` parts.
pub fn clean(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}
