//! The keys that a token is checked against: a secret, a PEM key or certificate, a JWK, or a set of JWKs.

use aws_lc_rs::hmac;
use serde_json::Value as Json;
use x509_parser::parse_x509_certificate;

use super::encoding::{self, BAD_DER, unpadded};
use super::{Algorithm, Curve, Error, PublicKey};

/// A public key is never a secret, so it can never check an HMAC.
pub enum Material {
    /// For HMAC.
    Secret(Vec<u8>),
    /// For every other algorithm.
    Public(PublicKey),
    /// The public half of a private JWK.
    Pair(PublicKey),
}

impl Material {
    /// Whether `signature` is this key's for `message`. A key of another kind than the algorithm's gives false.
    pub fn verify(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Result<bool, Error> {
        match (self, algorithm) {
            (Self::Secret(secret), Algorithm::Hmac(sha)) => {
                Ok(hmac::verify(&hmac::Key::new(sha.hmac(), secret), message, signature).is_ok())
            }
            (Self::Secret(_), _) => Ok(false),
            (Self::Public(key) | Self::Pair(key), _) => key.verify(algorithm, message, signature),
        }
    }

    pub(super) fn from_jwk(jwk: &Json) -> Result<Self, Error> {
        let key = match (text(jwk, "kty")?, text(jwk, "crv")?) {
            ("oct", _) => return member(jwk, "k").map(Self::Secret),
            ("RSA", _) => {
                PublicKey::Rsa { n: unpadded(&member(jwk, "n")?).to_vec(), e: unpadded(&member(jwk, "e")?).to_vec() }
            }
            ("EC", name) => {
                let curve = Curve::named(name).ok_or(BAD_JWK)?;
                let coordinate = |name| encoding::padded(&member(jwk, name)?, curve.width()).ok_or(BAD_JWK);
                PublicKey::from_point(curve, &[vec![4], coordinate("x")?, coordinate("y")?].concat())?
            }
            ("OKP", name) => match (name, member(jwk, "x")?) {
                ("Ed25519", x) if x.len() == 32 => PublicKey::Ed25519(x),
                ("X25519", x) if x.len() == 32 => PublicKey::X25519(x),
                _ => return Err(BAD_JWK),
            },
            _ => return Err(BAD_JWK),
        };
        Ok(if jwk.get("d").is_some() { Self::Pair(key) } else { Self::Public(key) })
    }
}

struct Key {
    id: String,
    algorithm: Option<Algorithm>,
    material: Material,
}

/// The keys that a token may be signed with.
pub struct KeySet(Vec<Key>);

pub(super) const BAD_JWK: Error = Error::Invalid("failed to parse a JWK key (set)");

impl KeySet {
    /// A set of one HMAC secret.
    pub fn secret(secret: &[u8]) -> Self {
        Self(vec![Key { id: String::new(), algorithm: None, material: Material::Secret(secret.to_vec()) }])
    }

    /// Keys that cannot check signatures are left out. Malformed ones are an error only if none is left.
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        if let Some(block) = encoding::pem_blocks(text).first() {
            let key = match block.label {
                _ if !block.is_last => return Err(Error::Invalid("extra data after a PEM block")),
                "CERTIFICATE" => match parse_x509_certificate(&block.der) {
                    Ok(([], certificate)) => PublicKey::from_der(certificate.public_key().raw)?,
                    _ => return Err(BAD_DER),
                },
                "PUBLIC KEY" => Some(PublicKey::from_der(&block.der)?.ok_or(BAD_DER)?),
                _ => return Err(Error::Invalid("a PEM key must be a CERTIFICATE or a PUBLIC KEY")),
            };
            let key = key.map(|key| Key { id: String::new(), algorithm: None, material: Material::Public(key) });
            return Ok(Self(key.into_iter().collect()));
        }
        let mut keys = Vec::new();
        let mut last_error = None;
        for jwk in jwks(text)? {
            match signing_key(&jwk) {
                Ok(key) => keys.extend(key),
                Err(error) => last_error = Some(error),
            }
        }
        last_error.filter(|_| keys.is_empty()).map_or(Ok(Self(keys)), Err)
    }

    /// Whether `check` accepts the key that a header's `kid` names or, if it names none, any key that is not
    /// meant for another algorithm than the header's.
    pub fn any(
        &self,
        kid: &str,
        algorithm: Option<Algorithm>,
        check: impl Fn(&Material) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        if let Some(key) = self.0.iter().find(|key| !kid.is_empty() && key.id == kid) {
            return check(&key.material);
        }
        let mut verdict = Ok(false);
        for key in self.0.iter().filter(|key| key.algorithm.is_none() || key.algorithm == algorithm) {
            match check(&key.material) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => verdict = Err(error),
            }
        }
        verdict
    }

    /// Whether the set is empty, or names its keys and has none of this name.
    pub fn lacks(&self, kid: &str) -> bool {
        self.0.iter().all(|key| !kid.is_empty() && !key.id.is_empty() && key.id != kid)
    }

    /// `kid` is empty if the header has none.
    pub fn verify(&self, kid: &str, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Result<bool, Error> {
        self.any(kid, Some(algorithm), |key| key.verify(algorithm, message, signature))
    }
}

/// The keys of a set, or the one key.
pub(super) fn jwks(text: &[u8]) -> Result<Vec<Json>, Error> {
    let mut document: Json = serde_json::from_slice(text).map_err(|_| BAD_JWK)?;
    match document.get_mut("keys").map(Json::take) {
        Some(Json::Array(keys)) => Ok(keys),
        Some(Json::Null) => Ok(Vec::new()),
        Some(_) => Err(BAD_JWK),
        None => Ok(vec![document]),
    }
}

fn signing_key(jwk: &Json) -> Result<Option<Key>, Error> {
    let material = Material::from_jwk(jwk)?;
    let name = text(jwk, "alg")?;
    let algorithm = Algorithm::named(name);
    // As in OPA, `alg` decides this and `use` does not.
    let signs = name.is_empty() || algorithm.is_some();
    Ok(signs.then_some(Key { id: text(jwk, "kid")?.into(), algorithm, material }))
}

fn text<'a>(jwk: &'a Json, name: &str) -> Result<&'a str, Error> {
    jwk.get(name).filter(|value| !value.is_null()).map_or(Some(""), Json::as_str).ok_or(BAD_JWK)
}

/// A binary member. Issuers write these in either base64 alphabet.
pub(super) fn member(jwk: &Json, name: &str) -> Result<Vec<u8>, Error> {
    match text(jwk, name)? {
        "" => Err(BAD_JWK),
        text => encoding::base64url(&text.replace('+', "-").replace('/', "_")),
    }
}
