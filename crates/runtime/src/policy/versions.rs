//! The version of Rego that a bundle's manifest gives each of its files.

use std::path::Path;

use globset::{Glob, GlobMatcher};
use regogate_rego::value::{self, as_str, to_rego};
use regogate_rego::{RegoVersion, Value};

use crate::bundle::Manifest;

pub(super) struct DeclaredVersions {
    /// From `file_rego_versions`, in the order of the patterns' text. As in OPA, the first that matches counts.
    by_pattern: Vec<(GlobMatcher, RegoVersion)>,
    /// From `rego_version`.
    otherwise: Option<RegoVersion>,
}

impl DeclaredVersions {
    pub fn of(manifest: &Manifest) -> Result<Self, String> {
        let patterns = &manifest.document["file_rego_versions"];
        if !matches!(patterns, Value::Object(_) | Value::Undefined) {
            return Err("file_rego_versions must be an object".into());
        }
        let mut by_pattern = Vec::new();
        for (pattern, number) in value::items(patterns) {
            by_pattern.push((matcher(as_str(&pattern).unwrap_or_default())?, version(number)?));
        }
        let otherwise = value::defined(manifest.document["rego_version"].clone());
        Ok(Self { by_pattern, otherwise: otherwise.as_ref().map(version).transpose()? })
    }

    /// `path` is relative to the bundle. `opa build` writes its patterns with a leading `/`, and people do not always.
    pub fn of_file(&self, path: &Path) -> Option<RegoVersion> {
        let rooted = Path::new("/").join(path);
        let matching = self.by_pattern.iter().find(|(pattern, _)| pattern.is_match(&rooted) || pattern.is_match(path));
        matching.map(|(_, version)| *version).or(self.otherwise)
    }
}

/// In these patterns `*` also matches `/`, and `**` means no more than that.
fn matcher(pattern: &str) -> Result<GlobMatcher, String> {
    let glob = Glob::new(&pattern.replace("**", "*")).map_err(|error| format!("file_rego_versions: {error}"))?;
    Ok(glob.compile_matcher())
}

fn version(number: &Value) -> Result<RegoVersion, String> {
    match to_rego(number).as_str() {
        "0" | "1" => Ok(RegoVersion::V0OrV1),
        "2" => Ok(RegoVersion::V2),
        other => Err(format!("a Rego version must be 0, 1 or 2, and not {other}")),
    }
}
