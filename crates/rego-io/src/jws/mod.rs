//! JSON Web Signatures and the keys behind them, read as OPA reads them. Nothing here knows of Rego.

pub mod encoding;
mod error;
mod key_set;
mod private_key;
mod pss;
mod public_key;

use aws_lc_rs::hmac;
pub use error::Error;
pub use key_set::{KeySet, Material};
pub use private_key::PrivateKey;
pub(crate) use private_key::sign;
pub use public_key::{Curve, PublicKey};

/// A digest of the SHA-2 family.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sha {
    /// SHA-256.
    S256,
    /// SHA-384.
    S384,
    /// SHA-512.
    S512,
}

impl Sha {
    /// HMAC with this digest.
    pub fn hmac(self) -> hmac::Algorithm {
        match self {
            Self::S256 => hmac::HMAC_SHA256,
            Self::S384 => hmac::HMAC_SHA384,
            Self::S512 => hmac::HMAC_SHA512,
        }
    }
}

/// A signature algorithm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// `HS256` and the like.
    Hmac(Sha),
    /// `RS256` and the like.
    Rsa(Sha),
    /// `PS256` and the like.
    RsaPss(Sha),
    /// `ES256` and the like.
    Ecdsa(Sha),
    /// `EdDSA`, on Ed25519.
    EdDsa,
}

impl Algorithm {
    /// From a header's `alg`. `none` is not an algorithm.
    pub fn named(name: &str) -> Option<Self> {
        let sha = match name.split_at_checked(2)?.1 {
            "256" => Sha::S256,
            "384" => Sha::S384,
            "512" => Sha::S512,
            _ => return (name == "EdDSA").then_some(Self::EdDsa),
        };
        match name.get(..2)? {
            "HS" => Some(Self::Hmac(sha)),
            "RS" => Some(Self::Rsa(sha)),
            "PS" => Some(Self::RsaPss(sha)),
            "ES" => Some(Self::Ecdsa(sha)),
            _ => None,
        }
    }
}

/// The three sections of a token, each decoded on demand.
pub struct Compact<'a> {
    /// The header and payload as they were signed.
    pub signed: &'a str,
    header: &'a str,
    payload: &'a str,
    signature: &'a str,
}

impl<'a> Compact<'a> {
    /// Fails unless the token has exactly two dots.
    pub fn split(token: &'a str) -> Result<Self, Error> {
        let sections = token.rsplit_once('.').and_then(|(signed, signature)| {
            let (header, payload) = signed.split_once('.')?;
            (!payload.contains('.')).then_some(Self { signed, header, payload, signature })
        });
        sections.ok_or(Error::Invalid("a token must have three sections"))
    }

    /// The header's JSON.
    pub fn header(&self) -> Result<Vec<u8>, Error> {
        encoding::base64url(self.header)
    }

    /// The payload's bytes.
    pub fn payload(&self) -> Result<Vec<u8>, Error> {
        encoding::base64url(self.payload)
    }

    /// The signature's bytes.
    pub fn signature(&self) -> Result<Vec<u8>, Error> {
        encoding::base64url(self.signature)
    }
}
