//! Bundles as Rego and data: each keeps to its roots, and owns them.

use std::path::Path;

use regogate_rego::value::{self, Data, as_str, object};
use regogate_rego::{Value, package_of};

use super::documents::DocumentReader;
use super::versions::DeclaredVersions;
use super::{Files, PolicyError};
use crate::bundle::{Bundle, BundleRoot, Manifest};
use crate::watch::{Allowance, LoadedFile};

#[derive(Debug, Clone)]
pub struct Bundled {
    pub name: String,
    pub manifest: Manifest,
    pub files: Files,
}

impl Bundled {
    /// Messages put `shown` before the name of each file.
    pub(super) fn parse(
        name: &str,
        shown: &Path,
        Bundle { manifest, files: packed }: Bundle,
        reader: &mut DocumentReader,
    ) -> Result<Self, PolicyError> {
        let versions = DeclaredVersions::of(&manifest)
            .map_err(|cause| PolicyError::bundle(name, format!(".manifest: {cause}")))?;
        let mut files = Files::default();
        for LoadedFile { path, bytes } in packed {
            let folders = path.parent().and_then(Path::to_str).unwrap_or_default().trim_start_matches(['.', '/']);
            let place = folders.split_terminator('/').map(Value::from).collect();
            let earlier = files.sources.len();
            files.add(LoadedFile { path: shown.join(&path), bytes }, place, reader)?;
            files.sources.iter_mut().skip(earlier).for_each(|source| source.version = versions.of_file(&path));
        }
        let outside = |what: String| {
            let roots: Vec<_> = manifest.roots.iter().map(BundleRoot::to_string).collect();
            Err(PolicyError::bundle(name, format!("the manifest's roots [{}] do not permit {what}", roots.join(", "))))
        };
        for source in &files.sources {
            let package = package_of(source)?;
            if !manifest.roots.iter().any(|root| root.holds(&package)) {
                return outside(format!("package {} in {}", package.join("."), source.name));
            }
        }
        if let Some(path) = stray_data(&files.data, &mut Vec::new(), &manifest.roots) {
            return outside(format!("data at {:?}", path.join("/")));
        }
        Ok(Self { name: name.into(), manifest, files })
    }
}

/// The first path in `data` that no root holds.
fn stray_data(data: &Data, path: &mut Vec<String>, roots: &[BundleRoot]) -> Option<Vec<String>> {
    if roots.iter().any(|root| root.holds(path)) {
        return None;
    }
    let leads_to_a_root = path.is_empty() || roots.iter().any(|root| root.0.starts_with(path));
    if !leads_to_a_root || !data.is_object() {
        return Some(path.clone());
    }
    data.entries().find_map(|(key, member)| {
        path.push(as_str(&key).map_or_else(|| value::to_rego(&key), String::from));
        let stray = stray_data(&member, path, roots);
        path.pop();
        stray
    })
}

/// One policy from loose files and bundles. As in OPA, a bundle replaces what the files hold under its roots.
pub fn combine(mut files: Files, bundles: &[&Bundled]) -> Result<Files, PolicyError> {
    let roots = || bundles.iter().flat_map(|bundle| bundle.manifest.roots.iter().map(|root| (root, &bundle.name)));
    if let Some([(root, name), (other_root, other)]) = BundleRoot::overlap(roots()) {
        let cause =
            format!("its root {root} overlaps the root {other_root} of bundle {other}: set `roots` in .manifest");
        return Err(PolicyError::bundle(name, cause));
    }
    if !bundles.is_empty() {
        let replaced = |what: &str, bundle: &str| {
            tracing::warn!(what, bundle, "A bundle's roots replace what was loaded from files.");
        };
        for source in std::mem::take(&mut files.sources) {
            let package = package_of(&source)?;
            match roots().find(|(root, _)| root.holds(&package)) {
                Some((_, bundle)) => replaced(&source.name, bundle),
                None => files.sources.push(source),
            }
        }
        for (root, bundle) in roots().filter(|(root, _)| remove(&mut files.data, &root.0)) {
            replaced(&format!("the data at {root}"), bundle);
        }
    }
    let mut allowance = Allowance::default();
    for bundle in bundles {
        files.sources.extend(bundle.files.sources.iter().cloned());
        let about = object([("manifest", bundle.manifest.document.clone())]);
        let about = ["system", "bundles", &bundle.name].into_iter().rfold(about, |inner, key| object([(key, inner)]));
        remove(&mut files.data, &["system", "bundles", &bundle.name].map(String::from));
        for added in [&bundle.files.data, &about.into()] {
            files.merge(added, &mut allowance).map_err(|cause| PolicyError::bundle(&bundle.name, cause))?;
        }
    }
    Ok(files)
}

/// True if there was something at `path`.
fn remove(data: &mut Data, path: &[String]) -> bool {
    let Some((first, rest)) = path.split_first() else { return !std::mem::take(data).is_empty() };
    let key = Value::from(first.as_str());
    let Some(mut inner) = data.remove(&key) else { return false };
    if rest.is_empty() {
        return true;
    }
    let was_there = remove(&mut inner, rest);
    data.insert(key, inner);
    was_there
}
