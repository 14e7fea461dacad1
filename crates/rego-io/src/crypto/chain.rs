//! Verifying a chain: the first certificate is the trusted root, the last the leaf.
//!
//! webpki is not used, because it answers otherwise than OPA: it trusts a root whatever its dates and
//! constraints say, and refuses a version 1 certificate or a CA as the leaf.

use std::net::IpAddr;

use regogate_rego::builtins::{Args, BuiltinError, BuiltinResult, Context, undefined};
use regogate_rego::value::{Object, Value, as_str};

use super::certificate::{Certificate, der_of};
use super::extensions::{PURPOSES, address};
use super::{name_constraints, shape};
use crate::jws::{Algorithm, Error, Sha};

const ANY_PURPOSE: usize = 0;
const SERVER_AUTH: usize = 1;
const SIGNS_CERTIFICATES: u16 = 1 << 5;
/// The identifier 2.5.29.17, encoded.
const ALTERNATIVE_NAMES: [u8; 3] = [0x55, 29, 17];
/// OPA gives up at the same count.
const MAX_SIGNATURE_CHECKS: usize = 100;

pub fn verify(context: &Context, args: &[Value]) -> BuiltinResult {
    answer(args.string(0)?, Options::read(context, &Object::new()), |certificate| certificate.with_uri_strings())
}

pub fn verify_with_options(context: &Context, args: &[Value]) -> BuiltinResult {
    answer(args.string(0)?, Options::read(context, args.object(1)?), |certificate| Ok(certificate.value()))
}

fn answer(
    text: &str,
    options: Result<Options, BuiltinError>,
    show: fn(&Certificate) -> Result<Value, Error>,
) -> BuiltinResult {
    let verdict = |chain: Vec<Value>| Ok(Value::from(vec![(!chain.is_empty()).into(), chain.into()]));
    let Ok(der) = der_of(text) else { return verdict(Vec::new()) };
    let certificates = match Certificate::read_all(&der) {
        Err(Error::Invalid(_)) => return verdict(Vec::new()),
        read => read?,
    };
    let options = options?;
    let [root, intermediates @ .., leaf] = certificates.as_slice() else { return verdict(Vec::new()) };
    let mut search = Search { root, intermediates, options: &options, chain: vec![leaf], checks: 0 };
    if !options.is_current(leaf) || !options.names_host(leaf) {
        return verdict(Vec::new());
    }
    let found = if leaf.raw == root.raw { search.is_acceptable()? } else { search.extend()? };
    verdict(if found { search.chain.into_iter().map(show).collect::<Result<_, _>>()? } else { Vec::new() })
}

struct Options {
    host: String,
    now_ns: i64,
    purposes: Vec<usize>,
}

impl Options {
    fn read(context: &Context, given: &Object) -> Result<Self, BuiltinError> {
        let mut options = Self { host: String::new(), now_ns: context.now_ns(), purposes: Vec::new() };
        let invalid = || undefined("invalid option for verifying certificates");
        for (name, value) in given.iter() {
            match (as_str(name), value) {
                (None, _) => {}
                (Some("DNSName"), Value::String(host)) => options.host = host.trim_matches('"').to_ascii_lowercase(),
                (Some("CurrentTime"), Value::Number(time)) => options.now_ns = time.as_i64().ok_or_else(invalid)?,
                (Some("MaxConstraintComparisons"), Value::Number(limit)) if limit.as_i64().is_some() => {}
                (Some("KeyUsages"), Value::Array(names)) => {
                    options.purposes = purposes(names.iter()).ok_or_else(invalid)?
                }
                (Some("KeyUsages"), Value::Set(names)) => {
                    options.purposes = purposes(names.iter()).ok_or_else(invalid)?
                }
                _ => return Err(invalid()),
            }
        }
        if options.purposes.is_empty() {
            options.purposes.push(SERVER_AUTH);
        }
        Ok(options)
    }

    /// Whether it is in date, and has no critical extension that we would ignore.
    fn is_current(&self, certificate: &Certificate) -> bool {
        let validity = &certificate.parsed.validity;
        let [from, to] =
            [validity.not_before, validity.not_after].map(|time| time.to_datetime().unix_timestamp_nanos());
        (from..=to).contains(&self.now_ns.into()) && certificate.extensions.unhandled_critical.is_empty()
    }

    fn names_host(&self, leaf: &Certificate) -> bool {
        let names = &leaf.extensions.names;
        let bare = self.host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(&self.host);
        if let Ok(wanted) = bare.parse::<IpAddr>() {
            return names.addresses.iter().any(|bytes| address(bytes) == Ok(wanted.to_canonical()));
        }
        let host = self.host.strip_suffix('.').unwrap_or(&self.host);
        let is_label = |label: &str| {
            !label.is_empty()
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_well_formed = host.split('.').all(is_label);
        let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
        self.host.is_empty()
            || names.dns.iter().map(|name| name.to_ascii_lowercase()).any(|name| match is_well_formed {
                true => name == host || Some(&name) == wildcard.as_ref(),
                false => name == self.host && name != ".",
            })
    }
}

fn purposes<'a>(names: impl Iterator<Item = &'a Value>) -> Option<Vec<usize>> {
    names
        .filter_map(as_str)
        .map(|name| PURPOSES.iter().position(|(_, known)| *known == name.trim_matches('"')))
        .collect()
}

