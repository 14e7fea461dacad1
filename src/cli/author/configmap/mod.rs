//! `regogate configmap`: the ConfigMap that gives a sidecar the same policy as a folder does.

mod flatten;
mod manifest;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::Args;
use regogate_rego::lint::Linter;
use regogate_rego::{CompileOptions, Policy};
use regogate_runtime::policy::{Baseline, FailedTestsError, Files, Gate, PolicyError, PolicyPaths};
use regogate_runtime::watch::{self, WatchRoot};

use self::flatten::{Keys, flatten};
use super::output::{print, report_refusal};
use crate::authz::mistakes::{envoy_contract, usual_decision};

/// Kubernetes' limit on all of a ConfigMap's values together.
const MAX_BYTES: usize = 1 << 20;
/// Its limit on annotations, in one of which plain `kubectl apply` keeps a copy of the object.
const MAX_ANNOTATION_BYTES: usize = 256 << 10;

#[derive(Args)]
pub struct ConfigMapArgs {
    /// A folder of policy and data files
    #[arg(value_name = "DIR")]
    folder: String,
    /// The ConfigMap's name
    #[arg(long, default_value = "opa-policy", value_parser = object_name)]
    name: String,
    /// Its namespace [default: the one that kubectl is given]
    #[arg(long, short, value_parser = object_name)]
    namespace: Option<String>,
    /// Leave out files and folders whose name matches
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    ignore: Vec<String>,
    /// The folder of the baseline that the policy calls. It is no part of the ConfigMap
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
}

fn object_name(text: &str) -> Result<String, &'static str> {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        !label.is_empty() && label.bytes().all(is_allowed) && label.trim_matches('-') == label
    };
    let is_valid = text.len() <= flatten::MAX_NAME && text.split('.').all(is_label);
    is_valid.then(|| text.into()).ok_or("Kubernetes takes lower-case letters and digits, with - or . between them")
}

impl ConfigMapArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        ensure!(Path::new(&self.folder).is_dir(), "{} is not a folder", self.folder);
        let manifest = match self.manifest() {
            Ok(manifest) => manifest,
            Err(error) => {
                match error.downcast_ref::<PolicyError>() {
                    Some(refusal) => report_refusal(refusal, false)?,
                    None => eprintln!("error: {error:#}"),
                }
                return Ok(ExitCode::FAILURE);
            }
        };
        print(&manifest)?;
        Ok(ExitCode::SUCCESS)
    }

    fn compile(&self, mut files: Files) -> Result<Policy, PolicyError> {
        let options = CompileOptions::default();
        if let Some(folder) = &self.baseline {
            files = Baseline::read(folder, &options)?.add_to(files)?;
        }
        files.compile(&options)
    }

    fn manifest(&self) -> anyhow::Result<String> {
        // With the scheme, a colon in the folder's name does not start a prefix under `data`.
        let paths = vec![format!("file://{}", self.folder)];
        let paths = PolicyPaths { paths, ignore: self.ignore.clone(), ..PolicyPaths::default() };
        let files = paths.read()?;
        let policy = self.compile(files.clone())?;
        warn_of_mistakes(&policy);
        let failed = FailedTestsError::from(Gate::default().run(&policy));
        ensure!(failed.tests.is_empty(), "the policy fails its tests:\n{failed}");

        warn_of_unloaded_files(&paths)?;
        let found = watch::read(&paths.roots()?).into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        ensure!(!found.is_empty(), "{} has no policy or data file", self.folder);
        let keys = flatten(Path::new(&self.folder), found)?;
        check_size(&keys)?;
        check_same(&files, &keys).context("the ConfigMap would not load as the folder does")?;
        let manifest = manifest::write(&self.name, self.namespace.as_deref(), &keys);
        if manifest::size_in_json(&keys) > MAX_ANNOTATION_BYTES {
            eprintln!("warning: it is too large for plain `kubectl apply`: add --server-side");
        }
        Ok(manifest)
    }
}

fn warn_of_mistakes(policy: &Policy) {
    let linter = Linter::new(envoy_contract(), usual_decision(policy).as_deref());
    for warning in policy.warnings().into_iter().chain(linter.warnings(policy, &|_| false)) {
        eprintln!("warning: {warning}");
    }
}

/// The loader takes only endings in lower case, as OPA does.
fn warn_of_unloaded_files(paths: &PolicyPaths) -> anyhow::Result<()> {
    let endings = &[".REGO", ".Rego", ".JSON", ".Json", ".YAML", ".Yaml", ".YML", ".Yml"];
    let roots: Vec<_> = paths.roots()?.into_iter().map(|root| WatchRoot { endings, ..root }).collect();
    for file in watch::read(&roots).into_iter().flatten().flatten() {
        eprintln!("warning: {} is left out: write its ending in lower case", file.path.display());
    }
    Ok(())
}

fn check_size(keys: &Keys) -> anyhow::Result<()> {
    let size: usize = keys.values().map(Vec::len).sum();
    let largest = keys.iter().max_by_key(|(_, bytes)| bytes.len()).map_or("", |(key, _)| key);
    ensure!(
        size <= MAX_BYTES,
        "the files come to {size} bytes, and a ConfigMap holds at most {MAX_BYTES}. The largest is {largest}. \
         Leave some out with --ignore, or serve the policy as a bundle"
    );
    Ok(())
}

/// Loads the keys as a sidecar will.
fn check_same(folder: &Files, keys: &Keys) -> anyhow::Result<()> {
    let mounted = Files::from_memory(keys.clone())?;
    let texts = |files: &Files| {
        let mut texts: Vec<String> = files.sources.iter().map(|source| source.text.clone()).collect();
        texts.sort();
        texts
    };
    ensure!(texts(&mounted) == texts(folder), "its Rego differs");
    ensure!(mounted.data == folder.data, "its data differs");
    Ok(())
}
