//! Public keys, and checking a signature with one.

use aws_lc_rs::signature::{self as aws, ParsedPublicKey, RsaPublicKeyComponents, UnparsedPublicKey};
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::encoding::{self, BAD_DER, bits, padded, positive, tagged, unpadded};
use super::{Algorithm, Error, Sha, pss};

pub(super) const RSA: &str = "1.2.840.113549.1.1.1";
pub(super) const EC: &str = "1.2.840.10045.2.1";
pub(super) const X25519: &str = "1.3.101.110";
pub(super) const ED25519: &str = "1.3.101.112";
const DSA: &str = "1.2.840.10040.4.1";

/// A NIST curve.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Curve {
    /// For `ES256`.
    P256,
    /// For `ES384`.
    P384,
    /// For `ES512`.
    P521,
}

impl Curve {
    /// As a JWK's `crv` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::P256 => "P-256",
            Self::P384 => "P-384",
            Self::P521 => "P-521",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::P256, Self::P384, Self::P521].into_iter().find(|curve| curve.name() == name)
    }

    pub(super) fn from_oid(oid: &str) -> Result<Self, Error> {
        match oid {
            "1.2.840.10045.3.1.7" => Ok(Self::P256),
            "1.3.132.0.34" => Ok(Self::P384),
            "1.3.132.0.35" => Ok(Self::P521),
            "1.3.132.0.33" => Err(Error::Unsupported("the curve P-224")),
            _ => Err(Error::Invalid("unknown elliptic curve")),
        }
    }

    /// Bytes in a coordinate.
    pub(super) fn width(self) -> usize {
        match self {
            Self::P256 => 32,
            Self::P384 => 48,
            Self::P521 => 66,
        }
    }

    fn verifier(self, sha: Sha) -> &'static aws::EcdsaVerificationAlgorithm {
        match (self, sha) {
            (Self::P256, Sha::S256) => &aws::ECDSA_P256_SHA256_ASN1,
            (Self::P256, Sha::S384) => &aws::ECDSA_P256_SHA384_ASN1,
            (Self::P256, Sha::S512) => &aws::ECDSA_P256_SHA512_ASN1,
            (Self::P384, Sha::S256) => &aws::ECDSA_P384_SHA256_ASN1,
            (Self::P384, Sha::S384) => &aws::ECDSA_P384_SHA384_ASN1,
            (Self::P384, Sha::S512) => &aws::ECDSA_P384_SHA512_ASN1,
            (Self::P521, Sha::S256) => &aws::ECDSA_P521_SHA256_ASN1,
            (Self::P521, Sha::S384) => &aws::ECDSA_P521_SHA384_ASN1,
            (Self::P521, Sha::S512) => &aws::ECDSA_P521_SHA512_ASN1,
        }
    }
}

/// Numbers are big-endian: RSA's without leading zeros, coordinates at the curve's width.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PublicKey {
    /// An RSA key.
    Rsa {
        /// The modulus.
        n: Vec<u8>,
        /// The exponent.
        e: Vec<u8>,
    },
    /// An ECDSA key.
    Ec {
        /// The curve that the point is on.
        curve: Curve,
        /// The point's first coordinate.
        x: Vec<u8>,
        /// Its second.
        y: Vec<u8>,
    },
    /// An EdDSA key.
    Ed25519(Vec<u8>),
    /// A key for key agreement, which checks no signature.
    X25519(Vec<u8>),
}

impl PublicKey {
    /// From a DER SubjectPublicKeyInfo. `None` for an algorithm that OPA does not know either.
    pub fn from_der(der: &[u8]) -> Result<Option<Self>, Error> {
        let Ok(([], info)) = SubjectPublicKeyInfo::from_der(der) else { return Err(BAD_DER) };
        let key = &*info.subject_public_key.data;
        Ok(Some(match info.algorithm.algorithm.to_id_string().as_str() {
            RSA => match encoding::sequence(key)?.as_slice() {
                [n, e] => Self::Rsa { n: positive(n)?, e: positive(e)? },
                _ => return Err(BAD_DER),
            },
            EC => {
                let curve = encoding::oid(info.algorithm.parameters.as_ref().ok_or(BAD_DER)?)?;
                Self::from_point(Curve::from_oid(&curve)?, key)?
            }
            ED25519 if key.len() == 32 => Self::Ed25519(key.to_vec()),
            X25519 if key.len() == 32 => Self::X25519(key.to_vec()),
            ED25519 | X25519 => return Err(BAD_DER),
            DSA => return Err(Error::Unsupported("a DSA key")),
            _ => return Ok(None),
        }))
    }

