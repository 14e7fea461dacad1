//! OPA's flags for bundles that are named on the command line.

use std::path::Path;

use anyhow::{Context, ensure};
use clap::Args;
use regogate_runtime::BundleVerifier;
use regogate_runtime::config::Signing;
use regogate_runtime::config::{ConfiguredKey, DEFAULT_ALGORITHM, parse_algorithm};
use regogate_runtime::policy::{LoadOptions, PolicyPaths};

#[derive(Args)]
pub struct BundleFlags {
    /// Load each PATH as a bundle; without this, only a .tar.gz is one
    #[arg(long, short)]
    bundle: bool,
    /// The PEM public key or HMAC secret that those bundles must be signed with, or a file that holds it
    #[arg(long, value_name = "KEY")]
    verification_key: Option<String>,
    /// The name of that key
    #[arg(long, value_name = "ID", default_value = "default")]
    verification_key_id: String,
    /// The algorithm of that key
    #[arg(long, value_name = "ALG", default_value = DEFAULT_ALGORITHM, value_parser = parse_algorithm)]
    signing_alg: &'static str,
    /// The scope that their signatures must have
    #[arg(long, requires = "verification_key")]
    scope: Option<String>,
    /// Files that their signatures need not cover
    #[arg(long, value_delimiter = ',', value_name = "GLOB")]
    exclude_files_verify: Vec<String>,
    /// Load those bundles without looking at their signatures
    #[arg(long)]
    skip_verify: bool,
}

impl BundleFlags {
    pub fn loading(&self, paths: &PolicyPaths) -> anyhow::Result<LoadOptions> {
        let mut signing = Signing { exclude_files: self.exclude_files_verify.clone(), ..Signing::default() };
        if let Some(given) = &self.verification_key {
            ensure!(!self.skip_verify, "--verification-key and --skip-verify contradict each other");
            let are_bundles = self.bundle || paths.are_all_tarballs();
            ensure!(
                are_bundles && !paths.paths.is_empty(),
                "--verification-key checks only bundles on the command line: add --bundle, or use `keys` for a service's"
            );
            let verifying = Some(read_key(given)?.into());
            let key = ConfiguredKey { algorithm: self.signing_alg, verifying, signing: None, scope: String::new() };
            signing.keys.insert(self.verification_key_id.clone(), key);
            signing.key_id = Some(self.verification_key_id.clone());
            signing.scope = self.scope.clone();
        }
        let verifier = if self.skip_verify {
            BundleVerifier::default()
        } else {
            BundleVerifier::new(&signing).context("--verification-key")?
        };
        Ok(LoadOptions { paths_are_bundles: self.bundle, verifier, ..LoadOptions::default() })
    }
}

/// A file is taken byte for byte, since it may hold an HMAC secret.
fn read_key(given: &str) -> anyhow::Result<String> {
    let key = if Path::new(given).exists() {
        std::fs::read_to_string(given).with_context(|| format!("--verification-key: {given}"))?
    } else {
        given.into()
    };
    ensure!(!key.is_empty(), "--verification-key is empty");
    Ok(key)
}
