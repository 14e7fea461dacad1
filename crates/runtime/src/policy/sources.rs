//! Where a policy comes from, and one version of what each of those places holds.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use aws_lc_rs::digest;
use regogate_rego::{CompileOptions, Policy, RegoVersion, Withholdable};

use super::bundles::{Bundled, combine};
use super::documents::{DocumentReader, PackedDocuments};
use super::paths::{ignoring, split};
use super::{Baseline, Files, Gate, PolicyError, PolicyPaths};
use crate::bundle::{Bundle, BundleVerifier};
use crate::config::bundles::{BundleSource, DEFAULT_SIZE_LIMIT};
use crate::watch::{self, Generation, LoadedFile, WatchRoot};

/// The loose files of a policy.
#[derive(Debug, Clone, Default)]
pub struct PolicySources {
    /// Those on disk.
    pub paths: PolicyPaths,
    /// Rego and data that come from the program itself, loaded together with the files.
    pub built_in: Files,
}

/// What a server loads besides its [`PolicySources`], and what it holds each version to.
#[derive(Debug, Clone)]
pub struct LoadOptions {
    /// With `None`, the policy's tests are not run.
    pub gate: Option<Gate>,
    /// A candidate serves nothing. It starts even if it does not load, and only its status tells how loading went.
    pub is_candidate: bool,
    /// As with `--bundle`, every path is a bundle. Without it, only a tarball is.
    pub paths_are_bundles: bool,
    /// For the paths that are bundles.
    pub verifier: BundleVerifier,
    /// Those of the configuration.
    pub bundles: Vec<BundleSource>,
    /// The parts of the input that callers may lack.
    pub withholdable: Vec<&'static Withholdable>,
    /// Nothing becomes active before [`LivePolicy::take_baseline`](super::LivePolicy::take_baseline) is called.
    pub expects_baseline: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            gate: Some(Gate::default()),
            is_candidate: false,
            paths_are_bundles: false,
            verifier: BundleVerifier::default(),
            bundles: Vec::new(),
            withholdable: Vec::new(),
            expects_baseline: false,
        }
    }
}

/// A bundle that is a folder or a tarball on disk.
pub struct LocalBundle {
    pub name: String,
    pub path: PathBuf,
    pub verifier: BundleVerifier,
    pub size_limit: u64,
}

impl LocalBundle {
    fn at(argument: &str, verifier: &BundleVerifier) -> Self {
        let path = argument.strip_prefix("file://").unwrap_or(argument).into();
        Self { name: argument.into(), path, verifier: verifier.clone(), size_limit: DEFAULT_SIZE_LIMIT }
    }

    fn parse(&self, files: Vec<LoadedFile>, reader: &mut DocumentReader) -> Result<Bundled, PolicyError> {
        let refuse = |cause| PolicyError::bundle(&self.name, cause);
        if let [tarball] = files.as_slice()
            && tarball.path == self.path
        {
            let bundle = Bundle::unpack(&tarball.bytes, self.size_limit, &self.verifier).map_err(refuse)?;
            drop(files);
            return Bundled::parse(&self.name, &self.path, bundle, reader);
        }
        let root = Bundle::root_in(&self.path, &files).map_err(refuse)?;
        Bundled::parse(&self.name, &root, Bundle::from_folder(&root, files, &self.verifier).map_err(refuse)?, reader)
    }
}

/// All that is on disk, which is read as one generation.
pub(super) struct Local {
    sources: PolicySources,
    pub bundles: Vec<LocalBundle>,
}

/// What the disk, or one service's bundle, held at one moment.
#[derive(Clone, Default)]
pub(super) struct SourceVersion {
    pub digest: String,
    pub loose: Files,
    pub bundles: Vec<Bundled>,
    /// The large data files among them, for the next version to share.
    pub packed: PackedDocuments,
    /// Of the loose files, as [`Files::digest`] gives it.
    pub policy_digest: String,
    /// A version of the baseline has nothing else.
    pub baseline: Option<Arc<Baseline>>,
    /// What its service called it, for the next configuration to go on from.
    pub etag: Option<String>,
}

impl Local {
    pub fn new(mut sources: PolicySources, paths_are_bundles: bool, verifier: &BundleVerifier) -> Self {
        let bundles = sources.paths.paths.extract_if(.., |argument| paths_are_bundles || is_tarball(argument));
        Self { bundles: bundles.map(|argument| LocalBundle::at(&argument, verifier)).collect(), sources }
    }

