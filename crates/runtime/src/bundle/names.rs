//! The names of a bundle's files.

use crate::watch::LoadedFile;

pub const MANIFEST: &str = ".manifest";
pub const PROTOBUF_MANIFEST: &str = ".manifest.pb";
pub const SIGNATURES: &str = ".signatures.json";
pub const PATCH: &str = "patch.json";
pub const DATA_FILES: [&str; 3] = ["data.json", "data.yaml", "data.yml"];

pub fn base_name(file: &LoadedFile) -> &str {
    file.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn is_rego_or_data(file: &LoadedFile) -> bool {
    base_name(file).ends_with(".rego") || DATA_FILES.contains(&base_name(file))
}

/// Whether it belongs at the bundle's root, and is in a folder.
pub fn is_misplaced(file: &LoadedFile) -> bool {
    [MANIFEST, SIGNATURES, PATCH].contains(&base_name(file)) && file.path.components().count() > 1
}

/// A path without its empty and `.` parts.
pub fn clean(path: &str) -> String {
    path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}
