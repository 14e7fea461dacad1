//! `io.jwt.*`.

pub(super) mod cache;
mod sign;
#[cfg(test)]
pub(super) mod tests;
mod token;
mod verify;

use data_encoding::HEXLOWER;
use regogate_rego::EvalError;
use regogate_rego::builtins::{Args, BuiltinError, BuiltinResult, BuiltinTable, Context, undefined};
use regogate_rego::value::Value;
pub(super) use sign::marshal;
use verify::signature;

use crate::jws::Algorithm::{Ecdsa, EdDsa, Hmac, Rsa, RsaPss};
use crate::jws::Sha::{S256, S384, S512};
use crate::jws::{self, Compact};

pub(super) const TABLE: BuiltinTable = &[
    ("io.jwt.decode", decode),
    ("io.jwt.decode_verify", verify::decode_verify),
    ("io.jwt.encode_sign", sign::encode_sign),
    ("io.jwt.encode_sign_raw", sign::encode_sign_raw),
    ("io.jwt.verify_eddsa", |_, args| signature(args, EdDsa)),
    ("io.jwt.verify_es256", |_, args| signature(args, Ecdsa(S256))),
    ("io.jwt.verify_es384", |_, args| signature(args, Ecdsa(S384))),
    ("io.jwt.verify_es512", |_, args| signature(args, Ecdsa(S512))),
    ("io.jwt.verify_hs256", |_, args| signature(args, Hmac(S256))),
    ("io.jwt.verify_hs384", |_, args| signature(args, Hmac(S384))),
    ("io.jwt.verify_hs512", |_, args| signature(args, Hmac(S512))),
    ("io.jwt.verify_ps256", |_, args| signature(args, RsaPss(S256))),
    ("io.jwt.verify_ps384", |_, args| signature(args, RsaPss(S384))),
    ("io.jwt.verify_ps512", |_, args| signature(args, RsaPss(S512))),
    ("io.jwt.verify_rs256", |_, args| signature(args, Rsa(S256))),
    ("io.jwt.verify_rs384", |_, args| signature(args, Rsa(S384))),
    ("io.jwt.verify_rs512", |_, args| signature(args, Rsa(S512))),
];

impl From<jws::Error> for BuiltinError {
    fn from(error: jws::Error) -> Self {
        match error {
            jws::Error::Invalid(why) => undefined(why),
            jws::Error::Unsupported(_) => EvalError::Unsupported(error.to_string()).into(),
        }
    }
}

fn decode(_: &Context, args: &[Value]) -> BuiltinResult {
    decode_text(args.string(0)?)
}

fn decode_text(text: &str) -> BuiltinResult {
    let sections = Compact::split(text)?;
    let header = token::header(&sections)?;
    let payload = sections.payload()?;
    if token::text(&header, "cty")? == "JWT" {
        // Each level is a quarter shorter than the one around it, so this cannot go deep.
        return decode_text(String::from_utf8_lossy(&payload).trim_matches(['"', '\'']));
    }
    Ok(Value::from(vec![header, token::object(&payload)?, HEXLOWER.encode(&sections.signature()?).into()]))
}
