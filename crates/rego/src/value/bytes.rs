//! Go's strings hold any bytes, and OPA policies rely on it: `crypto.hmac.sha256(x, base64.decode(key))`.
//! Ours are UTF-8, so a byte that is not text stands as one of the last 128 private-use code points.
//!
//! Those 128 characters themselves are held as the stand-ins of their four bytes, so no text can pass for a byte.
//! Text from outside therefore becomes a value through [`from_text`], and never through `Value::from`.

use std::borrow::Cow;

use super::Value;

const BYTE_BASE: u32 = 0x10_FF00;
/// The first byte of every stand-in's UTF-8 form.
const LEAD: u8 = 0xF4;

/// The byte that `letter` stands for, if it stands for one.
fn raw_byte(letter: char) -> Option<u8> {
    u32::from(letter).checked_sub(BYTE_BASE).and_then(|byte| u8::try_from(byte).ok()).filter(|byte| !byte.is_ascii())
}

/// The string that is this text.
pub fn from_text(text: &str) -> Value {
    Value::from(&*held(text))
}

/// The text as a string value holds it, for looking up a key or for a part of a string.
#[inline]
pub fn held(text: &str) -> Cow<'_, str> {
    if has_raw(text) { Cow::Owned(with_stand_ins(text.as_bytes())) } else { Cow::Borrowed(text) }
}

/// A string that [`to_bytes`] turns back into exactly these bytes.
pub fn from_bytes(bytes: &[u8]) -> Value {
    str::from_utf8(bytes).map_or_else(|_| with_stand_ins(bytes).into(), from_text)
}

fn with_stand_ins(bytes: &[u8]) -> String {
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
    text
}

/// Whether `text` may hold a stand-in.
#[inline]
pub(crate) fn has_raw(text: &str) -> bool {
    !text.is_ascii() && memchr::memchr(LEAD, text.as_bytes()).is_some()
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
#[inline]
pub fn to_text(text: &str) -> Cow<'_, str> {
    if has_raw(text) { Cow::Owned(with_replacements(text)) } else { Cow::Borrowed(text) }
}

fn with_replacements(text: &str) -> String {
    let bytes = to_bytes(text);
    let chunks = bytes.utf8_chunks();
    chunks.flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|_| '\u{FFFD}'))).collect()
}

/// The string's text. `None` if it has a byte that is not text.
pub(crate) fn strict_text(text: &str) -> Option<Cow<'_, str>> {
    if has_raw(text) { String::from_utf8(to_bytes(text).into_owned()).ok().map(Cow::Owned) } else { Some(text.into()) }
}

/// What Go takes for one character of a string.
#[derive(Clone, Copy)]
pub(crate) struct Rune<'a> {
    /// The part of the string that holds it.
    pub held: &'a str,
    /// The character, or the byte that is not text.
    pub letter: Result<char, u8>,
}

impl Rune<'_> {
    /// The character, with U+FFFD for a byte that is not text.
    pub fn lossy(self) -> char {
        self.letter.unwrap_or(char::REPLACEMENT_CHARACTER)
    }
}

/// The string's characters, and its bytes that are not text.
pub(crate) fn runes(mut text: &str) -> impl Iterator<Item = Rune<'_>> {
    /// Four stand-ins of four bytes each.
    const SPELLED_LENGTH: usize = 16;
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let spelled = || strict_text(text.get(..SPELLED_LENGTH)?)?.parse::<char>().ok();
        let (letter, length) = match raw_byte(first) {
            None => (Ok(first), first.len_utf8()),
            Some(LEAD) if let Some(letter) = spelled() => (Ok(letter), SPELLED_LENGTH),
            Some(byte) => (Err(byte), first.len_utf8()),
        };
        let (held, rest) = text.split_at(length);
        text = rest;
        Some(Rune { held, letter })
    })
}

/// Splits off the printable ASCII that the string starts with, up to the first byte that `is_special`.
#[inline]
pub(crate) fn split_plain(text: &str, is_special: impl Fn(u8) -> bool) -> (&str, &str) {
    let ends = |byte: u8| !matches!(byte, b' '..=b'~') | is_special(byte);
    // With no early exit, a chunk is tested all at once.
    let is_plain = |chunk: &&[u8; 16]| !chunk.iter().fold(false, |found, byte| found | ends(*byte));
    let whole = 16 * text.as_bytes().as_chunks().0.iter().take_while(is_plain).count();
    text.split_at(whole + text.bytes().skip(whole).take_while(|byte| !ends(*byte)).count())
}

/// Whether the text can stand between JSON's quotes as it is. False for any that is not ASCII.
pub fn is_plain(text: &str) -> bool {
    split_plain(text, |byte| matches!(byte, b'"' | b'\\')).1.is_empty()
}

/// How many [`runes`] the string has.
pub(crate) fn count_runes(text: &str) -> usize {
    if has_raw(text) { runes(text).count() } else { text.chars().count() }
}

/// The string's first `count` [`runes`], and the rest.
pub(crate) fn split_at_rune(text: &str, count: usize) -> (&str, &str) {
    if let Some(halves) = text.split_at_checked(count.min(text.len())).filter(|(first, _)| first.is_ascii()) {
        return halves;
    }
    text.split_at(runes(text).take(count).map(|rune| rune.held.len()).sum())
}