struct Search<'a> {
    root: &'a Certificate<'a>,
    intermediates: &'a [Certificate<'a>],
    options: &'a Options,
    /// From the leaf up.
    chain: Vec<&'a Certificate<'a>>,
    checks: usize,
}

impl Search<'_> {
    /// Adds issuers until the chain ends at the root and is acceptable, or leaves it as it was.
    fn extend(&mut self) -> Result<bool, Error> {
        let Some(&child) = self.chain.last() else { return Ok(false) };
        let candidates = self.intermediates.iter().map(|issuer| (issuer, false));
        for (issuer, is_root) in [(self.root, true)].into_iter().chain(candidates) {
            let is_named_issuer = issuer.parsed.subject.as_raw() == child.parsed.issuer.as_raw();
            if !is_named_issuer || self.chain.iter().any(|link| is_same(link, issuer)) {
                continue;
            }
            self.checks += 1;
            if self.checks > MAX_SIGNATURE_CHECKS {
                return Ok(false);
            }
            if self.may_issue(issuer, is_root) && is_signed_by(child, issuer)? {
                self.chain.push(issuer);
                let is_complete = if is_root { self.is_acceptable()? } else { self.extend()? };
                if is_complete {
                    return Ok(true);
                }
                self.chain.pop();
            }
        }
        Ok(false)
    }

    fn may_issue(&self, issuer: &Certificate, is_root: bool) -> bool {
        let is_authority = match issuer.extensions.basic {
            Some((is_ca, limit)) => is_ca && limit.is_none_or(|limit| self.chain.len() - 1 <= limit as usize),
            // Before version 3 a certificate could not say.
            None => is_root && issuer.parsed.version.0 < 2,
        };
        let usage = issuer.extensions.key_usage;
        is_authority && (usage == 0 || usage & SIGNS_CERTIFICATES != 0) && self.options.is_current(issuer)
    }

    fn is_acceptable(&self) -> Result<bool, Error> {
        let links = || self.chain.iter().map(|link| &link.extensions);
        let serves = |purpose: &usize| {
            *purpose == ANY_PURPOSE
                || links().all(|link| {
                    let is_unrestricted = link.purposes.is_empty() && link.unknown_purposes.is_empty();
                    is_unrestricted || link.purposes.contains(&ANY_PURPOSE) || link.purposes.contains(purpose)
                })
        };
        if !self.options.purposes.iter().any(serves) {
            return Ok(false);
        }
        for (height, authority) in links().enumerate() {
            for below in links().take(height) {
                if !name_constraints::allow(authority, &below.names)? {
                    return Ok(false);
                }
            }
        }
        // The root's own policies play no part.
        if links().rev().skip(1).any(|link| link.require_explicit_policy.is_some() || link.maps_any_policy) {
            return Err(Error::Unsupported("a certificate chain that requires an explicit policy"));
        }
        Ok(true)
    }
}

/// Whether both stand for one entity, as when two CAs have signed each other.
fn is_same(one: &Certificate, other: &Certificate) -> bool {
    let [one_names, other_names] = [one, other].map(|certificate| {
        certificate
            .parsed
            .extensions()
            .iter()
            .find(|extension| extension.oid.as_bytes() == ALTERNATIVE_NAMES)
            .map(|names| names.value)
    });
    one.parsed.subject.as_raw() == other.parsed.subject.as_raw() && one.key == other.key && one_names == other_names
}

fn is_signed_by(child: &Certificate, issuer: &Certificate) -> Result<bool, Error> {
    let algorithm = match shape::signature_algorithm(&child.parsed.signature_algorithm) {
        4 => Algorithm::Rsa(Sha::S256),
        5 => Algorithm::Rsa(Sha::S384),
        6 => Algorithm::Rsa(Sha::S512),
        10 => Algorithm::Ecdsa(Sha::S256),
        11 => Algorithm::Ecdsa(Sha::S384),
        12 => Algorithm::Ecdsa(Sha::S512),
        13 => Algorithm::RsaPss(Sha::S256),
        14 => Algorithm::RsaPss(Sha::S384),
        15 => Algorithm::RsaPss(Sha::S512),
        16 => Algorithm::EdDsa,
        // MD5, SHA-1 and DSA.
        _ => return Ok(false),
    };
    let signed = child.parsed.tbs_certificate.as_ref();
    let signature = &child.parsed.signature_value.data;
    issuer.key.as_ref().map_or(Ok(false), |key| key.verify_der(algorithm, signed, signature))
}
