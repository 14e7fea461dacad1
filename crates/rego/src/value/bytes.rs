//! Go's strings hold any bytes, and OPA policies rely on it: `crypto.hmac.sha256(x, base64.decode(key))`.
//! Ours are UTF-8, so a byte that is not text stands as one of the last 128 private-use code points.

use std::borrow::Cow;

use super::Value;

const BYTE_BASE: u32 = 0x10_FF00;
/// The first byte of every stand-in's UTF-8 form.
const LEAD: u8 = 0xF4;

/// The byte that `letter` stands for, if it stands for one.
pub(crate) fn raw_byte(letter: char) -> Option<u8> {
    u32::from(letter).checked_sub(BYTE_BASE).and_then(|byte| u8::try_from(byte).ok()).filter(|byte| !byte.is_ascii())
}

/// A string that [`to_bytes`] turns back into exactly these bytes.
pub fn from_bytes(bytes: &[u8]) -> Value {
    if let Ok(text) = str::from_utf8(bytes)
        && !bytes.contains(&LEAD)
    {
        return Value::from(text);
    }
    let stand_in = |byte: u8| char::from_u32(BYTE_BASE + u32::from(byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match raw_byte(letter) {
                Some(_) => text.extend(letter.encode_utf8(&mut [0; 4]).bytes().filter_map(stand_in)),
                None => text.push(letter),
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(stand_in));
    }
    Value::from(text)
}

/// Whether `text` may hold a stand-in.
pub(crate) fn has_raw(text: &str) -> bool {
    text.as_bytes().contains(&LEAD)
}

/// A string put together from others, in which bytes that were apart may now spell a character.
pub(crate) fn joined(text: &str) -> Value {
    if has_raw(text) { from_bytes(&to_bytes(text)) } else { Value::from(text) }
}

/// The bytes that Go would hold for this string.
pub fn to_bytes(text: &str) -> Cow<'_, [u8]> {
    if !has_raw(text) {
        return Cow::Borrowed(text.as_bytes());
    }
    let mut bytes = Vec::with_capacity(text.len());
    for letter in text.chars() {
        match raw_byte(letter) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(letter.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    Cow::Owned(bytes)
}

/// The string as Go shows it where only text may go: each byte that is not text becomes U+FFFD.
pub fn to_text(text: &str) -> Cow<'_, str> {
    if !has_raw(text) {
        return Cow::Borrowed(text);
    }
    let bytes = to_bytes(text);
    let chunks = bytes.utf8_chunks();
    chunks.flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|_| '\u{FFFD}'))).collect()
}
