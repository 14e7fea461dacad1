//! A ConfigMap has no folders. So a file's folder goes into its key, and for a data file also into its content.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use regogate_rego::Value;
use regogate_rego::value::bytes::from_text;
use regogate_rego::value::{json, object, yaml};
use regogate_runtime::policy::Files;
use regogate_runtime::watch::LoadedFile;

use super::manifest::scalar;

/// Of a key, and of an object's name.
pub const MAX_NAME: usize = 253;
pub const TARBALL: &str = ".tar.gz";

pub type Keys = BTreeMap<String, Vec<u8>>;

/// `files` are those that the loader takes from `root`.
pub fn flatten(root: &Path, mut files: Vec<LoadedFile>) -> anyhow::Result<Keys> {
    // In a clash, the file at the top keeps its name.
    files.sort_by_key(|file| file.path.components().count());
    let mut keys = Keys::new();
    for file in files {
        let shown = file.path.display();
        let names = file.path.strip_prefix(root)?.iter().map(|name| name.to_str());
        let names: Vec<&str> =
            names.collect::<Option<_>>().with_context(|| format!("{shown}: its path is not UTF-8"))?;
        let (name, folders) = names.split_last().context("a file has no name")?;
        let dot = name.strip_suffix(TARBALL).map(str::len).or_else(|| name.rfind('.')).unwrap_or(0);
        let (stem, ending) = name.split_at(dot);
        let (ending, bytes) = match ending {
            TARBALL => {
                let has_data = || {
                    Files::from_memory([(TARBALL.into(), file.bytes.clone())])
                        .map(|packed| packed.data != Files::default().data)
                };
                ensure!(
                    folders.is_empty() || !has_data()?,
                    "{shown}: a tarball with data must be at the top of the folder: unpack it"
                );
                (ending, file.bytes.clone())
            }
            _ if ending == ".rego" || folders.is_empty() => (ending, file.text()?.into()),
            _ => {
                let (ending, text) = nested(folders, file.text()?).with_context(|| shown.to_string())?;
                (ending, text.into_bytes())
            }
        };
        keys.insert(free_key(&keys, &[folders, &[stem]].concat().join("."), ending), bytes);
    }
    Ok(keys)
}

/// A key that Kubernetes takes, that the kubelet does not keep for itself, and that is not in use.
fn free_key(keys: &Keys, stem: &str, ending: &str) -> String {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    let stem = stem.replace(|letter| !is_allowed(letter), "_");
    let stem = Some(stem.trim_start_matches('.')).filter(|stem| !stem.is_empty()).unwrap_or("_");
    let numbered = |number: usize| {
        let suffix = if number == 1 { ending.to_owned() } else { format!("-{number}{ending}") };
        format!("{stem:.*}{suffix}", MAX_NAME - suffix.len())
    };
    (1..).map(numbered).find(|key| !keys.contains_key(key)).unwrap_or_default()
}

/// The ending and text of a file that, at the top, puts the data of `text` under `folders`.
fn nested(folders: &[&str], text: &str) -> anyhow::Result<(&'static str, String)> {
    let wrap = |document: Value| folders.iter().rfold(document, |inner, name| object([(from_text(name), inner)]));
    if json::parse(text.as_bytes()).is_ok() {
        let wrapped = folders
            .iter()
            .rfold(text.trim().to_owned(), |inner, name| format!("{{{}: {inner}}}", json::to_string(&from_text(name))));
        return Ok((".json", wrapped + "\n"));
    }
    let document = wrap(yaml::parse(text)?);
    // Indenting keeps the comments, but cannot be done to such things as a `%YAML` directive.
    let indented = indented(folders, text);
    if yaml::parse(&indented).is_ok_and(|read| read == document) {
        return Ok((".yaml", indented));
    }
    Ok((".json", json::to_string(&document) + "\n"))
}

fn indented(folders: &[&str], text: &str) -> String {
    let keys = folders.iter().enumerate().map(|(depth, name)| format!("{}{}:\n", "  ".repeat(depth), scalar(name)));
    let margin = "  ".repeat(folders.len());
    let lines = text.lines().filter(|line| !matches!(line.trim_end(), "---" | "..."));
    let lines = lines.map(|line| if line.is_empty() { "\n".into() } else { format!("{margin}{line}\n") });
    keys.chain(lines).collect()
}
