//! `glob.*`. Patterns of only text, `*`, `**` and `?` are matched as they stand; others become regular expressions.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use super::args::{Args, string, undefined};
use super::regex::compiled::{MAX_NESTING, PatternError, Patterns, Translation, push_literal};
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::Value;
use crate::value::bytes::raw_byte;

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
            match string(item)?.parse::<char>().map_err(|_| undefined("a delimiter must be one character"))? {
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
    // 0xEF and 0xF4 start the characters that make a pattern invalid.
    let plain =
        !pattern.bytes().fold(false, |found, byte| found | matches!(byte, b'[' | b'{' | b'\\' | 0 | 0xEF | 0xF4));
    if plain
        && delimiters.others.is_empty()
        && let Some(answer) = match_directly(pattern.as_bytes(), &delimiters, text.as_bytes())
    {
        return Ok((answer || matches_only_in_opa(pattern, &delimiters, text)).into());
    }
    let letters = delimiters.letters();
    // OPA lets a lone negated class match nothing.
    let lone_class = pattern.starts_with("[!") && pattern.find(']') == Some(pattern.len() - 1);
    let text = if text.is_empty() && lone_class { "\u{FFFD}" } else { text };
    let compiled = PATTERNS.get(&format!("{} {letters}{pattern}", letters.len()), || translate(pattern, &letters))?;
    Ok((compiled.regex.is_match(text) || plain && matches_only_in_opa(pattern, &delimiters, text)).into())
}

/// OPA lets the two ends of `/a/**/b` overlap, so that it matches `/a/b`, and lets a lone `?` match nothing.
fn matches_only_in_opa(pattern: &str, delimiters: &Delimiters, text: &str) -> bool {
    if text.is_empty() || text.len() + 2 > pattern.len() {
        return text.is_empty() && pattern == "?";
    }
    let Some((start, rest)) = pattern.split_once('*').filter(|(start, _)| text.starts_with(start)) else {
        return false;
    };
    let end = rest.strip_prefix('*').or((delimiters.ascii == 0 && delimiters.others.is_empty()).then_some(rest));
    end.is_some_and(|end| text.ends_with(end) && !end.contains(['*', '?']) && !start.contains('?'))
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
    // OPA reads a pattern up to its first NUL.
    let pattern = pattern.split('\0').next().unwrap_or_default();
    if pattern.chars().any(|letter| letter == char::REPLACEMENT_CHARACTER || raw_byte(letter).is_some()) {
        return Err(PatternError::Invalid);
    }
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
            '\\' => rest.next().into_iter().for_each(|letter| push_literal(&mut source, letter)),
            _ => push_literal(&mut source, letter),
        }
    }
    // Braces left open end with the pattern.
    Ok(Translation { source: source + &")".repeat(depth) + "$", groups: Vec::new() })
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
