//! Base64, PEM and DER, accepting just what Go accepts. That decides whether OPA has an answer, and the `pem` crate
//! differs: it fails on a malformed block that Go passes over.

use std::sync::LazyLock;

use data_encoding::{BASE64, BASE64URL, Encoding};
use x509_parser::asn1_rs::{Any, Class, FromDer, Oid, Tag};

use super::Error;

static STANDARD: LazyLock<Encoding> = LazyLock::new(|| lenient(BASE64));
static URL_SAFE: LazyLock<Encoding> = LazyLock::new(|| lenient(BASE64URL));
const BAD_BASE64: Error = Error::Invalid("illegal base64 data");
pub(crate) const BAD_DER: Error = Error::Invalid("malformed DER");

fn lenient(strict: Encoding) -> Encoding {
    let mut rules = strict.specification();
    rules.check_trailing_bits = false;
    rules.ignore.push_str("\r\n");
    rules.encoding().unwrap_or(strict)
}

fn decode(encoding: &Encoding, text: &str) -> Result<Vec<u8>, Error> {
    // The crate would read on after padding.
    if text.trim_end_matches(['=', '\r', '\n']).contains('=') {
        return Err(BAD_BASE64);
    }
    encoding.decode(text.as_bytes()).map_err(|_| BAD_BASE64)
}

pub(crate) fn base64(text: &str) -> Result<Vec<u8>, Error> {
    decode(&STANDARD, text)
}

/// With or without padding.
pub(crate) fn base64url(text: &str) -> Result<Vec<u8>, Error> {
    match text.len() % 4 {
        _ if text.ends_with('=') => decode(&URL_SAFE, text),
        0 => decode(&URL_SAFE, text),
        2 => decode(&URL_SAFE, &[text, "=="].concat()),
        3 => decode(&URL_SAFE, &[text, "="].concat()),
        _ => Err(BAD_BASE64),
    }
}

/// One block of a PEM text.
pub struct Block<'a> {
    /// Such as `CERTIFICATE`.
    pub label: &'a str,
    /// Its content, decoded.
    pub der: Vec<u8>,
    /// Whether the text ends with this block's last line.
    pub is_last: bool,
}

/// The well-formed PEM blocks of a text. Whatever else it holds is passed over.
pub fn pem_blocks(text: &[u8]) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    let mut open: Option<(&str, String)> = None;
    let mut lines = text.split_inclusive(|byte| *byte == b'\n').peekable();
    while let Some(line) = lines.next() {
        let line = str::from_utf8(line).unwrap_or("?").trim_end_matches([' ', '\t', '\r', '\n']);
        let marker = |start| line.strip_prefix(start).and_then(|rest: &str| rest.strip_suffix("-----"));
        if let Some(label) = marker("-----BEGIN ") {
            open = Some((label, String::new()));
        } else if let Some(closed) = marker("-----END ") {
            if let Some((label, body)) = open.take()
                && label == closed
                && let Ok(der) = base64(&body)
            {
                blocks.push(Block { label, der, is_last: lines.peek().is_none() });
            }
        } else if let Some((_, body)) = &mut open {
            let is_header = body.is_empty() && line.contains(':');
            if !is_header {
                body.extend(line.split([' ', '\t']));
            }
        }
    }
    blocks
}

/// The members of the SEQUENCE that `der` starts with.
pub(crate) fn sequence(der: &[u8]) -> Result<Vec<Any<'_>>, Error> {
    match Any::from_der(der) {
        Ok((_, outer)) if outer.tag() == Tag::Sequence => elements(outer.data),
        _ => Err(BAD_DER),
    }
}

/// DER values that follow each other.
pub(crate) fn elements(mut der: &[u8]) -> Result<Vec<Any<'_>>, Error> {
    let mut found = Vec::new();
    while !der.is_empty() {
        let (rest, element) = Any::from_der(der).map_err(|_| BAD_DER)?;
        found.push(element);
        der = rest;
    }
    Ok(found)
}

/// Refuses wrong kinds of tag and lengths that do not add up, which the X.509 parser lets by or reads only in part.
pub(crate) fn check_der(der: &[u8]) -> Result<(), Error> {
    let mut unread = vec![der];
    while let Some(der) = unread.pop() {
        for element in elements(der)? {
            let holds_others = element.header.is_constructed();
            match element.class() {
                Class::Universal if holds_others == [Tag::Sequence, Tag::Set].contains(&element.tag()) => {}
                Class::ContextSpecific => {}
                _ => return Err(BAD_DER),
            }
            unread.extend(holds_others.then_some(element.data));
        }
    }
    Ok(())
}

/// One DER value.
pub(crate) fn tagged(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len().to_be_bytes();
    match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => [&[tag, short], content].concat(),
        _ => [&[tag, 0x80 | unpadded(&length).len() as u8], unpadded(&length), content].concat(),
    }
}

/// An object identifier in dotted form.
pub(crate) fn oid(element: &Any) -> Result<String, Error> {
    Oid::try_from(element).map(|oid| oid.to_id_string()).map_err(|_| BAD_DER)
}

/// The big-endian digits of an INTEGER above zero.
pub(super) fn positive(element: &Any) -> Result<Vec<u8>, Error> {
    let digits = unpadded(element.data);
    let fits = element.tag() == Tag::Integer && element.data.first().is_some_and(|first| *first < 0x80);
    if fits && !digits.is_empty() { Ok(digits.to_vec()) } else { Err(BAD_DER) }
}

pub(super) fn unpadded(mut number: &[u8]) -> &[u8] {
    while let [0, rest @ ..] = number {
        number = rest;
    }
    number
}

/// A big-endian number in exactly `width` bytes, if it fits.
pub(super) fn padded(number: &[u8], width: usize) -> Option<Vec<u8>> {
    let digits = unpadded(number);
    Some([&vec![0; width.checked_sub(digits.len())?], digits].concat())
}

/// The length in bits of a big-endian number that has no leading zero byte.
pub(super) fn bits(number: &[u8]) -> usize {
    number.first().map_or(0, |first| number.len() * 8 - first.leading_zeros() as usize)
}
