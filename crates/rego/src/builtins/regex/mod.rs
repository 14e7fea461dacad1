//! `regex.*`, with Go's syntax and Go's rules for empty matches and replacements.

mod overlap;

use super::args::{Args, undefined};
use super::haystack::Haystack;
use super::pattern::{Matches, Pattern, Store, Syntax};
use super::{BoundBuiltin, BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::{joined, to_text};

pub(super) const TABLE: BuiltinTable = &[
    ("re_match", |context, args| is_match(&Store::Cache, context, args)),
    ("regex.find_all_string_submatch_n", |context, args| find_groups(&Store::Cache, context, args)),
    ("regex.find_n", |context, args| find(&Store::Cache, context, args)),
    ("regex.globs_match", overlap::globs_match),
    ("regex.is_valid", is_valid),
    ("regex.match", |context, args| is_match(&Store::Cache, context, args)),
    ("regex.replace", |context, args| replace(&Store::Cache, context, args)),
    ("regex.split", |context, args| split(&Store::Cache, context, args)),
    ("regex.template_match", |context, args| template_match(&Store::Cache, context, args)),
];

pub(super) fn bind(name: &str, constants: &[Option<&Value>]) -> Option<BoundBuiltin> {
    let builtin: fn(&Store, &Context, &[Value]) -> BuiltinResult = match (name, constants) {
        ("regex.match" | "re_match", [Some(_), ..]) => is_match,
        ("regex.find_all_string_submatch_n", [Some(_), ..]) => find_groups,
        ("regex.find_n", [Some(_), ..]) => find,
        ("regex.replace", [_, Some(_), ..]) => replace,
        ("regex.split", [Some(_), ..]) => split,
        ("regex.template_match", [Some(_), _, Some(_), Some(_)]) => template_match,
        _ => return None,
    };
    let store = Store::constant();
    Some(Box::new(move |context, args| builtin(&store, context, args)))
}

fn is_valid(_: &Context, args: &[Value]) -> BuiltinResult {
    Ok(args.string(0).map_or(Ok(false), |source| Syntax::Regex.accepts(source))?.into())
}

fn is_match(store: &Store, context: &Context, args: &[Value]) -> BuiltinResult {
    let text = to_text(args.string(1)?);
    Ok(store.get(&Syntax::Regex, args.string(0)?)?.is_match(context, &text)?.into())
}

/// A negative limit is none.
fn limit(args: &[Value]) -> Result<usize, BuiltinError> {
    Ok(usize::try_from(args.integer(2)?).unwrap_or(usize::MAX))
}

fn find(store: &Store, context: &Context, args: &[Value]) -> BuiltinResult {
    let haystack = Haystack::new(args.string(1)?);
    let limit = limit(args)?;
    let pattern = store.get(&Syntax::Regex, args.string(0)?)?;
    let mut matches = pattern.matches(context, &haystack.text, false);
    let mut parts = Vec::new();
    while parts.len() < limit
        && let Some(found) = matches.advance()?
    {
        parts.push(Value::from(haystack.part(found)));
    }
    Ok(parts.into())
}

fn group<'a>(haystack: &Haystack<'a>, found: &Matches, number: usize) -> Option<&'a str> {
    Some(haystack.part(found.group(number)?))
}

fn find_groups(store: &Store, context: &Context, args: &[Value]) -> BuiltinResult {
    let haystack = Haystack::new(args.string(1)?);
    let limit = limit(args)?;
    let pattern = store.get(&Syntax::Regex, args.string(0)?)?;
    let mut matches = pattern.matches(context, &haystack.text, true);
    let mut found = Vec::new();
    while found.len() < limit && matches.advance()?.is_some() {
        let groups = (0..=pattern.groups.len())
            .map(|number| context.tick().map(|()| group(&haystack, &matches, number).unwrap_or_default().into()));
        found.push(Value::from(groups.collect::<Result<Vec<Value>, _>>()?));
    }
    Ok(found.into())
}

fn split(store: &Store, context: &Context, args: &[Value]) -> BuiltinResult {
    let source = args.string(0)?;
    let haystack = Haystack::new(args.string(1)?);
    let pattern = store.get(&Syntax::Regex, source)?;
    let mut matches = pattern.matches(context, &haystack.text, false);
    let mut parts = Vec::new();
    let mut start = 0;
    let mut last_match = 0;
    while let Some(found) = matches.advance()? {
        if found.end > 0 {
            parts.push(Value::from(haystack.part(start..found.start)));
        }
        start = found.end;
        last_match = found.start;
    }
    if last_match < haystack.text.len() || haystack.text.is_empty() && !source.is_empty() {
        parts.push(haystack.rest(start).into());
    }
    Ok(parts.into())
}

fn replace(store: &Store, context: &Context, args: &[Value]) -> BuiltinResult {
    let haystack = Haystack::new(args.string(0)?);
    let template = args.string(2)?;
    let pattern = store.get(&Syntax::Regex, args.string(1)?)?;
    let has_references = template.contains('$');
    let mut matches = pattern.matches(context, &haystack.text, has_references);
    let mut replaced = String::with_capacity(haystack.text.len());
    let mut start = 0;
    while let Some(whole) = matches.advance()? {
        replaced.push_str(haystack.part(start..whole.start));
        start = whole.end;
        let mut rest = template;
        while has_references && let Some((plain, after)) = rest.split_once('$') {
            context.tick()?;
            replaced.push_str(plain);
            let (name, after) = reference(after);
            replaced.push_str(
                name.map_or("$", |name| named_group(&haystack, &pattern, &matches, name).unwrap_or_default()),
            );
            rest = after;
        }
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

fn named_group<'a>(haystack: &Haystack<'a>, pattern: &Pattern, found: &Matches, name: &str) -> Option<&'a str> {
    match name.parse().ok().filter(|_| name == "0" || !name.starts_with('0')) {
        Some(index) if index <= pattern.groups.len() => group(haystack, found, index),
        Some(_) => None,
        None => (1..)
            .zip(&pattern.groups)
            .filter(|(_, known)| ***known == *name)
            .find_map(|(index, _)| group(haystack, found, index)),
    }
}

/// The template is literal text, but for patterns between the two delimiters.
fn template_match(store: &Store, context: &Context, args: &[Value]) -> BuiltinResult {
    let template = args.string(0)?;
    let text = args.string(1)?;
    let delimiter = |position| match args.string(position)?.as_bytes() {
        &[delimiter] => Ok(delimiter),
        _ => Err(undefined("a delimiter must be one character")),
    };
    let syntax = Syntax::Template { open: delimiter(2)?, close: delimiter(3)? };
    Ok(store.get(&syntax, template)?.is_match(context, &to_text(text))?.into())
}
