//! An index over many patterns, which finds the few that can match a subject.

mod by_hash;
mod by_needle;
#[cfg(test)]
mod tests;

use ipnet::IpNet;

use self::by_hash::ByHash;
use self::by_needle::ByNeedle;
use super::cache::hash_of;
use super::cidr;
use super::pattern::{CharSet, Syntax, needles};
use crate::value::bytes::has_raw;
use crate::value::{Value, as_str};

/// Prefixes and suffixes are told apart by this many bytes at most.
const MAX_AFFIX_BYTES: usize = 128;

/// The builtin that the patterns are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum PatternKind {
    /// `regex.match(pattern, subject)`
    Regex,
    /// `glob.match(pattern, _, subject)`
    Glob,
    /// `net.cidr_contains(pattern, subject)`
    Cidr,
    /// `startswith(subject, pattern)`
    Prefix,
    /// `endswith(subject, pattern)`
    Suffix,
    /// `contains(subject, pattern)`
    Substring,
}

pub(crate) struct PatternIndex {
    kind: PatternKind,
    lookup: Lookup,
    /// The positions of the patterns that the lookup does not have.
    always: Box<[u32]>,
}

enum Lookup {
    Hashes(ByHash),
    Needles(ByNeedle),
}

impl PatternIndex {
    pub(crate) fn new(kind: PatternKind, patterns: impl Iterator<Item = (Value, u32)>) -> Self {
        let mut always = Vec::new();
        let lookup = if matches!(kind, PatternKind::Cidr | PatternKind::Prefix | PatternKind::Suffix) {
            Lookup::Hashes(ByHash::new(patterns.map(|(pattern, at)| (key(kind, &pattern), at)), &mut always))
        } else {
            Lookup::Needles(ByNeedle::new(patterns.map(|(pattern, at)| (conditions(kind, &pattern), at)), &mut always))
        };
        Self { kind, lookup, always: always.into() }
    }

    /// Adds the position of every pattern for which the builtin may give anything but false, and perhaps of others.
    /// They come in no order, and each once.
    pub(crate) fn candidates(&self, subject: &Value, found: &mut Vec<u32>) {
        found.extend(&self.always);
        match (&self.lookup, plain_text(subject)) {
            (Lookup::Needles(lookup), text) => lookup.find(text, found),
            (Lookup::Hashes(lookup), _) if self.kind == PatternKind::Cidr => match cidr::address_or_network(subject) {
                Ok(inner) => lookup.find(|length| network_hash(inner, length), found),
                Err(_) => found.extend(lookup.positions()),
            },
            (Lookup::Hashes(lookup), Some(text)) => lookup.find(|length| affix_hash(self.kind, text, length), found),
            (Lookup::Hashes(lookup), None) => found.extend(lookup.positions()),
        }
    }
}

/// A byte that is not text can match part of a character, so a string with one is left to the builtin.
fn plain_text(value: &Value) -> Option<&str> {
    as_str(value).filter(|text| !has_raw(text))
}

fn conditions(kind: PatternKind, pattern: &Value) -> Vec<needles::Needles> {
    match (kind, plain_text(pattern)) {
        (_, None) => Vec::new(),
        (PatternKind::Regex, Some(source)) => needles::of_pattern(&Syntax::Regex, source),
        (PatternKind::Glob, Some(source)) => needles::of_pattern(&Syntax::Glob(CharSet::default()), source),
        (_, Some(text)) => needles::of_text(text),
    }
}

/// The pattern's length, in bits or bytes, and its hash.
fn key(kind: PatternKind, pattern: &Value) -> Option<(u8, u64)> {
    if kind == PatternKind::Cidr {
        let network = cidr::network(pattern).ok()?;
        return Some((network.prefix_len(), network_hash(network, network.prefix_len())?));
    }
    let text = plain_text(pattern)?;
    let length = text.len().min(MAX_AFFIX_BYTES) as u8;
    Some((length, affix_hash(kind, text, length)?))
}

fn network_hash(network: IpNet, length: u8) -> Option<u64> {
    IpNet::new(network.addr(), length).ok().map(|wider| hash_of(wider.trunc()))
}

fn affix_hash(kind: PatternKind, text: &str, length: u8) -> Option<u64> {
    let spare = text.len().checked_sub(length.into())?;
    let start = if kind == PatternKind::Suffix { spare } else { 0 };
    text.as_bytes().get(start..start + usize::from(length)).map(hash_of)
}
