//! Reading private keys.

use data_encoding::BASE64URL_NOPAD;
use regogate_rego::builtins::{Args, BuiltinResult, Context, undefined};
use regogate_rego::value::{Value, object};

use super::certificate::Certificate;
use super::shape::{self, bytes, integer, list};
use crate::jws::{Error, PrivateKey, PublicKey, encoding};

pub fn parse_private_keys(_: &Context, args: &[Value]) -> BuiltinResult {
    match args.string(0)? {
        "" => Ok(Value::Null),
        text => Ok(read_all(text)?.iter().map(as_go).collect::<Result<Vec<_>, _>>()?.into()),
    }
}

/// `crypto.x509.parse_rsa_private_key`, which takes any kind of key.
pub fn parse_as_jwk(_: &Context, args: &[Value]) -> BuiltinResult {
    let keys = match args.string(0)? {
        "" => return Err(undefined("input PEM data was empty")),
        text if text.starts_with("-----BEGIN") => read_all(text)?,
        text => read_all(&String::from_utf8_lossy(&encoding::base64(text)?))?,
    };
    let Some(key) = keys.first() else { return Ok(Value::Null) };
    let binary = |bytes: &[u8]| Value::from(BASE64URL_NOPAD.encode(bytes));
    let mut members = match &key.public {
        PublicKey::Rsa { n, e } => vec![("kty", "RSA".into()), ("n", binary(n)), ("e", binary(e))],
        PublicKey::Ec { curve, x, y } => {
            vec![("kty", "EC".into()), ("crv", curve.name().into()), ("x", binary(x)), ("y", binary(y))]
        }
        PublicKey::Ed25519(x) => vec![("kty", "OKP".into()), ("crv", "Ed25519".into()), ("x", binary(x))],
        PublicKey::X25519(x) => vec![("kty", "OKP".into()), ("crv", "X25519".into()), ("x", binary(x))],
    };
    members.push(("d", binary(&key.d)));
    members.extend(
        ["p", "q", "dp", "dq", "qi"].into_iter().zip(key.factors.iter().flatten().map(|factor| binary(factor))),
    );
    Ok(object(members))
}

pub fn parse_keypair(_: &Context, args: &[Value]) -> BuiltinResult {
    let chain = ders(args.string(0)?, |label| label == "CERTIFICATE")?;
    let keys = ders(args.string(1)?, |label| label == "PRIVATE KEY" || label.ends_with(" PRIVATE KEY"))?;
    let leaf = chain.first().ok_or_else(|| undefined("a certificate is needed"))?;
    let key = keys.first().ok_or_else(|| undefined("a private key is needed"))?;
    let key = PrivateKey::from_der(key)?;
    match Certificate::read_all(leaf)?.as_slice() {
        [leaf] if leaf.key.as_ref() == Some(&key.public) => Ok(object([
            ("Certificate", list(chain.iter().map(|der| bytes(der)))),
            ("PrivateKey", as_go(&key)?),
            ("Leaf", leaf.value()),
            ("OCSPStaple", Value::Null),
            ("SignedCertificateTimestamps", Value::Null),
            ("SupportedSignatureAlgorithms", Value::Null),
        ])),
        _ => Err(undefined("private key does not match public key")),
    }
}

/// The wanted blocks of PEM or of PEM in base64, or else DER in base64.
fn ders(text: &str, is_wanted: fn(&str) -> bool) -> Result<Vec<Vec<u8>>, Error> {
    let given = if text.starts_with("-----BEGIN ") { text.into() } else { encoding::base64(text)? };
    if !given.starts_with(b"-----BEGIN ") {
        return Ok(vec![given]);
    }
    Ok(encoding::pem_blocks(&given).into_iter().filter(|block| is_wanted(block.label)).map(|block| block.der).collect())
}

fn read_all(text: &str) -> Result<Vec<PrivateKey>, Error> {
    let pem = encoding::base64(text).unwrap_or_else(|_| text.into());
    encoding::pem_blocks(&pem).iter().filter_map(PrivateKey::from_block).collect()
}

fn as_go(key: &PrivateKey) -> Result<Value, Error> {
    let mut fields = match &key.public {
        PublicKey::Ed25519(x) => return Ok(bytes(&[key.d.as_slice(), x].concat())),
        PublicKey::X25519(_) => return Ok(Value::new_object()),
        public => shape::key_fields(public)?,
    };
    fields.push(("D", integer(&key.d)?));
    if let Some([p, q, dp, dq, qi]) = &key.factors {
        let precomputed =
            [("Dp", integer(dp)?), ("Dq", integer(dq)?), ("Qinv", integer(qi)?), ("CRTValues", Value::new_array())];
        fields.extend([("Primes", list([integer(p)?, integer(q)?])), ("Precomputed", object(precomputed))]);
    }
    Ok(object(fields))
}
