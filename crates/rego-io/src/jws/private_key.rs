//! Private keys, and signing with one.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::{KeyPairComponents, PublicKeyComponents};
use aws_lc_rs::signature::{self as aws, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use aws_lc_rs::{agreement, hmac};
use num_bigint::BigUint;
use x509_parser::asn1_rs::{Class, FromDer, OctetString, Tag};

use super::encoding::{self, BAD_DER, Block, bits, padded, positive, unpadded};
use super::key_set::{BAD_JWK, jwks, member};
use super::public_key::{EC, ED25519, RSA, X25519};
use super::{Algorithm, Curve, Error, Material, PublicKey, Sha};

const BAD_KEY: Error = Error::Invalid("invalid private key");

/// A key that can sign.
pub struct PrivateKey {
    /// Its public half.
    pub public: PublicKey,
    /// The private exponent, scalar or seed.
    pub d: Vec<u8>,
    /// For RSA: p, q, dp, dq and qi.
    pub factors: Option<[Vec<u8>; 5]>,
}

impl PrivateKey {
    /// `None` if the block's label is not that of a private key.
    pub fn from_block(block: &Block) -> Option<Result<Self, Error>> {
        match block.label {
            "RSA PRIVATE KEY" => Some(Self::from_pkcs1(&block.der)),
            "PRIVATE KEY" => Some(Self::from_pkcs8(&block.der)),
            "EC PRIVATE KEY" => Some(Self::from_sec1(&block.der, None)),
            _ => None,
        }
    }

    /// From PKCS #1, PKCS #8 or SEC 1.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        match encoding::sequence(der)?.get(1).map(|second| second.tag()) {
            Some(Tag::Integer) => Self::from_pkcs1(der),
            Some(Tag::Sequence) => Self::from_pkcs8(der),
            _ => Self::from_sec1(der, None),
        }
    }

    fn from_pkcs1(der: &[u8]) -> Result<Self, Error> {
        match encoding::sequence(der)?.as_slice() {
            [_, n, e, d, p, q, _, _, _] => {
                Self::rsa(PublicKey::Rsa { n: positive(n)?, e: positive(e)? }, positive(d)?, positive(p)?, positive(q)?)
            }
            members if members.len() == 10 => Err(Error::Unsupported("an RSA key of more than two primes")),
            _ => Err(BAD_DER),
        }
    }

    fn from_pkcs8(der: &[u8]) -> Result<Self, Error> {
        let members = encoding::sequence(der)?;
        let [_, algorithm, key, ..] = members.as_slice() else { return Err(BAD_DER) };
        let algorithm = encoding::elements(algorithm.data)?;
        let seed = || OctetString::from_der(key.data).map(|(_, seed)| seed.as_ref().to_vec()).map_err(|_| BAD_DER);
        match encoding::oid(algorithm.first().ok_or(BAD_DER)?)?.as_str() {
            RSA => Self::from_pkcs1(key.data),
            EC => Self::from_sec1(key.data, algorithm.get(1).and_then(|curve| encoding::oid(curve).ok())),
            ED25519 => {
                let d = seed()?;
                let pair = Ed25519KeyPair::from_seed_unchecked(&d).map_err(|_| BAD_KEY)?;
                Ok(Self { public: PublicKey::Ed25519(pair.public_key().as_ref().to_vec()), d, factors: None })
            }
            X25519 => {
                let d = seed()?;
                Ok(Self { public: PublicKey::X25519(public_point(&agreement::X25519, &d)?), d, factors: None })
            }
            _ => Err(BAD_KEY),
        }
    }

    fn from_sec1(der: &[u8], curve: Option<String>) -> Result<Self, Error> {
        let members = encoding::sequence(der)?;
        let [version, scalar, rest @ ..] = members.as_slice() else { return Err(BAD_DER) };
        if version.data != [1] || scalar.tag() != Tag::OctetString {
            return Err(BAD_DER);
        }
        let own = rest.iter().find(|member| member.class() == Class::ContextSpecific && member.tag() == Tag(0));
        let curve = curve.or_else(|| encoding::oid(encoding::elements(own?.data).ok()?.first()?).ok());
        let curve = Curve::from_oid(&curve.ok_or(BAD_DER)?)?;
        let d = padded(scalar.data, curve.width()).ok_or(BAD_KEY)?;
        let group = match curve {
            Curve::P256 => &agreement::ECDH_P256,
            Curve::P384 => &agreement::ECDH_P384,
            Curve::P521 => &agreement::ECDH_P521,
        };
        Ok(Self { public: PublicKey::from_point(curve, &public_point(group, &d)?)?, d, factors: None })
    }

    /// Works out the CRT values, which a JWK may leave out.
    fn rsa(public: PublicKey, d: Vec<u8>, p: Vec<u8>, q: Vec<u8>) -> Result<Self, Error> {
        let PublicKey::Rsa { n, e } = &public else { return Err(BAD_KEY) };
        if [n, e, &d, &p, &q].iter().any(|number| number.len() > 2048) {
            return Err(Error::Unsupported("an RSA key of more than 16384 bits"));
        }
        let [n, e, exponent, p, q] = [n, e, &d, &p, &q].map(|number| BigUint::from_bytes_be(number));
        let one = BigUint::from(1_u8);
        let are_factors = p > one && q > one && &p * &q == n;
        let inverts_e = |prime: &BigUint| &exponent * &e % (prime - &one) == one;
        if !(are_factors && inverts_e(&p) && inverts_e(&q)) {
            return Err(BAD_KEY);
        }
        let dp = &exponent % (&p - &one);
        let dq = &exponent % (&q - &one);
        let qi = q.modinv(&p).ok_or(BAD_KEY)?;
        Ok(Self { public, d, factors: Some([p, q, dp, dq, qi].map(|number| number.to_bytes_be())) })
    }

    /// The signature in JWS's form.
    pub fn sign(&self, algorithm: Algorithm, message: &[u8]) -> Result<Vec<u8>, Error> {
        let random = SystemRandom::new();
        match (&self.public, &self.factors, algorithm) {
            (PublicKey::Rsa { n, e }, Some([p, q, dp, dq, qi]), _) => {
                let padding: &'static dyn aws::RsaEncoding = match algorithm {
                    Algorithm::Rsa(Sha::S256) => &aws::RSA_PKCS1_SHA256,
                    Algorithm::Rsa(Sha::S384) => &aws::RSA_PKCS1_SHA384,
                    Algorithm::Rsa(Sha::S512) => &aws::RSA_PKCS1_SHA512,
                    Algorithm::RsaPss(Sha::S256) => &aws::RSA_PSS_SHA256,
                    Algorithm::RsaPss(Sha::S384) => &aws::RSA_PSS_SHA384,
                    Algorithm::RsaPss(Sha::S512) => &aws::RSA_PSS_SHA512,
                    _ => return Err(BAD_KEY),
                };
                if bits(n) < 1024 {
                    return Err(BAD_KEY);
                }
                let public_key = PublicKeyComponents { n, e };
                let components = KeyPairComponents { public_key, d: &self.d, p, q, dP: dp, dQ: dq, qInv: qi };
                let pair = RsaKeyPair::from_components(&components)
                    .map_err(|_| Error::Unsupported("signing with an RSA key outside 2048 to 8192 bits"))?;
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(padding, &random, message, &mut signature).map(|()| signature).map_err(|_| BAD_KEY)
            }
            (PublicKey::Ec { curve, x, y }, _, Algorithm::Ecdsa(sha)) => {
                let signer = match (curve, sha) {
                    (Curve::P256, Sha::S256) => &aws::ECDSA_P256_SHA256_FIXED_SIGNING,
                    (Curve::P384, Sha::S384) => &aws::ECDSA_P384_SHA384_FIXED_SIGNING,
                    (Curve::P521, Sha::S512) => &aws::ECDSA_P521_SHA512_FIXED_SIGNING,
                    _ => return Err(Error::Unsupported("signing on another curve than the algorithm's")),
                };
                let d = padded(&self.d, curve.width()).ok_or(BAD_KEY)?;
                let point = [&[4], x.as_slice(), y].concat();
                let pair = EcdsaKeyPair::from_private_key_and_public_key(signer, &d, &point).map_err(|_| BAD_KEY)?;
                pair.sign(&random, message).map(|signature| signature.as_ref().to_vec()).map_err(|_| BAD_KEY)
            }
            (PublicKey::Ed25519(x), _, Algorithm::EdDsa) => {
                let pair = Ed25519KeyPair::from_seed_and_public_key(&self.d, x).map_err(|_| BAD_KEY)?;
                pair.try_sign(message).map(|signature| signature.as_ref().to_vec()).map_err(|_| BAD_KEY)
            }
            (PublicKey::Ed25519(_), _, Algorithm::Hmac(_)) => Err(Error::Unsupported("an Ed25519 key as a secret")),
            _ => Err(BAD_KEY),
        }
    }
}

