//! The `keys` section: keys that check bundles' signatures or sign OAuth2 assertions.

use std::collections::BTreeMap;
use std::fmt;

use super::section::Section;

pub const ALGORITHMS: [&str; 13] = [
    "ES256", "ES384", "ES512", "EdDSA", "HS256", "HS384", "HS512", "PS256", "PS384", "PS512", "RS256", "RS384", "RS512",
];
/// The algorithm of a key that names none.
pub const DEFAULT_ALGORITHM: &str = "RS256";

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

/// One entry of `keys`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfiguredKey {
    /// A JWS algorithm, such as `RS256`.
    pub algorithm: &'static str,
    /// PEM, or for HMAC the secret itself.
    pub verifying: Option<Secret>,
    /// The private key, for OAuth2 assertions.
    pub signing: Option<Secret>,
    /// The scope that a signature by this key must have.
    pub scope: String,
}

pub type ConfiguredKeys = BTreeMap<String, ConfiguredKey>;

/// The usual spelling of a JWS algorithm's name. The error lists those that are known.
pub fn parse_algorithm(name: &str) -> Result<&'static str, String> {
    let known = ALGORITHMS.into_iter().find(|known| known.eq_ignore_ascii_case(name));
    known.ok_or_else(|| format!("must be one of {}", ALGORITHMS.join(", ")))
}

pub fn read(root: &mut Section) -> ConfiguredKeys {
    root.named("keys").into_iter().map(|(id, section)| (id.to_owned(), key(section))).collect()
}

fn key(mut section: Section) -> ConfiguredKey {
    let named = parse_algorithm(section.text("algorithm").unwrap_or(DEFAULT_ALGORITHM));
    let key = ConfiguredKey {
        algorithm: named.inspect_err(|problem| section.error("algorithm", problem)).unwrap_or(DEFAULT_ALGORITHM),
        verifying: section.word("key").map(Secret),
        signing: section.word("private_key").map(Secret),
        scope: section.word("scope").unwrap_or_default(),
    };
    if key.verifying.is_none() && key.signing.is_none() {
        section.error("key", "or private_key must be given");
    }
    section.finish();
    key
}