    pub(super) fn from_point(curve: Curve, point: &[u8]) -> Result<Self, Error> {
        match point.strip_prefix(&[4]).and_then(|pair| pair.split_at_checked(curve.width())) {
            Some((x, y)) if ParsedPublicKey::new(curve.verifier(Sha::S256), point).is_ok() => {
                Ok(Self::Ec { curve, x: x.to_vec(), y: y.to_vec() })
            }
            _ => Err(Error::Invalid("the key is not a point of its curve")),
        }
    }

    /// Checks a signature in JWS's form, where ECDSA's two numbers stand side by side.
    pub fn verify(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Result<bool, Error> {
        match self {
            Self::Ec { curve, .. } if signature.len() != 2 * curve.width() => Ok(false),
            Self::Ec { .. } => self.verify_der(algorithm, message, &ecdsa_der(signature)),
            _ => self.verify_der(algorithm, message, signature),
        }
    }

    /// As `io.jwt.verify_*` checks it: ECDSA's numbers may have any width, and PSS's salt any length.
    pub fn verify_loosely(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Result<bool, Error> {
        match (self, algorithm) {
            (Self::Ec { curve, .. }, _) => {
                let (r, s) = signature.split_at(signature.len() / 2);
                let pair = padded(r, curve.width()).zip(padded(s, curve.width()));
                pair.map_or(Ok(false), |(r, s)| self.verify(algorithm, message, &[r, s].concat()))
            }
            (Self::Rsa { n, e }, Algorithm::RsaPss(sha)) => Ok(self.verify(algorithm, message, signature)?
                || (rsa_is_usable(n, e) && pss::verify_any_salt(n, e, sha, message, signature))),
            _ => self.verify(algorithm, message, signature),
        }
    }

    /// Checks a signature in X.509's form.
    pub fn verify_der(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Result<bool, Error> {
        Ok(match (self, algorithm) {
            (Self::Rsa { n, e }, Algorithm::Rsa(_) | Algorithm::RsaPss(_)) if rsa_is_usable(n, e) => {
                RsaPublicKeyComponents { n, e }.verify(rsa_verifier(algorithm, bits(n))?, message, signature).is_ok()
            }
            (Self::Ec { curve, x, y }, Algorithm::Ecdsa(sha)) => {
                let point = [&[4], x.as_slice(), y].concat();
                UnparsedPublicKey::new(curve.verifier(sha), point).verify(message, signature).is_ok()
            }
            (Self::Ed25519(key), Algorithm::EdDsa) => {
                UnparsedPublicKey::new(&aws::ED25519, key).verify(message, signature).is_ok()
            }
            _ => false,
        })
    }
}

/// With any other RSA key, no signature is good in OPA.
fn rsa_is_usable(n: &[u8], e: &[u8]) -> bool {
    let is_odd = |number: &[u8]| number.last().is_some_and(|last| last % 2 == 1);
    bits(n) >= 1024 && (2..32).contains(&bits(e)) && is_odd(n) && is_odd(e)
}

fn rsa_verifier(algorithm: Algorithm, bits: usize) -> Result<&'static aws::RsaParameters, Error> {
    Ok(match (algorithm, bits) {
        (Algorithm::Rsa(Sha::S256), ..=8192) => &aws::RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY,
        (Algorithm::Rsa(Sha::S384), 2041..=8192) => &aws::RSA_PKCS1_2048_8192_SHA384,
        (Algorithm::Rsa(Sha::S512), ..=8192) => &aws::RSA_PKCS1_1024_8192_SHA512_FOR_LEGACY_USE_ONLY,
        (Algorithm::RsaPss(Sha::S256), 2041..=8192) => &aws::RSA_PSS_2048_8192_SHA256,
        (Algorithm::RsaPss(Sha::S384), 2041..=8192) => &aws::RSA_PSS_2048_8192_SHA384,
        (Algorithm::RsaPss(Sha::S512), 2041..=8192) => &aws::RSA_PSS_2048_8192_SHA512,
        _ => return Err(Error::Unsupported("this algorithm with an RSA key outside 2048 to 8192 bits")),
    })
}

fn ecdsa_der(pair: &[u8]) -> Vec<u8> {
    let (r, s) = pair.split_at(pair.len() / 2);
    let integers = [unpadded(r), unpadded(s)].map(|digits| {
        let sign: &[u8] = if digits.first().is_none_or(|first| *first >= 0x80) { &[0] } else { &[] };
        tagged(2, &[sign, digits].concat())
    });
    tagged(0x30, &integers.concat())
}
