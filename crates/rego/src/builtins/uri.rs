//! `uri.*`, which splits a URI as Go does. The `url` crate would normalise it, and a policy has to see it as written.

use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::args::{Args, undefined};
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::bytes::{from_bytes, to_bytes};
use crate::value::{Value, as_str, object};

pub(super) const TABLE: BuiltinTable = &[
    ("uri.is_valid", |_, args| {
        Ok(args.string(0).is_ok_and(|text| !text.is_empty() && Uri::parse(text).is_some()).into())
    }),
    ("uri.parse", parse),
];

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// What Go escapes in each part. A query's spaces are left for the caller to turn into `+`.
pub(super) const QUERY: &AsciiSet = &UNRESERVED.remove(b' ');
/// What Go escapes in a path.
#[rustfmt::skip]
pub const PATH: &AsciiSet = &UNRESERVED
    .remove(b'$').remove(b'&').remove(b'+').remove(b',').remove(b'/').remove(b':').remove(b';').remove(b'=')
    .remove(b'@');
/// What Go escapes in a fragment.
pub const FRAGMENT: &AsciiSet = &PATH.remove(b'?').remove(b'!').remove(b'(').remove(b')').remove(b'*');

/// The parts as they were written, but for `scheme` and `host`.
pub struct Uri<'a> {
    /// In lower case.
    pub scheme: String,
    /// All that follows the scheme, if it does not start with a slash.
    pub opaque: &'a str,
    /// The user, host and port, if the URI has `//`.
    pub authority: Option<&'a str>,
    /// Decoded, and with its port.
    pub host: Value,
    /// With its escapes.
    pub path: &'a str,
    /// What follows the `?`, if there is one.
    pub query: Option<&'a str>,
    /// What follows the `#`.
    pub fragment: &'a str,
}

fn is_well_escaped(text: &str) -> bool {
    text.split('%').skip(1).all(|rest| escaped_byte(rest).is_some())
}

fn escaped_byte(after_percent: &str) -> Option<u8> {
    u8::from_str_radix(after_percent.get(..2).filter(|pair| !pair.starts_with('+'))?, 16).ok()
}

/// Percent-encodes the bytes that are in `part`.
pub fn escape(text: &str, part: &'static AsciiSet) -> String {
    percent_encode(&to_bytes(text), part).to_string()
}

/// `None` if a `%` is not followed by two hexadecimal digits.
pub fn unescape(text: &str) -> Option<Value> {
    is_well_escaped(text).then(|| from_bytes(&percent_decode(&to_bytes(text)).collect::<Vec<_>>()))
}

impl<'a> Uri<'a> {
    /// `None` if Go would refuse it.
    pub fn parse(written: &'a str) -> Option<Self> {
        let (rest, fragment) = written.split_once('#').unwrap_or((written, ""));
        if rest.bytes().any(|byte| byte.is_ascii_control()) {
            return None;
        }
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let is_scheme =
            |name: &str| name.starts_with(|first: char| first.is_ascii_alphabetic()) && is_made_of(name, b"+-.");
        let (scheme, rest) = match rest.split_once(':') {
            Some((scheme, rest)) if is_scheme(scheme) => (scheme.to_ascii_lowercase(), rest),
            Some((segment, _)) if !segment.contains('/') => return None,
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
        let whole = authority.unwrap_or("");
        let (user, host) = whole.rsplit_once('@').unwrap_or(("", whole));
        let host = read_host(host)?;
        let has_valid_user = is_made_of(user, b"-._~!$&'()*+,;=:%@");
        let has_valid_escapes = [user, path, fragment].into_iter().all(is_well_escaped);
        (has_valid_user && has_valid_escapes).then_some(Self { scheme, opaque, authority, host, path, query, fragment })
    }
}

fn is_made_of(text: &str, marks: &[u8]) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

fn is_port(text: &str) -> bool {
    text.bytes().all(|digit| digit.is_ascii_digit())
}

fn read_host(host: &str) -> Option<Value> {
    let in_hosts = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:[]<>\"%".contains(&byte);
    let escapes_only = |text: &str, allowed: &dyn Fn(u8) -> bool| {
        text.split('%').skip(1).all(|rest| escaped_byte(rest).is_some_and(allowed))
    };
    let valid = match host.rfind('[') {
        None => {
            host.rsplit_once(':').is_none_or(|(_, port)| is_port(port))
                && escapes_only(host, &|byte| byte == b'%' || !byte.is_ascii())
        }
        Some(0) => {
            let (inside, after) = host.get(1..)?.rsplit_once(']')?;
            // An address with no zone is checked as one with a valid zone.
            let (address, zone) = inside.split_once("%25").unwrap_or((inside, "none"));
            (after.is_empty() || after.strip_prefix(':').is_some_and(is_port))
                && address.parse::<Ipv6Addr>().is_ok()
                && !zone.is_empty()
                && escapes_only(zone, &|byte| byte == b' ' || in_hosts(byte))
        }
        Some(_) => false,
    };
    unescape(host).filter(|_| valid && host.bytes().all(|byte| in_hosts(byte) || !byte.is_ascii()))
}

fn parse(_: &Context, args: &[Value]) -> BuiltinResult {
    let invalid = || undefined("invalid URI");
    let uri = Uri::parse(args.string(0)?).ok_or_else(invalid)?;
    let host = as_str(&uri.host).unwrap_or_default();
    let (name, port) = host.rsplit_once(':').filter(|(_, port)| is_port(port)).unwrap_or((host, ""));
    let path = unescape(uri.path).ok_or_else(invalid)?;
    let raw_path =
        if escape(as_str(&path).unwrap_or_default(), PATH) == uri.path { path.clone() } else { uri.path.into() };
    let fields = [
        ("scheme", uri.scheme.as_str().into()),
        ("hostname", name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name).into()),
        ("port", port.into()),
        ("path", path),
        ("raw_path", raw_path),
        ("raw_query", uri.query.unwrap_or("").into()),
        ("fragment", unescape(uri.fragment).ok_or_else(invalid)?),
    ];
    Ok(object(fields.into_iter().filter(|(_, value)| as_str(value) != Some(""))))
}
