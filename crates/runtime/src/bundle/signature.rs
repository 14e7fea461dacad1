//! `.signatures.json`: one JWT that lists the hash of every file in the bundle.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use aws_lc_rs::digest;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use regogate_rego::decode_text;
use regogate_rego::value::{Data, PackError, json};
use regogate_rego_io::jws::{Algorithm, Compact, KeySet, Material, PrivateKey, PublicKey, encoding};
use serde::Deserialize;
use x509_parser::prelude::FromDer;
use x509_parser::public_key::RSAPublicKey;

use super::BundleError;
use super::names::{DATA_FILES, MANIFEST, PATCH, PROTOBUF_MANIFEST, SIGNATURES, base_name, clean};
use super::streamed::{Stream, StreamError};
use crate::config::bundles::Signing;
use crate::config::keys::ConfiguredKey;
use crate::watch::{Allowance, LoadedFile};

/// What a bundle's signature is held to. The default does not look at signatures. Cheap to clone.
#[derive(Clone, Default)]
pub struct BundleVerifier(Option<Arc<SigningRules>>);

impl fmt::Debug for BundleVerifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().flat_map(|rules| rules.keys.keys())).finish()
    }
}

struct SigningRules {
    keys: BTreeMap<String, VerifyingKey>,
    key_id: Option<String>,
    scope: Option<String>,
    excluded: GlobSet,
    is_optional: bool,
    allows_unsigned_deltas: bool,
}

struct VerifyingKey {
    /// The key's own, never the one that a token claims.
    algorithm: Algorithm,
    material: VerifyingMaterial,
    scope: String,
}

enum VerifyingMaterial {
    Set(KeySet),
    One(Material),
}

#[derive(Deserialize)]
struct Signatures {
    signatures: Vec<String>,
    #[serde(default)]
    plugin: String,
}

#[derive(Deserialize)]
struct Header {
    kid: Option<String>,
}

#[derive(Deserialize)]
struct Claims {
    files: Option<Vec<Listed>>,
    /// The older place for the header's `kid`.
    keyid: Option<String>,
    #[serde(default)]
    scope: String,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    hash: String,
    algorithm: String,
}

impl BundleVerifier {
    /// With keys, a bundle must be signed by one. With none, as in OPA, it must not be signed.
    pub fn new(signing: &Signing) -> Result<Self, BundleError> {
        let mut excluded = GlobSetBuilder::new();
        let bad_glob = |error| BundleError(format!("the files to exclude from verification: {error}"));
        for glob in &signing.exclude_files {
            excluded.add(GlobBuilder::new(glob).literal_separator(true).build().map_err(bad_glob)?);
        }
        let key = |(id, key): (&String, &ConfiguredKey)| {
            let problem =
                || BundleError(format!("the key {id:?} is not a PEM key or certificate for {}", key.algorithm));
            Ok((id.clone(), VerifyingKey::parse(key).ok_or_else(problem)?))
        };
        Ok(Self(Some(Arc::new(SigningRules {
            keys: signing.keys.iter().map(key).collect::<Result<_, _>>()?,
            key_id: signing.key_id.clone(),
            scope: signing.scope.clone(),
            excluded: excluded.build().map_err(bad_glob)?,
            is_optional: signing.is_optional,
            allows_unsigned_deltas: signing.allows_unsigned_deltas,
        }))))
    }

    /// The files to read from a bundle that is a folder. A signature covers files of every kind.
    pub(crate) fn endings(&self) -> &'static [&'static str] {
        match &self.0 {
            Some(rules) if !rules.keys.is_empty() => &[""],
            _ => {
                &[".rego", DATA_FILES[0], DATA_FILES[1], DATA_FILES[2], MANIFEST, PROTOBUF_MANIFEST, SIGNATURES, PATCH]
            }
        }
    }

    /// A delta bundle cannot be signed.
    pub(crate) fn takes_deltas(&self) -> bool {
        self.0.as_ref().is_none_or(|rules| rules.keys.is_empty() || rules.is_optional || rules.allows_unsigned_deltas)
    }

    pub(super) fn reads_signatures(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn verify(&self, signatures: Option<&LoadedFile>, files: &[LoadedFile]) -> Result<(), BundleError> {
        let Some(rules) = &self.0 else { return Ok(()) };
        match (signatures, rules.keys.is_empty()) {
            (None, true) => Ok(()),
            (None, false) if rules.is_optional => Ok(()),
            (None, false) => {
                Err(BundleError(format!("keys are configured, but it is not signed: it has no {SIGNATURES}")))
            }
            (Some(_), true) => Err(BundleError("it is signed, but no verification key is configured".into())),
            (Some(signatures), false) => {
                let listed =
                    rules.signed_list(signatures).map_err(|cause| BundleError(format!("{SIGNATURES}: {cause}")))?;
                rules.compare(listed, files)
            }
        }
    }
}

impl VerifyingKey {
    fn parse(key: &ConfiguredKey) -> Option<Self> {
        let algorithm = Algorithm::named(key.algorithm)?;
        let text = key.verifying.as_ref()?.reveal().as_bytes();
        let material = if matches!(algorithm, Algorithm::Hmac(_)) {
            VerifyingMaterial::Set(KeySet::secret(text))
        } else {
            let text = decode_text(text).ok()?.as_bytes();
            let block = encoding::pem_blocks(text).into_iter().find(|block| block.label != "EC PARAMETERS")?;
            let public = |key| VerifyingMaterial::One(Material::Public(key));
            match (PrivateKey::from_block(&block), block.label) {
                (Some(private), _) => public(private.ok()?.public),
                (None, "RSA PUBLIC KEY") => {
                    let (_, key) = RSAPublicKey::from_der(&block.der).ok()?;
                    // DER puts a zero before a number whose top bit is set.
                    let [n, e] =
                        [key.modulus, key.exponent].map(|number| number.strip_prefix(&[0]).unwrap_or(number).to_vec());
                    public(PublicKey::Rsa { n, e })
                }
                (None, label) => VerifyingMaterial::Set(
                    KeySet::parse(pem::encode(&pem::Pem::new(label, block.der)).as_bytes()).ok()?,
                ),
            }
        };
        Some(Self { algorithm, material, scope: key.scope.clone() })
    }

