//! The steps that a downloaded bundle goes through, with no service and no disk.

use std::path::Path;

use regogate_rego::value::Data;

use super::bundles::{Bundled, combine};
use super::documents::DocumentReader;
use super::{Files, PolicyError, delta};
use crate::bundle::{BundleVerifier, Served};
use crate::config::bundles::{DEFAULT_SIZE_LIMIT, Signing};
use crate::config::keys::ConfiguredKey;

const NAME: &str = "fuzzed";

/// Takes a bundle that is unsigned, or signed by HS256 with `secret` as the key `k`.
pub fn verifier(secret: &str) -> Option<BundleVerifier> {
    let verifying = Some(secret.to_owned().into());
    let key = ConfiguredKey { algorithm: "HS256", verifying, signing: None, scope: String::new() };
    BundleVerifier::new(&Signing { keys: [("k".into(), key)].into(), is_optional: true, ..Signing::default() }).ok()
}

/// The Rego and data that would be compiled. A delta bundle is applied to `before`.
pub fn load(tarball: &[u8], verifier: &BundleVerifier, before: Data) -> Result<Files, PolicyError> {
    let served = Served::unpack(NAME, tarball, DEFAULT_SIZE_LIMIT, verifier);
    let bundle = match served.map_err(|cause| PolicyError::bundle(NAME, cause))? {
        Served::Snapshot(bundle) => Bundled::parse(NAME, Path::new(NAME), bundle, &mut DocumentReader::default())?,
        Served::Delta(delta) => {
            let files = Files { sources: Vec::new(), data: before };
            delta::apply(&Bundled { name: NAME.into(), manifest: delta.manifest.clone(), files }, delta)?
        }
    };
    combine(Files::default(), &[&bundle])
}
