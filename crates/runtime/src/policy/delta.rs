//! A delta bundle, applied to the version of the bundle before it.

use regogate_rego::package_of;
use regogate_rego::value::bytes::{from_text, to_text};
use regogate_rego::value::{Data, as_str};

use super::bundles::Bundled;
use super::patch::{self, Action, Operation};
use super::{Files, PolicyError};
use crate::bundle::{BundleRoot, Delta, Manifest, member};
use crate::watch::Allowance;

/// What an operation takes once it is read, beside its value.
const OPERATION_BYTES: usize = 512;

/// `before` with the delta's changes and its manifest.
pub fn apply(before: &Bundled, delta: Delta) -> Result<Bundled, PolicyError> {
    let refuse = |cause: String| PolicyError::bundle(&before.name, cause);
    let Delta { manifest, operations } = delta;
    if sorted_roots(&manifest) != sorted_roots(&before.manifest) {
        return Err(refuse("a delta bundle's .manifest must have the roots of the bundle that it changes".into()));
    }
    let mut allowance = Allowance::default();
    let room = allowance.take(operations.len() * OPERATION_BYTES, operations.packed_size());
    room.map_err(|cause| refuse(format!("patch.json: {cause}")))?;
    let read = |(position, (_, written))| {
        operation(&written, &manifest.roots).map_err(|cause| refuse(format!("patch.json: data[{position}]: {cause}")))
    };
    let operations = operations.entries().enumerate().map(read).collect::<Result<_, _>>()?;
    let data = patch::apply(&before.files.data, operations, &mut allowance);
    let mut after = before.clone();
    after.files.data = data.map_err(|cause| refuse(format!("patch.json: {cause}")))?;
    after.manifest = manifest;
    Ok(after)
}

/// What a delta changes when no snapshot has come before it: a bundle with its roots and nothing in them.
pub fn empty_bundle(name: &str, manifest: &Manifest, loose: &Files) -> Result<Bundled, PolicyError> {
    // OPA would patch those files' data and keep their Rego. A bundle here would replace both.
    let holds_data = |root: &BundleRoot| {
        let path: Vec<_> = root.0.iter().map(|key| from_text(key)).collect();
        loose.data.at(&path).is_some_and(|data| !data.is_object() || !data.is_empty())
    };
    let packages = loose.sources.iter().map(package_of).collect::<Result<Vec<_>, _>>()?;
    let holds_rego = |root: &BundleRoot| packages.iter().any(|package| root.holds(package));
    if let Some(root) = manifest.roots.iter().find(|root| holds_data(root) || holds_rego(root)) {
        let cause = format!("a delta bundle cannot change the files under its root {root}: send a snapshot first");
        return Err(PolicyError::bundle(name, cause));
    }
    Ok(Bundled { name: name.into(), manifest: manifest.clone(), files: Files::default() })
}

fn sorted_roots(manifest: &Manifest) -> Vec<&BundleRoot> {
    let mut roots: Vec<_> = manifest.roots.iter().collect();
    roots.sort();
    roots
}

fn operation(written: &Data, roots: &[BundleRoot]) -> Result<Operation, String> {
    let text = |name| Some(to_text(as_str(member(written, name)?.as_value()?)?).into_owned());
    let pointer = text("path").ok_or("path must be a string")?;
    let path = patch::parse_pointer(&pointer).ok_or_else(|| format!("{pointer:.200?} is not a path"))?;
    if !roots.iter().any(|root| root.holds(&path)) {
        return Err(format!("the manifest's roots do not permit a change at {pointer:.200?}"));
    }
    // As in OPA, a value that is left out is null.
    let value = || member(written, "value").unwrap_or_else(|| regogate_rego::Value::Null.into());
    let action = match text("op").as_deref() {
        Some("upsert") => Action::Upsert(value()),
        Some("replace") => Action::Replace(value()),
        Some("remove") => Action::Remove,
        _ => return Err("op must be upsert, replace or remove".into()),
    };
    Ok(Operation { path, action })
}
