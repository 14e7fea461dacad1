//! The platform team's rules, which hold for every team.
//!
//! They are compiled twice. Alone, they decide, so nothing that a team writes can change their answer. With a team's
//! files, they are a library for that team.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use regogate_rego::value::bytes::from_bytes;
use regogate_rego::value::type_name;
use regogate_rego::{Call, CompileOptions, Entry, Policy, RegoVersion, Value, package_of};

use super::documents::DocumentReader;
use super::error::surviving_panics;
use super::paths::{digest_under, is_loaded};
use super::{Files, PolicyError};
use crate::watch::{self, Allowance, LoadedFile, WatchRoot};

const DENY: [&str; 2] = [Baseline::ROOT, "deny"];
/// Those that are loaded, and then those that are refused: leaving out a `revoked.YAML` would let its users in.
const ENDINGS: &[&str] = &[
    ".rego", ".json", ".yaml", ".yml", ".tar.gz", ".REGO", ".Rego", ".JSON", ".Json", ".YAML", ".Yaml", ".YML", ".Yml",
];

/// One version of the baseline, which compiles by itself.
pub struct Baseline {
    files: Files,
    /// Its files, compiled alone.
    pub policy: Policy,
    /// `data.baseline.deny` of that policy.
    pub deny: Entry,
    /// As [`Files::digest`] gives it.
    pub digest: String,
}

impl Baseline {
    /// The key under `data` that is the baseline's, and no team's.
    pub const ROOT: &str = "baseline";

    /// What to read of its folder.
    pub fn watch_root(folder: &Path) -> WatchRoot {
        WatchRoot { endings: ENDINGS, ..WatchRoot::file(folder) }
    }

    /// Reads its folder once.
    pub fn read(folder: &Path, options: &CompileOptions) -> Result<Self, PolicyError> {
        let found = watch::read(&[Self::watch_root(folder)]).into_iter().collect::<Result<Vec<_>, _>>()?;
        Self::load(folder, found.concat(), options)
    }

