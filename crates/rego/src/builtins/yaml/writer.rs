//! Values as the YAML that OPA writes: block style, with keys in natural order.

use super::style::{Style, choose, is_break, is_printable};
use crate::builtins::args::{string, undefined};
use crate::builtins::{BuiltinError, BuiltinResult, Context};
use crate::value::bytes::{from_text, to_text};
use crate::value::{Value, is_float, number_text, shortest_float, to_f64};

const LONGEST_SIMPLE_KEY: usize = 128;

/// `value` holds only what JSON can.
pub fn write(context: &Context, value: &Value) -> BuiltinResult {
    let mut writer = Writer { context, text: String::new(), column: 0 };
    writer.node(value, 0, false)?;
    writer.start_line(0);
    Ok(from_text(&writer.text))
}

struct Writer<'a> {
    context: &'a Context,
    text: String,
    column: usize,
}

impl Writer<'_> {
    fn push(&mut self, text: &str) {
        text.chars().for_each(|letter| self.letter(letter));
    }

    fn letter(&mut self, letter: char) {
        self.text.push(letter);
        self.column = if is_break(letter) { 0 } else { self.column + 1 };
    }

    fn start_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.letter('\n');
        }
        self.pad(indent);
    }

    fn pad(&mut self, indent: usize) {
        (self.column..indent).for_each(|_| self.letter(' '));
    }

    /// A collection's first entry goes on the current line, unless that holds its key.
    fn node(&mut self, value: &Value, indent: usize, after_key: bool) -> Result<(), BuiltinError> {
        self.context.tick()?;
        let start_entry = |writer: &mut Self, position, indent| {
            if position > 0 || after_key { writer.start_line(indent) } else { writer.pad(indent) }
        };
        match value {
            Value::Array(items) if !items.is_empty() => {
                for (position, item) in items.iter().enumerate() {
                    start_entry(self, position, indent);
                    self.push("-");
                    self.node(item, indent + 2, false)?;
                }
            }
            Value::Object(members) if !members.is_empty() => {
                let members = members.iter().map(|(key, value)| Ok((string(key)?, value)));
                let members = naturally_sorted(members.collect::<Result<_, BuiltinError>>()?);
                for (position, (key, value)) in members.into_iter().enumerate() {
                    start_entry(self, position, indent);
                    let simple = key.len() <= LONGEST_SIMPLE_KEY && !key.contains(is_break);
                    if !simple {
                        self.push("? ");
                    }
                    self.string(key, indent + 2)?;
                    if !simple {
                        self.start_line(indent);
                    }
                    self.push(":");
                    self.node(value, indent + 2, simple)?;
                }
            }
            _ => {
                if self.column > 0 {
                    self.push(" ");
                }
                match value {
                    Value::String(text) => self.string(text, indent.max(2))?,
                    _ => self.push(&word(value)),
                }
            }
        }
        Ok(())
    }

    fn string(&mut self, text: &str, indent: usize) -> Result<(), BuiltinError> {
        let text = &*to_text(text);
        // OPA gets here by reading its own JSON as YAML, and JSON escapes only the controls below the space.
        if text.contains(|letter| matches!(letter, '\x7F'..='\u{84}' | '\u{86}'..='\u{9F}' | '\u{FFFE}' | '\u{FFFF}')) {
            return Err(undefined("control characters are not allowed"));
        }
        let style = choose(text);
        let quote = match style {
            Style::Single => "'",
            Style::Double => "\"",
            Style::Plain | Style::Literal => "",
        };
        self.push(quote);
        if style == Style::Literal {
            self.literal_header(text);
        }
        for (position, letter) in text.chars().enumerate() {
            self.context.tick()?;
            match style {
                Style::Double if !is_printable(letter) || is_break(letter) || matches!(letter, '"' | '\\' | '\t') => {
                    self.push(&escaped(letter))
                }
                _ if is_break(letter) => self.letter(letter),
                _ => {
                    if self.column == 0 && (position > 0 || style == Style::Literal) {
                        self.pad(indent);
                    }
                    if style == Style::Single && letter == '\'' {
                        self.push("'");
                    }
                    self.letter(letter);
                }
            }
        }
        self.push(quote);
        Ok(())
    }

    fn literal_header(&mut self, text: &str) {
        self.push(if text.starts_with(|first| first == ' ' || is_break(first)) { "|2" } else { "|" });
        self.push(match text.strip_suffix(is_break) {
            None => "-\n",
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => "+\n",
            Some(_) => "\n",
        });
    }
}

fn word(value: &Value) -> String {
    match value {
        Value::Array(_) => "[]".into(),
        Value::Object(_) => "{}".into(),
        Value::Bool(truth) => truth.to_string(),
        Value::Number(number) => {
            let is_small = !is_float(value) && (number.as_i64().is_some() || number.as_u64().is_some());
            let float = to_f64(value).filter(|float| !is_small && float.is_finite());
            float.map_or_else(|| number_text(value), |float| shortest_float(float, 6))
        }
        _ => "null".into(),
    }
}

fn escaped(letter: char) -> String {
    let mut short = "\0\x07\x08\t\n\x0B\x0C\r\x1B\"\\\u{85}\u{2028}\u{2029}".chars().zip("0abtnvfre\"\\NLP".chars());
    match (short.find(|(known, _)| *known == letter), u32::from(letter)) {
        (Some((_, name)), _) => format!("\\{name}"),
        (None, code @ ..0x100) => format!("\\x{code:02X}"),
        (None, code @ ..0x1_0000) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}

/// Numbers by their size, and letters after all else unless they follow a number.
fn naturally_sorted<T>(mut members: Vec<(&str, T)>) -> Vec<(&str, T)> {
    members.sort_by_cached_key(|(key, _)| tokens(key));
    members
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Token {
    LetterAfterNumber(char),
    Mark(char),
    /// Its significant digits' count, those digits, and its whole length.
    Number(usize, String, usize),
    Letter(char),
}

fn tokens(mut key: &str) -> Vec<Token> {
    let mut tokens = Vec::new();
    while let Some(first) = key.chars().next() {
        let digits = key.bytes().take_while(u8::is_ascii_digit).count();
        let (token, rest) = key.split_at(digits.max(first.len_utf8()));
        let significant = token.trim_start_matches('0');
        let after_number = matches!(tokens.last(), Some(Token::Number(..)));
        tokens.push(match digits {
            0 if first.is_alphabetic() && after_number => Token::LetterAfterNumber(first),
            0 if first.is_alphabetic() => Token::Letter(first),
            0 => Token::Mark(first),
            _ => Token::Number(significant.len(), significant.into(), digits),
        });
        key = rest;
    }
    tokens
}
