//! The version of Rego that a bundle's manifest gives each of its files.

use std::path::Path;

use globset::{Glob, GlobSet, GlobSetBuilder};
use regogate_rego::value::{self, as_str, to_rego};
use regogate_rego::{RegoVersion, Value};

use crate::bundle::Manifest;

/// For all the patterns that are more than a file's name. Compiling one takes hundreds of times its size.
const MAX_WILDCARD_BYTES: usize = 32 << 10;

pub(super) struct DeclaredVersions {
    /// From `file_rego_versions`, in the order of the patterns' text. As in OPA, the first that matches counts.
    patterns: GlobSet,
    /// One for each of the patterns.
    versions: Vec<RegoVersion>,
    /// From `rego_version`.
    otherwise: Option<RegoVersion>,
}

impl DeclaredVersions {
    pub fn of(manifest: &Manifest) -> Result<Self, String> {
        let patterns = &manifest.document["file_rego_versions"];
        if !matches!(patterns, Value::Object(_) | Value::Undefined) {
            return Err("file_rego_versions must be an object".into());
        }
        let mut globs = GlobSetBuilder::new();
        let mut versions = Vec::new();
        let mut wildcard_bytes = 0;
        for (pattern, number) in value::items(patterns) {
            let pattern = as_str(&pattern).unwrap_or_default();
            wildcard_bytes += if pattern.contains(['*', '?', '[', '{']) { pattern.len() } else { 0 };
            if wildcard_bytes > MAX_WILDCARD_BYTES {
                return Err(format!("file_rego_versions has more than {MAX_WILDCARD_BYTES} bytes of patterns"));
            }
            globs.add(glob(pattern)?);
            versions.push(version(number)?);
        }
        // A set reports a pattern that cannot be compiled, where a single matcher would panic.
        let patterns = globs.build().map_err(|_| "file_rego_versions: the patterns are too large or nest too deep")?;
        let otherwise = value::defined(manifest.document["rego_version"].clone());
        Ok(Self { patterns, versions, otherwise: otherwise.as_ref().map(version).transpose()? })
    }

    /// `path` is relative to the bundle. `opa build` writes its patterns with a leading `/`, and people do not always.
    pub fn of_file(&self, path: &Path) -> Option<RegoVersion> {
        let rooted = Path::new("/").join(path);
        let first = self.patterns.matches(rooted).into_iter().chain(self.patterns.matches(path)).min();
        first.and_then(|position| self.versions.get(position).copied()).or(self.otherwise)
    }
}

/// In these patterns `*` also matches `/`, and `**` means no more than that.
fn glob(pattern: &str) -> Result<Glob, String> {
    Glob::new(&pattern.replace("**", "*")).map_err(|error| format!("file_rego_versions: {error}"))
}

fn version(number: &Value) -> Result<RegoVersion, String> {
    match to_rego(number).as_str() {
        "0" | "1" => Ok(RegoVersion::V0OrV1),
        "2" => Ok(RegoVersion::V2),
        other => Err(format!("a Rego version must be 0, 1 or 2, and not {other}")),
    }
}

#[cfg(test)]
mod tests {
    use regogate_rego::value::object;

    use super::*;

    fn declared(patterns: &[(&str, u64)]) -> Result<DeclaredVersions, String> {
        let patterns = object(patterns.iter().map(|(pattern, number)| (*pattern, (*number).into())));
        DeclaredVersions::of(&Manifest { document: object([("file_rego_versions", patterns)]), ..Manifest::default() })
    }

    #[test]
    fn the_first_pattern_that_matches_counts() {
        let versions = declared(&[("*/b.rego", 2), ("/a/*", 1), ("c/{d,e}.rego", 2)]).unwrap();
        let found = ["a/x/b.rego", "a/x/y.rego", "c/e.rego", "c/f.rego"].map(|path| versions.of_file(path.as_ref()));
        assert_eq!(found, [Some(RegoVersion::V2), Some(RegoVersion::V0OrV1), Some(RegoVersion::V2), None]);
    }

    #[test]
    fn patterns_are_limited_and_plain_names_are_not() {
        assert!(declared(&[(&"?".repeat(400_000), 1)]).err().unwrap().contains("more than 32768 bytes"));
        let name = "a".repeat(40_000);
        assert_eq!(declared(&[(&name, 2)]).unwrap().of_file(name.as_ref()), Some(RegoVersion::V2));
    }
}
