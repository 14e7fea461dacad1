//! `semver.*`. OPA is looser than the specification: it takes a leading `v`.

use super::args::{Args, undefined};
use super::{BuiltinResult, BuiltinTable, Context};
use crate::value::Value;

pub(super) const TABLE: BuiltinTable = &[
    ("semver.compare", compare),
    ("semver.is_valid", |_, args| Ok(args.string(0).ok().and_then(Version::parse).is_some().into())),
];

/// The fields are in order of precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Version<'a> {
    numbers: [i64; 3],
    released: bool,
    pre_release: Vec<Identifier<'a>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Identifier<'a> {
    Number(i64),
    Word(&'a str),
}

impl<'a> Version<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = split_suffix(text, '+')?;
        let (text, pre_release) = split_suffix(text, '-')?;
        if text.split('.').chain(pre_release.split('.')).any(has_leading_zero) {
            return None;
        }
        let mut numbers = text.splitn(3, '.').map(|number| number.parse().ok());
        identifiers(build)?;
        Some(Self {
            numbers: [numbers.next()??, numbers.next()??, numbers.next()??],
            released: pre_release.is_empty(),
            pre_release: identifiers(pre_release)?,
        })
    }
}

/// What stands before and after `mark`. `None` if the mark is there and nothing follows it.
fn split_suffix(text: &str, mark: char) -> Option<(&str, &str)> {
    match text.split_once(mark) {
        Some((_, "")) => None,
        parts => parts.or(Some((text, ""))),
    }
}

fn has_leading_zero(part: &str) -> bool {
    part.len() > 1 && part.starts_with('0') && part.bytes().all(|byte| byte.is_ascii_digit())
}

fn identifiers(text: &str) -> Option<Vec<Identifier<'_>>> {
    let parts = text.split('.').filter(|_| !text.is_empty()).map(|part| match part {
        "" => None,
        _ if part.bytes().all(|byte| byte.is_ascii_digit()) => {
            Some(Identifier::Number(part.parse().unwrap_or(i64::MAX)))
        }
        _ => part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-').then_some(Identifier::Word(part)),
    });
    parts.collect()
}

fn compare(_: &Context, args: &[Value]) -> BuiltinResult {
    let version = |position| Version::parse(args.string(position)?).ok_or_else(|| undefined("not a valid SemVer"));
    Ok((version(0)?.cmp(&version(1)?) as i64).into())
}