    fn has_signed(&self, token: &Compact) -> anyhow::Result<bool> {
        let message = token.signed.as_bytes();
        let signature = token.signature()?;
        Ok(match &self.material {
            VerifyingMaterial::Set(keys) => keys.verify("", self.algorithm, message, &signature)?,
            VerifyingMaterial::One(key) => key.verify(self.algorithm, message, &signature)?,
        })
    }
}

impl SigningRules {
    fn signed_list(&self, file: &LoadedFile) -> anyhow::Result<Vec<Listed>> {
        use anyhow::{Context, bail, ensure};
        let Signatures { signatures, plugin } = read(file.text()?.as_bytes()).context("it is not in OPA's format")?;
        ensure!(matches!(plugin.as_str(), "" | "_default"), "the signing plugin {plugin:.100?} is not supported");
        let [token] = signatures.as_slice() else { bail!("it must hold exactly one JWT") };
        let token = Compact::split(token)?;
        let header: Header = read(&token.header()?).context("the JWT's header is not valid")?;
        let claims: Claims = read(&token.payload()?).context("the JWT's payload is not valid")?;

        let named = [&self.key_id, &header.kid, &claims.keyid].into_iter().flatten().find(|id| !id.is_empty());
        let id = named.context("it names no key, and no keyid is configured")?;
        let key = self.keys.get(id).with_context(|| format!("its key {id:.100?} is not configured"))?;
        ensure!(key.has_signed(&token)?, "the signature does not verify with the key {id:?}");
        let scope = self.scope.as_ref().unwrap_or(&key.scope);
        ensure!(claims.scope == *scope, "its scope is {:?}, not {scope:?}", claims.scope);
        Ok(claims.files.unwrap_or_default())
    }

    fn compare(&self, listed: Vec<Listed>, files: &[LoadedFile]) -> Result<(), BundleError> {
        let mut listed: BTreeMap<_, _> = listed.into_iter().map(|file| (clean(&file.name), file)).collect();
        for file in files {
            let name = file.path.display().to_string();
            let entry = listed.remove(&name);
            if self.excluded.is_match(&name) {
                continue;
            }
            let entry = entry.ok_or_else(|| BundleError(format!("{name:.200?} is not covered by the signature")))?;
            if !entry.matches(file)? {
                return Err(BundleError(format!("{name:?} has changed since it was signed: digest mismatch")));
            }
        }
        listed.keys().next().map_or(Ok(()), |name| Err(BundleError(format!("{name:?} was signed, but is missing"))))
    }
}

impl Listed {
    fn matches(&self, file: &LoadedFile) -> Result<bool, BundleError> {
        let algorithm = match self.algorithm.as_str() {
            "SHA-224" => &digest::SHA224,
            "SHA-256" => &digest::SHA256,
            "SHA-384" => &digest::SHA384,
            "SHA-512" => &digest::SHA512,
            "SHA-512-256" => &digest::SHA512_256,
            other => return Err(BundleError(format!("the hash algorithm {other:?} is not supported"))),
        };
        let is_signed =
            |digest: digest::Digest| data_encoding::HEXLOWER.encode(digest.as_ref()).eq_ignore_ascii_case(&self.hash);
        if is_signed(digest::digest(algorithm, &file.bytes)) {
            return Ok(true);
        }
        let is_structured = DATA_FILES.contains(&base_name(file)) || base_name(file) == MANIFEST;
        let Some(text) = file.text().ok().filter(|_| is_structured) else { return Ok(false) };
        match digest_of_meaning(algorithm, text) {
            Ok(digest) => Ok(is_signed(digest)),
            Err(StreamError::NotJson) => Ok(false),
            Err(StreamError::DoesNotFit(cause)) => Err(BundleError::in_file(&file.path, cause)),
        }
    }
}

/// A data file is signed for what it means, however it is laid out.
fn digest_of_meaning(algorithm: &'static digest::Algorithm, text: &str) -> Result<digest::Digest, StreamError> {
    let size = text.len();
    let mut allowance = Allowance::default();
    if text.contains("\\ud") || text.contains("\\uD") {
        // Mending half a surrogate pair takes a copy.
        allowance.take(size, size).map_err(StreamError::DoesNotFit)?;
    }
    let mended = json::without_lone_surrogates(text.as_bytes());
    let mut hasher = digest::Context::new(algorithm);
    let mut stream = Stream { write: &mut |piece| hasher.update(piece), allowance: &mut allowance, size };
    match stream.json(mended.as_deref().unwrap_or(text.as_bytes())) {
        Err(StreamError::NotJson) => match Data::pack_yaml(text, &mut *stream.allowance) {
            Ok(data) => stream.data(&data)?,
            Err(PackError::Invalid(_)) => return Err(StreamError::NotJson),
            Err(PackError::TooLarge) => return Err(StreamError::DoesNotFit(stream.allowance.refusal(size))),
        },
        streamed => streamed?,
    }
    Ok(hasher.finish())
}

/// serde's own messages quote the text, which is not yet trusted.
fn read<T: serde::de::DeserializeOwned>(text: &[u8]) -> Option<T> {
    serde_json::from_slice(text).ok()
}
