//! Searching, cutting and joining strings. Positions count characters.

use super::args::{Args, string, undefined};
use super::haystack::{self, Haystack};
use super::size::reserve_values;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::bytes::{
    count_runes, from_bytes, from_text, has_raw, joined, runes, split_at_rune, to_bytes, to_text,
};
use crate::value::{Value, unicode};

pub(super) const TABLE: BuiltinTable = &[
    ("concat", concat),
    ("contains", contains),
    ("indexof", index_of),
    ("indexof_n", indexes_of),
    ("lower", |_, args| recase(args, u8::is_ascii_uppercase, str::to_ascii_lowercase, unicode::lower)),
    ("replace", |context, args| replace(context, args.string(0)?, &[(args.string(1)?, args.string(2)?)])),
    ("split", |context, args| Ok(split(context, args, usize::MAX)?.into())),
    ("strings.count", count),
    ("strings.replace_n", replace_each),
    ("strings.reverse", reverse),
    ("strings.split_n", split_n),
    ("substring", substring),
    ("trim", |_, args| trim(args, |text, unwanted| text.trim_matches(unwanted))),
    ("trim_left", |_, args| trim(args, |text, unwanted| text.trim_start_matches(unwanted))),
    ("trim_prefix", trim_prefix),
    ("trim_right", |_, args| trim(args, |text, unwanted| text.trim_end_matches(unwanted))),
    ("trim_space", |_, args| Ok(part(args, args.string(0)?.trim()))),
    ("trim_suffix", trim_suffix),
    ("upper", |_, args| recase(args, u8::is_ascii_lowercase, str::to_ascii_uppercase, unicode::upper)),
];

/// A part of the first argument, which is shared if the part is all of it.
fn part(args: &[Value], text: &str) -> Value {
    match args.value(0) {
        Value::String(whole) if whole.len() == text.len() => Value::String(whole.clone()),
        _ => text.into(),
    }
}

fn any_of(letters: &str) -> impl Fn(char) -> bool {
    // Sorted if there are many, so that a caller's two long strings do not take quadratic time.
    let mut sorted: Vec<char> = if letters.len() > 64 { letters.chars().collect() } else { Vec::new() };
    sorted.sort_unstable();
    move |letter| if sorted.is_empty() { letters.contains(letter) } else { sorted.binary_search(&letter).is_ok() }
}

/// Go compares characters here, so any byte that is not text is the same as any other, and as U+FFFD.
fn trim(args: &[Value], cut: for<'a> fn(&'a str, &dyn Fn(char) -> bool) -> &'a str) -> BuiltinResult {
    let haystack = Haystack::new(args.string(0)?);
    let kept = cut(&haystack.text, &any_of(&to_text(args.string(1)?)));
    let start = kept.as_ptr().addr() - haystack.text.as_ptr().addr();
    Ok(part(args, haystack.part(start..start + kept.len())))
}

/// Each byte as a character of its own, since a raw byte can match part of a character.
fn by_byte(text: &str) -> String {
    to_bytes(text).iter().copied().map(char::from).collect()
}

fn count(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = args.string(0)?;
    Ok(Value::from(match args.string(1)? {
        "" => count_runes(text) + 1,
        wanted if has_raw(wanted) => by_byte(text).matches(&by_byte(wanted)).count(),
        wanted => text.matches(wanted).count(),
    }))
}

fn reverse(_: &Context, args: &[Value]) -> BuiltinResult {
    let parts: Vec<&str> = runes(args.string(0)?).map(|rune| rune.held).collect();
    Ok(joined(&parts.into_iter().rev().collect::<String>()))
}

fn contains(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = args.string(0)?;
    let wanted = args.string(1)?;
    Ok((haystack::contains(text, wanted) || has_raw(wanted) && by_byte(text).contains(&by_byte(wanted))).into())
}

fn trim_prefix(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = args.string(0)?;
    Ok(part(args, text.strip_prefix(args.string(1)?).unwrap_or(text)))
}

fn trim_suffix(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = args.string(0)?;
    Ok(part(args, text.strip_suffix(args.string(1)?).unwrap_or(text)))
}

fn recase(
    args: &[Value],
    changes: fn(&u8) -> bool,
    ascii: fn(&str) -> String,
    other: fn(char) -> char,
) -> BuiltinResult {
    let text = args.string(0)?;
    Ok(if !text.is_ascii() {
        from_text(&to_text(text).chars().map(other).collect::<String>())
    } else if text.as_bytes().iter().any(changes) {
        ascii(text).into()
    } else {
        args.value(0).clone()
    })
}

fn concat(context: &Context, args: &[Value]) -> BuiltinResult {
    let separator = args.string(0)?;
    let size = args.items(1)?.try_fold(0, |size, item| string(item).map(|text| size + separator.len() + text.len()))?;
    context.reserve(size)?;
    let mut text = String::with_capacity(size);
    for (position, item) in args.items(1)?.enumerate() {
        text.extend([if position > 0 { separator } else { "" }, string(item)?]);
    }
    Ok(joined(&text))
}

