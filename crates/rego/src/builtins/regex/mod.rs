//! `regex.*`, with Go's syntax and Go's rules for empty matches and replacements.

mod classes;
pub(super) mod compiled;
mod overlap;
mod syntax;

use std::cell::RefCell;
use std::sync::Arc;

use regex_automata::util::captures::Captures;

use self::compiled::{Pattern, PatternError, Patterns, push_literal};
use super::args::{Args, undefined};
use super::haystack::Haystack;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::{joined, to_text};

pub(super) const TABLE: BuiltinTable = &[
    ("re_match", is_match),
    ("regex.find_all_string_submatch_n", find_groups),
    ("regex.find_n", find),
    ("regex.globs_match", overlap::globs_match),
    ("regex.is_valid", is_valid),
    ("regex.match", is_match),
    ("regex.replace", replace),
    ("regex.split", split),
    ("regex.template_match", template_match),
];

pub(super) static PATTERNS: Patterns = Patterns::new();

pub(super) fn compile(pattern: &str) -> Result<Arc<Pattern>, PatternError> {
    PATTERNS.get(pattern, || syntax::translate(pattern))
}

/// Whether Go would take the pattern.
pub(super) fn check(pattern: &str) -> Result<bool, BuiltinError> {
    match syntax::translate(pattern) {
        Err(PatternError::TooLarge) => Err(PatternError::TooLarge.into()),
        translated => Ok(translated.is_ok()),
    }
}

fn is_valid(_: &Context, args: &[Value]) -> BuiltinResult {
    args.string(0).map_or(Ok(false), check).map(Value::from)
}

fn is_match(_: &Context, args: &[Value]) -> BuiltinResult {
    thread_local! {
        /// A loop mostly matches one pattern, and this spares it the shared cache.
        static LAST: RefCell<Option<(Box<str>, Arc<Pattern>)>> = const { RefCell::new(None) };
    }
    let source = args.string(0)?;
    let text = to_text(args.string(1)?);
    LAST.with_borrow_mut(|last| {
        let (_, pattern) = match last {
            Some(known) if *known.0 == *source => known,
            _ => last.insert((source.into(), compile(source)?)),
        };
        Ok(pattern.regex.is_match(&*text).into())
    })
}

/// A negative limit is none.
fn limit(args: &[Value]) -> Result<usize, BuiltinError> {
    Ok(usize::try_from(args.integer(2)?).unwrap_or(usize::MAX))
}

fn find(context: &Context, args: &[Value]) -> BuiltinResult {
    let haystack = Haystack::new(args.string(1)?);
    let limit = limit(args)?;
    let pattern = compile(args.string(0)?)?;
    let found = pattern.regex.find_iter(&*haystack.text).take(limit);
    let found = found.map(|found| context.tick().map(|()| haystack.part(found.range()).into()));
    Ok(found.collect::<Result<Vec<Value>, _>>()?.into())
}

fn group<'a>(haystack: &Haystack<'a>, found: &Captures, index: usize) -> Option<&'a str> {
    Some(haystack.part(found.get_group(index)?.range()))
}

fn find_groups(context: &Context, args: &[Value]) -> BuiltinResult {
    let haystack = Haystack::new(args.string(1)?);
    let limit = limit(args)?;
    let pattern = compile(args.string(0)?)?;
    let mut matches = Vec::new();
    for found in pattern.regex.captures_iter(&*haystack.text).take(limit) {
        let groups = (0..=pattern.groups.len())
            .map(|index| context.tick().map(|()| group(&haystack, &found, index).unwrap_or_default().into()));
        matches.push(Value::from(groups.collect::<Result<Vec<Value>, _>>()?));
    }
    Ok(matches.into())
}

