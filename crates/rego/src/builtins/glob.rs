//! `glob.*`. Patterns of only text, `*`, `**` and `?` are matched as they stand, and others are compiled.

use super::args::{Args, string, undefined};
use super::pattern::{Ascii, CharSet, Store, Syntax};
use super::{BoundBuiltin, BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::{has_raw, to_text};

pub(super) const TABLE: BuiltinTable = &[
    ("glob.match", |context, args| is_match(&Store::Cache, &syntax(args.value(1))?, context, args)),
    ("glob.quote_meta", quote),
];

pub(super) fn bind(constants: &[Option<&Value>]) -> Option<BoundBuiltin> {
    let [pattern, Some(delimiters), ..] = constants else { return None };
    let syntax = syntax(delimiters).ok()?;
    let store = if pattern.is_some() { Store::constant() } else { Store::Cache };
    Some(Box::new(move |context, args| is_match(&store, &syntax, context, args)))
}

fn quote(_: &Context, args: &[Value]) -> BuiltinResult {
    let escaped = args
        .string(0)?
        .chars()
        .flat_map(|letter| r"*?\[]{}".contains(letter).then_some('\\').into_iter().chain([letter]));
    Ok(escaped.collect::<String>().into())
}

/// `*` and `?` do not match the delimiters. Null means none, and an empty list means a dot.
fn syntax(delimiters: &Value) -> Result<Syntax, BuiltinError> {
    let mut set = CharSet::default();
    match delimiters {
        Value::Null => {}
        Value::Array(listed) if listed.is_empty() => set.ascii = Ascii::of(b'.'),
        Value::Array(listed) => {
            for item in listed.iter() {
                let letter = to_text(string(item)?).parse::<char>();
                let code = letter.map_err(|_| undefined("a delimiter must be one character"))?.into();
                set.add(code, code);
            }
        }
        _ => return Err(undefined("operand must be an array")),
    }
    Ok(Syntax::Glob(set.sorted()))
}

fn is_match(store: &Store, syntax: &Syntax, context: &Context, args: &[Value]) -> BuiltinResult {
    let pattern = args.string(0)?;
    let text = args.string(2)?;
    if let Syntax::Glob(delimiters) = syntax
        && delimiters.count_others() == 0
        && memchr::memchr3(b'[', b'{', b'\\', pattern.as_bytes()).is_none()
        && !has_raw(pattern)
        && !has_raw(text)
        && let Some(answer) = match_directly(pattern.as_bytes(), delimiters.ascii, text.as_bytes())
    {
        return Ok(answer.into());
    }
    Ok(store.get(syntax, pattern)?.is_match(context, &to_text(text))?.into())
}

/// `None` if going back over the text would take more than linear time.
fn match_directly(pattern: &[u8], delimiters: Ascii, text: &[u8]) -> Option<bool> {
    let after_letter = |at: usize| at + text.get(at).map_or(1, |first| first.leading_ones().max(1) as usize);
    // Where to go on, in the pattern and the text, if the last `*` or the last `**` is to match more.
    let mut star = None;
    let mut double_star = None;
    // Most patterns of a list differ from the text before their first wildcard.
    let mut step =
        pattern.iter().zip(text).take_while(|(wanted, byte)| wanted == byte && !matches!(wanted, b'*' | b'?')).count();
    let mut at = step;
    if pattern.get(step).is_some_and(|wanted| !matches!(wanted, b'*' | b'?')) {
        return Some(false);
    }
    for _ in 0..8 * (pattern.len() + text.len()) + 8 {
        match (pattern.get(step), text.get(at)) {
            (Some(b'*'), _) if pattern.get(step + 1) == Some(&b'*') => {
                step += 2;
                if step == pattern.len() {
                    return Some(true);
                }
                star = None;
                double_star = Some((step, at));
            }
            (Some(b'*'), _) => {
                step += 1;
                star = Some((step, at));
            }
            (None, None) => return Some(true),
            (Some(b'?'), Some(byte)) if !delimiters.has(*byte) => {
                step += 1;
                at = after_letter(at);
            }
            (Some(wanted), Some(byte)) if wanted == byte && *wanted != b'?' => {
                step += 1;
                at += 1;
            }
            _ => {
                star = star.filter(|(_, from)| text.get(*from).is_some_and(|byte| !delimiters.has(*byte)));
                match star.as_mut().or(double_star.as_mut()) {
                    Some((resume, from)) if *from < text.len() => {
                        *from = after_letter(*from);
                        step = *resume;
                        at = *from;
                    }
                    _ => return Some(false),
                }
            }
        }
    }
    None
}
