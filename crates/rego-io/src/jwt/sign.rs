//! Making tokens.

use data_encoding::BASE64URL_NOPAD;
use regogate_rego::builtins::{Args, BuiltinResult, Context, undefined};
use regogate_rego::value::bytes::to_bytes;
use regogate_rego::value::{Value, as_str, json};
use serde::de::IgnoredAny;

use super::token::{self, member};
use crate::jws::{self, Algorithm};

/// JSON as Go writes it, byte for byte, since a signature covers the bytes.
pub fn marshal(value: &Value) -> String {
    let escape = |text: String, letter: char| text.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json::to_string(value), escape)
}

pub fn encode_sign(_: &Context, args: &[Value]) -> BuiltinResult {
    let [header, payload, key] = [0, 1, 2].map(|position| marshal(args.value(position)));
    sign(header.as_bytes(), payload.as_bytes(), key.as_bytes())
}

pub fn encode_sign_raw(_: &Context, args: &[Value]) -> BuiltinResult {
    sign(&to_bytes(args.string(0)?), &to_bytes(args.string(1)?), &to_bytes(args.string(2)?))
}

fn sign(header: &[u8], payload: &[u8], key: &[u8]) -> BuiltinResult {
    let parameters = token::object(header)?;
    let algorithm =
        Algorithm::named(token::text(&parameters, "alg")?).ok_or_else(|| undefined("unknown JWS algorithm"))?;
    let is_jwt = member(&parameters, "typ").and_then(as_str).is_none_or(|typ| typ == "JWT");
    if is_jwt && serde_json::from_slice::<IgnoredAny>(payload).is_err() {
        return Err(undefined("type is JWT but payload is not JSON"));
    }
    let signed = format!("{}.{}", BASE64URL_NOPAD.encode(header), BASE64URL_NOPAD.encode(payload));
    let signature = jws::sign(algorithm, key, signed.as_bytes())?;
    Ok(format!("{signed}.{}", BASE64URL_NOPAD.encode(&signature)).into())
}
