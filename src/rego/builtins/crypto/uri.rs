//! A certificate's URI, split as Go's `url.URL` splits it. The `url` crate would normalise it, and a
//! SPIFFE identity must be compared as it was issued.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::jws::Error;
use crate::rego::value::{Value, bytes::from_bytes, object};

const BAD_URI: Error = Error::Invalid("cannot parse a certificate's URI");
#[rustfmt::skip]
const PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'$').remove(b'&').remove(b'+')
    .remove(b',').remove(b'/').remove(b':').remove(b';').remove(b'=').remove(b'@');
const FRAGMENT: &AsciiSet = &PATH.remove(b'?').remove(b'!').remove(b'(').remove(b')').remove(b'*');

pub struct Uri {
    /// With its port.
    pub host: String,
    pub text: String,
    pub value: Value,
}

/// A path or fragment.
struct Part {
    decoded: Value,
    /// As written, unless that is how Go would write it anyway.
    raw: Value,
    shown: String,
}

impl Part {
    fn read(written: &str, escaped: &'static AsciiSet) -> Result<Self, Error> {
        let is_escape =
            |rest: &str| rest.get(..2).is_some_and(|pair| pair.bytes().all(|digit| digit.is_ascii_hexdigit()));
        if !written.split('%').skip(1).all(is_escape) {
            return Err(BAD_URI);
        }
        let decoded: Vec<u8> = percent_decode_str(written).collect();
        let usual = percent_encode(&decoded, escaped).to_string();
        let raw = if usual == written { "" } else { written };
        let shown = if written.contains([' ', '"', '#', '<', '>', '\\', '^', '`', '{', '|', '}']) {
            usual
        } else {
            written.into()
        };
        Ok(Self { decoded: from_bytes(&decoded), raw: raw.into(), shown })
    }
}

impl Uri {
    pub fn parse(written: &str) -> Result<Self, Error> {
        if written.bytes().any(|byte| byte.is_ascii_control() || !byte.is_ascii()) {
            return Err(BAD_URI);
        }
        let (rest, fragment) = written.split_once('#').unwrap_or((written, ""));
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let is_scheme = |name: &str| {
            name.starts_with(|first: char| first.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
        };
        let (scheme, rest) = match rest.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) => (scheme.to_ascii_lowercase(), rest),
            Some((segment, _)) if !segment.contains('/') => return Err(BAD_URI),
            _ => (String::new(), rest),
        };
        let (opaque, authority, path) = match rest.strip_prefix("//") {
            Some(rest) if !scheme.is_empty() || !rest.starts_with('/') => {
                let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                ("", Some(authority), path)
            }
            _ if !scheme.is_empty() && !rest.starts_with('/') => (rest, None, ""),
            _ => ("", None, rest),
        };
        let host = authority.and_then(|authority| authority.rsplit('@').next()).unwrap_or("");
        check_host(host)?;
        let has_user = authority.is_some_and(|authority| authority.contains('@'));
        let omits_host = !scheme.is_empty() && authority.is_none() && !path.is_empty();
        let (path, fragment) = (Part::read(path, PATH)?, Part::read(fragment, FRAGMENT)?);

        let mut text = if scheme.is_empty() { String::new() } else { format!("{scheme}:") };
        if let Some(authority) = authority.filter(|authority| !authority.is_empty() || !path.shown.is_empty()) {
            text.extend(["//", authority]);
        }
        text.extend([opaque, &path.shown]);
        text.extend(query.into_iter().flat_map(|query| ["?", query]));
        if !fragment.shown.is_empty() {
            text.extend(["#", &fragment.shown]);
        }
        let value = object([
            ("Scheme", scheme.into()),
            ("Opaque", opaque.into()),
            ("User", if has_user { Value::new_object() } else { Value::Null }),
            ("Host", host.into()),
            ("Path", path.decoded),
            ("RawPath", path.raw),
            ("OmitHost", omits_host.into()),
            ("ForceQuery", (query == Some("")).into()),
            ("RawQuery", query.unwrap_or("").into()),
            ("Fragment", fragment.decoded),
            ("RawFragment", fragment.raw),
        ]);
        Ok(Self { host: host.into(), text, value })
    }
}

fn check_host(host: &str) -> Result<(), Error> {
    if host.contains('%') {
        return Err(Error::Unsupported("a certificate URI with an escape in its host"));
    }
    let after_address = host.rsplit(']').next().unwrap_or(host);
    let has_bad_port =
        after_address.split_once(':').is_some_and(|(_, port)| !port.bytes().all(|digit| digit.is_ascii_digit()));
    let has_empty_label = !host.is_empty() && host.split('.').any(str::is_empty);
    if has_bad_port || has_empty_label || host.contains([' ', '\\', '^', '`', '{', '|', '}']) {
        Err(BAD_URI)
    } else {
        Ok(())
    }
}
