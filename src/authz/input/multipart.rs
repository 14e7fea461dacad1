//! `multipart/form-data` as an object of arrays, read as Go reads it.
//!
//! What two readers could take differently is refused, since it would hide a field from the policy. multer is
//! not used for that reason: it stops at `--BOUNDARY--junk`, and finds a `name=` inside a quoted file name.

use std::collections::BTreeMap;

use regogate_rego::Value;
use regogate_rego::value::json::{Wanted, WantedMembers};

use super::media::{Media, SizeCheck, lossy, parse_json};
use super::url::grouped;
use crate::authz::CheckError;

const MAX_PARTS: usize = 10_000;
/// The bytes that end a token in a MIME header.
const SPECIALS: &[u8] = b"()<>@,;:\\\"/[]?=";

pub fn parse(content: &[u8], content_type: &[u8], wanted: &Wanted, check: SizeCheck) -> Result<Value, CheckError> {
    let malformed = || CheckError::request("the multipart body is malformed");
    let Some(boundary) = parameter(content_type, "boundary").ok_or_else(malformed)? else { return Ok(Value::Null) };
    let parts = split(content, &boundary).ok_or_else(malformed)?;
    if parts.len() > MAX_PARTS {
        return Err(CheckError::request("the multipart body has more than 10,000 parts"));
    }
    let mut values = BTreeMap::<Value, Vec<Value>>::new();
    for part in parts {
        let ([disposition, content_type, encoding], content) = split_head(part).ok_or_else(malformed)?;
        let name = parameter(&disposition, "name").ok_or_else(malformed)?.unwrap_or_default();
        let kind = disposition.split(|byte| *byte == b';').next().unwrap_or_default();
        if name.is_empty() || !kind.trim_ascii().eq_ignore_ascii_case(b"form-data") {
            continue;
        }
        let unquoted = encoding.trim_ascii().eq_ignore_ascii_case(b"quoted-printable").then(|| unquote(content));
        let content = unquoted.as_deref().unwrap_or(content);
        let name = lossy(&name);
        let is_wanted = match wanted {
            Wanted::All | Wanted::Items(_) => true,
            Wanted::Members(members) => members.contains(&name),
        };
        check(content.len())?;
        let value = match Media::of(&content_type) {
            Some(Media::Json) if is_wanted => parse_json(content, &Wanted::All, check)?,
            Some(Media::Json) => parse_json(content, &Wanted::Members(WantedMembers::default()), check)?,
            _ => lossy(content),
        };
        if is_wanted {
            values.entry(name).or_default().push(value);
        }
    }
    Ok(grouped(values))
}

/// What lies between the delimiter lines. The first of them tells whether lines end in CRLF or in LF.
fn split<'a>(content: &'a [u8], boundary: &[u8]) -> Option<Vec<&'a [u8]>> {
    let mut parts = Vec::new();
    let mut open: Option<(usize, &[u8])> = None;
    let mut end = 0;
    for line in content.split_inclusive(|byte| *byte == b'\n') {
        let start = end;
        end += line.len();
        let Some(rest) = line.strip_prefix(b"--").and_then(|rest| rest.strip_prefix(boundary)) else { continue };
        let (is_last, rest) = rest.strip_prefix(b"--").map_or((false, rest), |rest| (true, rest));
        if !is_last && !rest.first().is_none_or(u8::is_ascii_whitespace) {
            continue;
        }
        if boundary.is_empty() || !rest.trim_ascii().is_empty() {
            return None;
        }
        let newline: &[u8] = if rest.ends_with(b"\r\n") { b"\r\n" } else { b"\n" };
        if let Some((from, known)) = open {
            if !is_last && known != newline {
                return None;
            }
            parts.push(content.get(from..start)?.strip_suffix(known)?);
        }
        if is_last || parts.len() > MAX_PARTS {
            return Some(parts);
        }
        open = Some((end, newline));
    }
    None
}

/// The headers of a part that matter, each empty if it is missing, and the part's content.
fn split_head(part: &[u8]) -> Option<([Vec<u8>; 3], &[u8])> {
    const NAMES: [&[u8]; 3] = [b"content-disposition", b"content-type", b"content-transfer-encoding"];
    let mut values = [const { Vec::new() }; 3];
    let mut current = None;
    let mut rest = part;
    for line in part.split_inclusive(|byte| *byte == b'\n') {
        rest = rest.get(line.len()..)?;
        let (is_folded, value) = match line {
            b"\r\n" | b"\n" => break,
            [b' ' | b'\t', ..] => (true, line),
            _ => {
                let (name, value) = line.split_at(line.iter().position(|byte| *byte == b':')?);
                current = NAMES.iter().position(|known| name.trim_ascii().eq_ignore_ascii_case(known));
                (false, value.get(1..)?)
            }
        };
        if let Some(known) = current.and_then(|position| values.get_mut(position)) {
            if !is_folded && !known.is_empty() {
                return None;
            }
            known.extend(b" ".iter().chain(value.trim_ascii()));
        }
    }
    Some((values, rest))
}

/// A parameter of `type; a=b; c="d"`. The outer `None` is a header that is malformed or ambiguous.
fn parameter(header: &[u8], wanted: &str) -> Option<Option<Vec<u8>>> {
    let mut rest = header.get(header.iter().position(|byte| *byte == b';').unwrap_or(header.len())..)?;
    let mut found = None;
    while !matches!(rest.trim_ascii(), b"" | b";") {
        rest = rest.trim_ascii_start().strip_prefix(b";")?.trim_ascii_start();
        let name = token(&mut rest)?.to_ascii_lowercase();
        rest = rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
        let value = if rest.starts_with(b"\"") { quoted(&mut rest)? } else { token(&mut rest)?.to_vec() };
        match name.strip_prefix(wanted.as_bytes()) {
            Some(b"") if found.is_none() => found = Some(value),
            // A second one, or RFC 2231's `name*`, which only some servers read.
            Some([] | [b'*', ..]) => return None,
            _ => {}
        }
    }
    Some(found)
}

fn token<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.iter().take_while(|byte| byte.is_ascii_graphic() && !SPECIALS.contains(byte)).count();
    rest.split_off(..length).filter(|token| !token.is_empty())
}

fn quoted(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    rest.split_off_first();
    loop {
        match rest.split_off_first()? {
            b'"' => return Some(value),
            // Before anything else a backslash is itself, as in the Windows paths that browsers send.
            b'\\' if rest.first().is_some_and(|next| SPECIALS.contains(next)) => value.extend(rest.split_off_first()),
            byte => value.push(*byte),
        }
    }
}

/// Decodes quoted-printable, as Go's reader does unasked.
fn unquote(mut rest: &[u8]) -> Vec<u8> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut decoded = Vec::with_capacity(rest.len());
    loop {
        rest = match rest {
            [] => return decoded,
            [b'=', b'\r', b'\n', after @ ..] | [b'=', b'\n', after @ ..] => after,
            [b'=', high, low, after @ ..] if let (Some(high), Some(low)) = (digit(*high), digit(*low)) => {
                decoded.push((high * 16 + low) as u8);
                after
            }
            [byte, after @ ..] => {
                decoded.push(*byte);
                after
            }
        };
    }
}
