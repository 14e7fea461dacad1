//! `io.jwt.*`.

pub(super) mod cache;
mod rejection;
mod sign;
#[cfg(test)]
pub(super) mod tests;
mod token;
mod verify;

use data_encoding::HEXLOWER;
use regogate_rego::EvalError;
use regogate_rego::builtins::{Args, BuiltinError, BuiltinResult, BuiltinTable, Context, undefined};
use regogate_rego::value::Value;
use rejection::Rejection;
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
    ("io.jwt.verify_eddsa", |context, args| signature(context, args, EdDsa)),
    ("io.jwt.verify_es256", |context, args| signature(context, args, Ecdsa(S256))),
    ("io.jwt.verify_es384", |context, args| signature(context, args, Ecdsa(S384))),
    ("io.jwt.verify_es512", |context, args| signature(context, args, Ecdsa(S512))),
    ("io.jwt.verify_hs256", |context, args| signature(context, args, Hmac(S256))),
    ("io.jwt.verify_hs384", |context, args| signature(context, args, Hmac(S384))),
    ("io.jwt.verify_hs512", |context, args| signature(context, args, Hmac(S512))),
    ("io.jwt.verify_ps256", |context, args| signature(context, args, RsaPss(S256))),
    ("io.jwt.verify_ps384", |context, args| signature(context, args, RsaPss(S384))),
    ("io.jwt.verify_ps512", |context, args| signature(context, args, RsaPss(S512))),
    ("io.jwt.verify_rs256", |context, args| signature(context, args, Rsa(S256))),
    ("io.jwt.verify_rs384", |context, args| signature(context, args, Rsa(S384))),
    ("io.jwt.verify_rs512", |context, args| signature(context, args, Rsa(S512))),
];

impl From<jws::Error> for BuiltinError {
    fn from(error: jws::Error) -> Self {
        match error {
            jws::Error::Invalid(why) => undefined(why),
            jws::Error::Unsupported(_) => EvalError::Unsupported(error.to_string()).into(),
        }
    }
}

fn decode(context: &Context, args: &[Value]) -> BuiltinResult {
    decode_text(args.string(0)?).inspect_err(|_| Rejection::MalformedToken.note(context, "io.jwt.decode"))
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
