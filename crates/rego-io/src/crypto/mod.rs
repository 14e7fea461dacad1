//! `crypto.*`. Certificates and keys have the shape that Go's structures take in JSON.

mod certificate;
mod chain;
mod extensions;
mod keys;
mod name_constraints;
mod request;
mod shape;
#[cfg(test)]
mod tests;
mod uri;

use aws_lc_rs::{constant_time, digest, hmac as aws_hmac};
use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use regogate_rego::builtins::{Args, BuiltinResult, BuiltinTable, Context, undefined};
use regogate_rego::value::Value;
use regogate_rego::value::bytes::to_bytes;

pub(super) const TABLE: BuiltinTable = &[
    ("crypto.hmac.equal", equal),
    ("crypto.hmac.md5", hmac_md5),
    ("crypto.hmac.sha1", |_, args| mac(args, aws_hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY)),
    ("crypto.hmac.sha256", |_, args| mac(args, aws_hmac::HMAC_SHA256)),
    ("crypto.hmac.sha512", |_, args| mac(args, aws_hmac::HMAC_SHA512)),
    ("crypto.md5", |_, args| hex(&Md5::digest(to_bytes(args.string(0)?)))),
    ("crypto.parse_private_keys", keys::parse_private_keys),
    ("crypto.sha1", |_, args| sum(args, &digest::SHA1_FOR_LEGACY_USE_ONLY)),
    ("crypto.sha256", |_, args| sum(args, &digest::SHA256)),
    ("crypto.x509.parse_and_verify_certificates", chain::verify),
    ("crypto.x509.parse_and_verify_certificates_with_options", chain::verify_with_options),
    ("crypto.x509.parse_certificate_request", request::parse),
    ("crypto.x509.parse_certificates", certificate::parse_certificates),
    ("crypto.x509.parse_keypair", keys::parse_keypair),
    ("crypto.x509.parse_rsa_private_key", keys::parse_as_jwk),
];

fn hex(bytes: &[u8]) -> BuiltinResult {
    Ok(HEXLOWER.encode(bytes).into())
}

fn sum(args: &[Value], algorithm: &'static digest::Algorithm) -> BuiltinResult {
    hex(digest::digest(algorithm, &to_bytes(args.string(0)?)).as_ref())
}

fn mac(args: &[Value], algorithm: aws_hmac::Algorithm) -> BuiltinResult {
    let key = aws_hmac::Key::new(algorithm, &to_bytes(args.string(1)?));
    hex(aws_hmac::sign(&key, &to_bytes(args.string(0)?)).as_ref())
}

fn hmac_md5(_: &Context, args: &[Value]) -> BuiltinResult {
    let mac = Hmac::<Md5>::new_from_slice(&to_bytes(args.string(1)?)).map_err(|_| undefined("invalid key"))?;
    hex(&mac.chain_update(to_bytes(args.string(0)?)).finalize().into_bytes())
}

fn equal(_: &Context, args: &[Value]) -> BuiltinResult {
    Ok(constant_time::verify_slices_are_equal(&to_bytes(args.string(0)?), &to_bytes(args.string(1)?)).is_ok().into())
}