    /// Takes the keys and values of a ConfigMap as a sidecar would take its mount.
    pub fn from_memory(given: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Self, PolicyError> {
        let folder = Path::new(Self::ROOT);
        let given: BTreeMap<_, _> = given.into_iter().filter(|(name, _)| is_loaded(&name.to_lowercase())).collect();
        let found = given.into_iter().map(|(name, bytes)| LoadedFile { path: folder.join(name), bytes });
        Self::load(folder, found.collect(), &CompileOptions::default())
    }

    /// `found` is a generation of [`Baseline::watch_root`].
    pub fn load(folder: &Path, found: Vec<LoadedFile>, options: &CompileOptions) -> Result<Self, PolicyError> {
        let refuse = |cause: String| PolicyError::File { file: folder.display().to_string(), cause };
        if found.is_empty() {
            return Err(refuse("the baseline has no .rego, .json or .yaml file".into()));
        } else if found.iter().any(|file| file.path == folder) {
            return Err(refuse("the baseline must be a folder".into()));
        }
        let digest = digest_under(found.iter().map(|file| (folder, file)));
        let files = surviving_panics(|| parse(folder, found))?;
        let policy = files.compile(options)?;
        let deny = policy.prepare(&DENY)?;
        check_deny(&deny).map_err(refuse)?;
        Ok(Self { files, policy, deny, digest })
    }

    /// Its Rego and data.
    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Whether messages call one of its Rego files by this name.
    pub fn has_file(&self, name: &str) -> bool {
        self.files.sources.iter().any(|source| source.name == name)
    }

    /// A team's files, with the baseline's for them to call.
    pub fn add_to(&self, mut team: Files) -> Result<Files, PolicyError> {
        Self::check_untouched_by(&team)?;
        team.sources.extend(self.files.sources.iter().cloned());
        team.merge(&self.files.data, &mut Allowance::default()).map_err(data_error)?;
        Ok(team)
    }

    /// Refuses a team's files if they define anything under `baseline`. A rule always lies under its package.
    pub fn check_untouched_by(team: &Files) -> Result<(), PolicyError> {
        for source in &team.sources {
            let package = package_of(source)?;
            if is_under_root(&package) {
                let cause = format!("package {} is reserved for the baseline: rename it", package.join("."));
                return Err(PolicyError::File { file: source.name.clone(), cause });
            }
        }
        match team.data.get(&Self::ROOT.into()) {
            Some(_) => Err(data_error("it is reserved for the baseline: rename that key or folder of the data".into())),
            None => Ok(()),
        }
    }
}

fn data_error(cause: String) -> PolicyError {
    PolicyError::File { file: format!("data.{}", Baseline::ROOT), cause }
}

fn is_under_root(package: &[String]) -> bool {
    package.first().is_some_and(|first| first == Baseline::ROOT)
}

fn parse(folder: &Path, found: Vec<LoadedFile>) -> Result<Files, PolicyError> {
    let mut files = Files::default();
    let mut reader = DocumentReader::default();
    for file in found {
        let folders = file.path.strip_prefix(folder).ok().and_then(Path::parent).into_iter().flatten();
        let place = [Baseline::ROOT.into()].into_iter().chain(folders.map(|name| from_bytes(name.as_encoded_bytes())));
        let place = place.collect();
        let name = file.path.display().to_string();
        if !is_loaded(&name) {
            return Err(PolicyError::File { file: name, cause: "write its ending in lower case".into() });
        }
        files.add_or_unpack(file, place, &mut reader)?;
        if files.data.get(&Baseline::ROOT.into()).is_some_and(|data| !data.is_object()) {
            let cause = "it loads as data.baseline, so it must hold an object, such as {\"revoked\": []}".into();
            return Err(PolicyError::File { file: name, cause });
        }
    }
    for source in &mut files.sources {
        // A team's flag for its own Rego must not change what this Rego means.
        source.version.get_or_insert(RegoVersion::V0OrV1);
        let package = package_of(source)?;
        if !is_under_root(&package) {
            let cause = format!("package {} is not `baseline` or under it, as in `baseline.lib`", package.join("."));
            return Err(PolicyError::File { file: source.name.clone(), cause });
        }
    }
    Ok(files)
}

/// A `deny` that is misspelt, or is no set, would deny every request of every team.
fn check_deny(deny: &Entry) -> Result<(), String> {
    let how = "write `deny contains \"why\" if …` in `package baseline`, or `deny := set()` for no rule";
    if !deny.exists() {
        return Err(format!("data.baseline.deny is not defined: {how}"));
    }
    match deny.evaluate_here(&Value::new_object(), &Arc::default(), Call::default()) {
        // An error may be for want of the network, or of a real request.
        Ok(Some(Value::Set(_))) | Err(_) => Ok(()),
        Ok(other) => {
            let found = other.as_ref().map_or("undefined", type_name);
            Err(format!("data.baseline.deny must be a set, and for an empty input it is {found}: {how}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "package baseline\ndeny contains \"revoked\" if input.user in data.baseline.revoked\n";

    fn keys(files: &[(&str, &str)]) -> Vec<(String, Vec<u8>)> {
        files.iter().map(|(name, text)| (name.to_string(), text.as_bytes().into())).collect()
    }

    #[test]
    fn a_baseline_that_could_not_decide_is_refused() {
        for (files, message) in [
            (&[("README.md", "x")][..], "has no .rego"),
            (&[("a.rego", "package baseline\ndenny contains 1")], "is not defined"),
            (&[("a.rego", "package baseline\ndeny if input.x")], "it is undefined"),
            (&[("a.rego", "package baseline\ndeny[why] if { why := input.x }")], "it is object"),
            (&[("a.rego", RULES), ("b.rego", "package baselines")], "b.rego: package baselines is not"),
            (&[("a.rego", RULES), ("b.YAML", "revoked: []")], "b.YAML: write its ending in lower case"),
            (&[("a.rego", RULES), ("b.json", "[\"bob\"]")], "b.json: it loads as data.baseline"),
            (&[("a.rego", "package baseline\ndeny contains data.team.why(1)")], "undefined function"),
        ] {
            let error = Baseline::from_memory(keys(files)).map(drop).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn a_team_defines_nothing_under_it() {
        let baseline = Baseline::from_memory(keys(&[("a.rego", RULES)])).unwrap();
        let add = |file| baseline.add_to(Files::from_memory(keys(&[file])).unwrap()).map(drop);
        for file in [
            ("a.rego", "package baseline"),
            ("a.rego", "\u{feff}# package x\r\npackage baseline[\"x\"].y\r\n"),
            ("a.json", r#"{"base\u006cine": {}}"#),
            ("a.yaml", "baseline: null"),
        ] {
            assert!(add(file).unwrap_err().to_string().contains("reserved for the baseline"), "{file:?}");
        }
        for file in [("a.rego", "package x.baseline"), ("a.rego", "package x\nbaseline.deny contains 1")] {
            assert!(add(file).is_ok(), "{file:?}");
        }
    }
}
