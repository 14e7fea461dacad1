//! `glob.*`. Patterns of only text, `*`, `**` and `?` are matched as they stand; others become regular expressions.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use super::args::{Args, string, undefined};
use super::regex::compiled::{MAX_NESTING, PatternError, Patterns, Translation, push_literal};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::{has_raw, strict_text, to_text};

pub(super) const TABLE: BuiltinTable = &[("glob.match", is_match), ("glob.quote_meta", quote)];

pub(super) static PATTERNS: Patterns = Patterns::new();

fn quote(_: &Context, args: &[Value]) -> BuiltinResult {
    let escaped = args
        .string(0)?
        .chars()
        .flat_map(|letter| r"*?\[]{}".contains(letter).then_some('\\').into_iter().chain([letter]));
    Ok(escaped.collect::<String>().into())
}

/// The characters that `*` and `?` do not match.
#[derive(Default)]
struct Delimiters {
    ascii: u128,
    others: String,
}

impl Delimiters {
    fn of(args: &[Value]) -> Result<Self, BuiltinError> {
        let mut delimiters = Self::default();
        if matches!(args.value(1), Value::Null) {
            return Ok(delimiters);
        }
        let listed = args.array(1)?;
        for item in listed {
            match to_text(string(item)?).parse::<char>().map_err(|_| undefined("a delimiter must be one character"))? {
                letter if letter.is_ascii() => delimiters.ascii |= 1 << u32::from(letter),
                letter => delimiters.others.push(letter),
            }
        }
        delimiters.ascii |= u128::from(listed.is_empty()) << b'.';
        Ok(delimiters)
    }

    fn has(&self, byte: u8) -> bool {
        byte.is_ascii() && self.ascii >> byte & 1 == 1
    }

    fn letters(&self) -> String {
        (0..128).filter(|byte| self.has(*byte)).map(char::from).chain(self.others.chars()).collect()
    }
}

fn is_match(_: &Context, args: &[Value]) -> BuiltinResult {
    let pattern = args.string(0)?;
    let delimiters = Delimiters::of(args)?;
    let text = args.string(2)?;
    let plain = !pattern.bytes().fold(false, |found, byte| found | matches!(byte, b'[' | b'{' | b'\\'));
    if plain
        && delimiters.others.is_empty()
        && !has_raw(pattern)
        && !has_raw(text)
        && let Some(answer) = match_directly(pattern.as_bytes(), &delimiters, text.as_bytes())
    {
        return Ok(answer.into());
    }
    let letters = delimiters.letters();
    let compiled = PATTERNS.get(&format!("{} {letters}{pattern}", letters.len()), || translate(pattern, &letters))?;
    Ok(compiled.regex.is_match(&*to_text(text)).into())
}

/// `None` if going back over the text would take more than linear time.
fn match_directly(pattern: &[u8], delimiters: &Delimiters, text: &[u8]) -> Option<bool> {
    let after_letter = |at: usize| at + text.get(at).map_or(1, |first| first.leading_ones().max(1) as usize);
    // Where to go on, in the pattern and the text, if the last `*` or the last `**` is to match more.
    let mut star = None;
    let mut double_star = None;
    let mut step = 0;
    let mut at = 0;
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

fn translate(pattern: &str, delimiters: &str) -> Result<Translation, PatternError> {
    let pattern = strict_text(pattern).ok_or(PatternError::Invalid)?;
    let one = if delimiters.is_empty() { ".".into() } else { format!("[^{}]", regex_syntax::escape(delimiters)) };
    let mut source = String::from("(?s)^");
    let mut rest = pattern.chars().peekable();
    let mut depth = 0;
    while let Some(letter) = rest.next() {
        match letter {
            '*' if rest.next_if_eq(&'*').is_some() => source.push_str(".*"),
            '*' => _ = write!(source, "{one}*"),
            '?' => source.push_str(&one),
            '[' => class(&mut source, &mut rest).ok_or(PatternError::Invalid)?,
            '{' if depth == MAX_NESTING => return Err(PatternError::TooLarge),
            '{' => {
                depth += 1;
                source.push_str("(?:");
            }
            ',' if depth > 0 => source.push('|'),
            '}' if depth > 0 => {
                depth -= 1;
                source.push(')');
            }
            '\\' => push_literal(&mut source, rest.next().ok_or(PatternError::Invalid)?),
            _ => push_literal(&mut source, letter),
        }
    }
    if depth > 0 {
        return Err(PatternError::Invalid);
    }
    Ok(Translation { source: source + "$", groups: Vec::new() })
}

/// Reads what follows a `[`: one range, or a list of characters.
fn class(source: &mut String, rest: &mut Peekable<Chars>) -> Option<()> {
    source.push_str(if rest.next_if_eq(&'!').is_some() { "[^" } else { "[" });
    let mut letter = rest.next()?;
    if rest.next_if_eq(&'-').is_some() {
        let high = rest.next().filter(|high| *high >= letter)?;
        rest.next_if_eq(&']')?;
        push_literal(source, letter);
        source.push('-');
        push_literal(source, high);
    } else if letter == ']' {
        return None;
    } else {
        while letter != ']' {
            push_literal(source, if letter == '\\' { rest.next()? } else { letter });
            letter = rest.next()?;
        }
    }
    source.push(']');
    Some(())
}