fn split(context: &Context, args: &[Value]) -> BuiltinResult {
    let source = args.string(0)?;
    let haystack = Haystack::new(args.string(1)?);
    let pattern = compile(source)?;
    let mut parts = Vec::new();
    let mut start = 0;
    let mut last_match = 0;
    for found in pattern.regex.find_iter(&*haystack.text) {
        context.tick()?;
        if found.end() > 0 {
            parts.push(Value::from(haystack.part(start..found.start())));
        }
        start = found.end();
        last_match = found.start();
    }
    if last_match < haystack.text.len() || haystack.text.is_empty() && !source.is_empty() {
        parts.push(haystack.rest(start).into());
    }
    Ok(parts.into())
}

fn replace(context: &Context, args: &[Value]) -> BuiltinResult {
    let haystack = Haystack::new(args.string(0)?);
    let template = args.string(2)?;
    let pattern = compile(args.string(1)?)?;
    let mut replaced = String::with_capacity(haystack.text.len());
    let mut start = 0;
    for found in pattern.regex.captures_iter(&*haystack.text) {
        let Some(whole) = found.get_match() else { continue };
        replaced.push_str(haystack.part(start..whole.start()));
        start = whole.end();
        let mut rest = template;
        while let Some((plain, after)) = rest.split_once('$') {
            context.tick()?;
            replaced.push_str(plain);
            let (name, after) = reference(after);
            replaced
                .push_str(name.map_or("$", |name| named_group(&haystack, &pattern, &found, name).unwrap_or_default()));
            rest = after;
        }
        context.tick()?;
        replaced.push_str(rest);
    }
    replaced.push_str(haystack.rest(start));
    Ok(joined(&replaced))
}

/// Reads `name` or `{name}` after a `$`. Without one, the `$` stands for itself.
fn reference(text: &str) -> (Option<&str>, &str) {
    let braced = text.strip_prefix('{');
    let inside = braced.unwrap_or(text);
    let name_end = inside.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(inside.len());
    let (name, rest) = inside.split_at(name_end);
    let after_name = if braced.is_some() { rest.strip_prefix('}') } else { Some(rest) };
    match after_name {
        Some(rest) if !name.is_empty() => (Some(name), rest),
        _ => (None, text.strip_prefix('$').unwrap_or(text)),
    }
}

fn named_group<'a>(haystack: &Haystack<'a>, pattern: &Pattern, found: &Captures, name: &str) -> Option<&'a str> {
    match name.parse().ok().filter(|_| name == "0" || !name.starts_with('0')) {
        Some(index) if index <= pattern.groups.len() => group(haystack, found, index),
        Some(_) => None,
        None => (1..)
            .zip(&pattern.groups)
            .filter(|(_, known)| *known == name)
            .find_map(|(index, _)| group(haystack, found, index)),
    }
}

/// The template is literal text, but for patterns between the two delimiters.
fn template_match(_: &Context, args: &[Value]) -> BuiltinResult {
    let template = args.string(0)?;
    let text = args.string(1)?;
    let delimiter = |position| match args.string(position)?.as_bytes() {
        &[delimiter] => Ok(delimiter),
        _ => Err(undefined("a delimiter must be one character")),
    };
    let open = delimiter(2)?;
    let close = delimiter(3)?;
    let unbalanced = || undefined("unbalanced delimiters");
    let mut source = String::from("^");
    let mut inner = String::new();
    let mut depth = 0usize;
    for letter in template.chars() {
        let outside_before = depth == 0;
        if letter == char::from(open) {
            depth += 1;
        } else if letter == char::from(close) {
            depth = depth.checked_sub(1).ok_or_else(unbalanced)?;
        }
        match (outside_before, depth == 0) {
            // Only ASCII has a meaning in a pattern, and an escape would hide the bytes of the rest.
            (true, true) if !letter.is_ascii() => source.push(letter),
            (true, true) => push_literal(&mut source, letter),
            (true, false) => inner.clear(),
            (false, false) => inner.push(letter),
            (false, true) if check(&format!("^{inner}$"))? => source.extend(["(", &inner, ")"]),
            (false, true) => return Err(PatternError::Invalid.into()),
        }
    }
    if depth > 0 {
        return Err(unbalanced());
    }
    Ok(compile(&(source + "$"))?.regex.is_match(&*to_text(text)).into())
}