    pub fn rego_version(&self) -> RegoVersion {
        self.sources.paths.version
    }

    pub fn roots(&self) -> Result<Vec<WatchRoot>, PolicyError> {
        let ignore = ignoring(&self.sources.paths.ignore)?;
        let root = |bundle: &LocalBundle| WatchRoot {
            path: bundle.path.clone(),
            endings: bundle.verifier.endings(),
            ignore: ignore.clone(),
        };
        Ok(self.sources.paths.roots()?.into_iter().chain(self.bundles.iter().map(root)).collect())
    }

    /// Splits off what a generation holds past [`Local::roots`].
    pub fn take_rest(&self, generation: &mut Generation) -> Generation {
        generation.split_off(self.sources.paths.paths.len() + self.bundles.len())
    }

    pub fn parse(
        &self,
        digest: String,
        mut generation: Generation,
        mut reader: DocumentReader,
    ) -> Result<SourceVersion, PolicyError> {
        let bundled = generation.split_off(self.sources.paths.paths.len());
        let policy_digest = self.sources.paths.digest(&generation);
        let loose = self.sources.paths.parse(generation, self.sources.built_in.clone(), &mut reader)?;
        let bundles = self.bundles.iter().zip(bundled).map(|(bundle, files)| bundle.parse(files?, &mut reader));
        let bundles = bundles.collect::<Result<_, _>>()?;
        let packed = reader.into_packed();
        Ok(SourceVersion { digest, loose, bundles, packed, policy_digest, baseline: None, etag: None })
    }
}

/// A tarball that is named outright is a bundle, as in OPA.
fn is_tarball(argument: &str) -> bool {
    argument.ends_with(".tar.gz") && split(argument).0.is_empty()
}

impl PolicyPaths {
    /// Reads the files once.
    pub fn read(&self) -> Result<Files, PolicyError> {
        self.read_with_bundles(&[])
    }

    /// Reads the files once, with `bundles`: folders or tarballs. As in `opa eval`, signatures are not checked.
    pub fn read_with_bundles(&self, bundles: &[String]) -> Result<Files, PolicyError> {
        let mut local = Local::new(
            PolicySources { paths: self.clone(), ..PolicySources::default() },
            false,
            &BundleVerifier::default(),
        );
        local.bundles.extend(bundles.iter().map(|argument| LocalBundle::at(argument, &BundleVerifier::default())));
        let version = local.parse(String::new(), watch::read(&local.roots()?), DocumentReader::default())?;
        combine(version.loose, &version.bundles.iter().collect::<Vec<_>>())
    }

    /// Compiles what [`PolicyPaths::read_with_bundles`] reads.
    pub fn compile(&self, bundles: &[String], options: &CompileOptions) -> Result<Policy, PolicyError> {
        self.compile_with_baseline(bundles, None, options)
    }

    /// As [`PolicyPaths::compile`], with the baseline in that folder for the policy to call.
    pub fn compile_with_baseline(
        &self,
        bundles: &[String],
        baseline: Option<&Path>,
        options: &CompileOptions,
    ) -> Result<Policy, PolicyError> {
        let mut files = self.read_with_bundles(bundles)?;
        if let Some(folder) = baseline {
            files = Baseline::read(folder, &CompileOptions::default())?.add_to(files)?;
        }
        files.compile(&CompileOptions { version: self.version, ..options.clone() })
    }

    /// Whether each is a bundle even without `--bundle`.
    pub fn are_all_tarballs(&self) -> bool {
        self.paths.iter().all(|argument| is_tarball(argument))
    }
}

pub(super) fn digest_of<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = digest::Context::new(&digest::SHA256);
    for piece in pieces {
        hasher.update(&(piece.len() as u64).to_le_bytes());
        hasher.update(piece);
    }
    data_encoding::HEXLOWER.encode(hasher.finish().as_ref())
}

pub(super) fn digest_of_generation(generation: &Generation) -> String {
    digest_of(generation.iter().flat_map(|root| match root {
        Ok(files) => files.iter().flat_map(|file| [file.path.as_os_str().as_encoded_bytes(), &file.bytes]).collect(),
        Err(error) => vec![error.path.as_os_str().as_encoded_bytes(), error.cause.as_bytes(), b"unread"],
    }))
}