/// The first `limit` parts.
fn split(context: &Context, args: &[Value], limit: usize) -> Result<Vec<Value>, BuiltinError> {
    let text = args.string(0)?;
    let separator = args.string(1)?;
    let mut parts = Vec::with_capacity(8);
    let mut add = |piece: &str| {
        if parts.len() == parts.capacity() {
            reserve_values(context, parts.len())?;
        }
        parts.push(part(args, piece));
        Ok::<(), BuiltinError>(())
    };
    match separator.as_bytes() {
        [] => runes(text).map(|rune| rune.held).take(limit).try_for_each(&mut add),
        [byte] => text.split(char::from(*byte)).take(limit).try_for_each(&mut add),
        _ => text.split(separator).take(limit).try_for_each(&mut add),
    }?;
    Ok(parts)
}

/// The first parts, or for a negative count the last.
fn split_n(context: &Context, args: &[Value]) -> BuiltinResult {
    let count = args.integer(2)?;
    let mut parts = split(context, args, usize::try_from(count).unwrap_or(usize::MAX))?;
    let wanted = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
    parts.drain(..parts.len().saturating_sub(wanted));
    Ok(parts.into())
}

fn needle(args: &[Value]) -> Result<&str, BuiltinError> {
    match args.string(1)? {
        "" => Err(undefined("empty search character")),
        needle => Ok(needle),
    }
}

fn index_of(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = to_text(args.string(0)?);
    let wanted = to_text(needle(args)?);
    Ok(haystack::find(&text, &wanted).map_or(Value::from(-1), |at| text.split_at(at).0.chars().count().into()))
}

/// Overlapping matches count.
fn indexes_of(context: &Context, args: &[Value]) -> BuiltinResult {
    let text = to_text(args.string(0)?);
    let wanted = to_text(needle(args)?);
    let mut rest = &*text;
    let mut position = 0;
    let mut found = Vec::new();
    let first_length = wanted.chars().next().map_or(1, char::len_utf8);
    while let Some((before, _)) = rest.split_once(&*wanted) {
        context.tick()?;
        position += before.chars().count();
        found.push(Value::from(position));
        position += 1;
        rest = rest.get(before.len() + first_length..).unwrap_or_default();
    }
    Ok(found.into())
}

fn substring(_: &Context, args: &[Value]) -> BuiltinResult {
    let text = args.string(0)?;
    let start = args.integer(1)?;
    let length = args.integer(2)?;
    let start = usize::try_from(start).map_err(|_| undefined("negative offset"))?;
    let (_, rest) = split_at_rune(text, start);
    let kept = usize::try_from(length).map_or(rest, |length| split_at_rune(rest, length).0);
    let whole = kept.len() == text.len() && length >= 0;
    Ok(if has_raw(kept) && !whole { from_text(&to_text(kept)) } else { part(args, kept) })
}

fn replace_each(context: &Context, args: &[Value]) -> BuiltinResult {
    let pairs = args.object(0)?.iter_sorted().map(|(old, new)| Ok((string(old)?, string(new)?)));
    replace(context, args.string(1)?, &pairs.collect::<Result<Vec<_>, BuiltinError>>()?)
}

/// One pass, in which the first pair that matches at a place wins.
fn replace(context: &Context, text: &str, pairs: &[(&str, &str)]) -> BuiltinResult {
    if let [(old, new)] = pairs
        && !old.is_empty()
        && !has_raw(old)
    {
        let places = || memchr::memmem::find_iter(text.as_bytes(), old.as_bytes());
        let growth = if new.len() > old.len() { places().count().saturating_mul(new.len() - old.len()) } else { 0 };
        context.reserve(growth)?;
        let mut replaced = String::with_capacity(text.len() + growth);
        let mut start = 0;
        for place in places() {
            replaced.push_str(text.get(start..place).unwrap_or_default());
            replaced.push_str(new);
            start = place + old.len();
        }
        replaced.push_str(text.split_at(start).1);
        return Ok(joined(&replaced));
    }
    // As in Go, an empty string matches before each byte, even inside a character.
    let mut pairs: Vec<_> = pairs.iter().map(|(old, new)| (to_bytes(old), to_bytes(new))).collect();
    pairs.sort_by_key(|(old, _)| old.first().copied());
    let empty = pairs.first().filter(|(old, _)| old.is_empty());
    let text = to_bytes(text);
    let mut rest = &*text;
    let mut replaced = Vec::with_capacity(text.len());
    let mut after_empty = false;
    loop {
        context.tick()?;
        let (_, later) = pairs.split_at(pairs.partition_point(|(old, _)| old.is_empty() || old.first() < rest.first()));
        let mut alike = later.iter().take_while(|(old, _)| old.first() == rest.first());
        let found = empty.filter(|_| !after_empty).or_else(|| alike.find(|(old, _)| rest.starts_with(old)));
        after_empty = found.is_some_and(|(old, _)| old.is_empty());
        let (taken, new) = match (found, rest.get(..1)) {
            (Some((old, new)), _) => (old.len(), &**new),
            (None, Some(byte)) => (1, byte),
            (None, None) => return Ok(from_bytes(&replaced)),
        };
        replaced.extend_from_slice(new);
        rest = rest.split_at(taken).1;
    }
}
