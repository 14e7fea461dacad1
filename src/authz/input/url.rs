//! `parsed_path` and `parsed_query`, as Go's `net/url` reads them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use regogate_rego::Value;
use regogate_rego::value::bytes::from_bytes;

use super::loose;
use super::wire::{self, MalformedError};
use crate::authz::CheckError;

const MAX_PARAMETERS: usize = 10_000;

/// A request target's path and query.
pub fn split(target: &[u8]) -> Result<(&[u8], &[u8]), MalformedError> {
    if wire::is_text(target) { Ok(cut(target, b'?')) } else { Err(MalformedError) }
}

pub fn decode_path(path: &[u8], allow_dot_segments: bool) -> Result<Cow<'_, [u8]>, CheckError> {
    let decoded = unescape(path).ok_or_else(|| CheckError::request("the path has a % that is not an escape"))?;
    // An upstream that resolves the segment would serve another resource than the one that the policy saw.
    if !allow_dot_segments && has_dot_segment(&decoded) {
        return Err(CheckError::request("the path has a . or .. segment"));
    }
    Ok(decoded)
}

fn has_dot_segment(path: &[u8]) -> bool {
    // Some servers take `\` for `/`, and end a segment's name at a parameter, a fragment or a NUL.
    let is_dots = |segment: &[u8]| matches!(segment.split(|byte| b";#\0".contains(byte)).next(), Some(b"." | b".."));
    path.contains(&b'.') && path.split(|byte| matches!(byte, b'/' | b'\\')).any(is_dots)
}

pub fn segments(mut path: &[u8]) -> impl Iterator<Item = &[u8]> {
    while let [b'/', rest @ ..] = path {
        path = rest;
    }
    path.split(|byte| *byte == b'/')
}

pub fn parse_path(decoded: &[u8]) -> Value {
    segments(decoded).map(from_bytes).collect::<Vec<_>>().into()
}

pub fn parse_query(query: &[u8]) -> Result<Value, CheckError> {
    parse_pairs(query, from_bytes).map_err(|cause| CheckError::request(format!("the query has {cause}")))
}

/// `a=1&a=2` as `{"a": ["1", "2"]}`.
pub fn parse_pairs(pairs: &[u8], to_value: fn(&[u8]) -> Value) -> Result<Value, &'static str> {
    if pairs.contains(&b';') {
        return Err("a ; that is not escaped");
    }
    let decode = |text: &[u8]| {
        let space = |byte: &u8| if *byte == b'+' { b' ' } else { *byte };
        let spaced: Cow<[u8]> = if text.contains(&b'+') { text.iter().map(space).collect() } else { text.into() };
        unescape(&spaced).map(|bytes| to_value(&bytes)).ok_or("a % that is not an escape")
    };
    let mut values = BTreeMap::<Value, Vec<Value>>::new();
    for (count, pair) in pairs.split(|byte| *byte == b'&').filter(|pair| !pair.is_empty()).enumerate() {
        if count == MAX_PARAMETERS {
            return Err("more than 10,000 parameters");
        }
        let (key, value) = cut(pair, b'=');
        values.entry(decode(key)?).or_default().push(decode(value)?);
    }
    Ok(grouped(values))
}

pub fn grouped(values: BTreeMap<Value, Vec<Value>>) -> Value {
    loose(values.into_iter().map(|(key, values)| (key, values.into())).collect())
}

fn unescape(text: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !text.contains(&b'%') {
        return Some(text.into());
    }
    let is_escape = |after: &[u8]| after.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    text.split(|byte| *byte == b'%').skip(1).all(is_escape).then(|| percent_encoding::percent_decode(text).into())
}

fn cut(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut halves = text.splitn(2, |byte| *byte == separator);
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}