fn public_point(group: &'static agreement::Algorithm, scalar: &[u8]) -> Result<Vec<u8>, Error> {
    let key = agreement::PrivateKey::from_private_key(group, scalar).map_err(|_| BAD_KEY)?;
    key.compute_public_key().map(|point| point.as_ref().to_vec()).map_err(|_| BAD_KEY)
}

/// Signs with a JWK, or with the first key of a set.
pub fn sign(algorithm: Algorithm, jwk: &[u8], message: &[u8]) -> Result<Vec<u8>, Error> {
    let jwk = jwks(jwk)?.into_iter().next().ok_or(BAD_JWK)?;
    let key = match (Material::from_jwk(&jwk)?, algorithm) {
        (Material::Secret(secret), Algorithm::Hmac(sha)) => {
            return Ok(hmac::sign(&hmac::Key::new(sha.hmac(), &secret), message).as_ref().to_vec());
        }
        (Material::Pair(public @ PublicKey::Rsa { .. }), _) => {
            PrivateKey::rsa(public, unpadded(&member(&jwk, "d")?).to_vec(), member(&jwk, "p")?, member(&jwk, "q")?)?
        }
        (Material::Pair(public), _) => PrivateKey { public, d: member(&jwk, "d")?, factors: None },
        _ => return Err(BAD_KEY),
    };
    key.sign(algorithm, message)
}
