//! Base64 and hexadecimal.

use std::borrow::Cow;
use std::sync::LazyLock;

use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL, BASE64URL_NOPAD, Encoding, HEXLOWER, HEXLOWER_PERMISSIVE};

use super::args::{Args, undefined};
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::{from_bytes, to_bytes};

pub(super) const TABLE: BuiltinTable = &[
    ("base64.decode", |_, args| decode_padded(&STANDARD, args.string(0)?)),
    ("base64.encode", |context, args| encode(context, &BASE64, args)),
    ("base64.is_valid", |_, args| Ok(args.string(0).and_then(|text| decode_padded(&STANDARD, text)).is_ok().into())),
    ("base64url.decode", decode_url),
    ("base64url.encode", |context, args| encode(context, &BASE64URL, args)),
    ("base64url.encode_no_pad", |context, args| encode(context, &BASE64URL_NOPAD, args)),
    ("hex.decode", |_, args| decode(&HEXLOWER_PERMISSIVE, args.string(0)?)),
    ("hex.encode", |context, args| encode(context, &HEXLOWER, args)),
];

static STANDARD: LazyLock<Encoding> = LazyLock::new(|| with_any_trailing_bits(BASE64_NOPAD));
static URL_SAFE: LazyLock<Encoding> = LazyLock::new(|| with_any_trailing_bits(BASE64URL_NOPAD));

fn with_any_trailing_bits(strict: Encoding) -> Encoding {
    let mut specification = strict.specification();
    specification.check_trailing_bits = false;
    specification.encoding().unwrap_or(strict)
}

fn encode(context: &Context, encoding: &Encoding, args: &[Value]) -> BuiltinResult {
    let bytes = to_bytes(args.string(0)?);
    context.reserve(encoding.encode_len(bytes.len()))?;
    Ok(encoding.encode(&bytes).into())
}

fn decode(encoding: &Encoding, text: &str) -> BuiltinResult {
    encoding.decode(text.as_bytes()).map(|bytes| from_bytes(&bytes)).map_err(|_| undefined("illegal encoded data"))
}

/// Go ignores line breaks, and allows padding only at the end.
fn decode_padded(unpadded: &Encoding, text: &str) -> BuiltinResult {
    let has_breaks = text.bytes().any(|byte| matches!(byte, b'\r' | b'\n'));
    let text = if has_breaks { Cow::Owned(text.replace(['\r', '\n'], "")) } else { Cow::Borrowed(text) };
    if !text.len().is_multiple_of(4) {
        return Err(undefined("illegal base64 padding"));
    }
    decode(unpadded, text.strip_suffix("==").or_else(|| text.strip_suffix('=')).unwrap_or(&text))
}

fn decode_url(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = args.string(0)?;
    match text.len() % 4 {
        _ if text.ends_with('=') => decode_padded(&URL_SAFE, text),
        0 => decode_padded(&URL_SAFE, text),
        1 => Err(undefined("illegal base64url string")),
        rest => decode_padded(&URL_SAFE, &[text, if rest == 2 { "==" } else { "=" }].concat()),
    }
}
