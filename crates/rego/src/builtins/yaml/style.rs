//! Which of YAML's ways of writing a string OPA picks.

use crate::builtins::time::read::read;
use crate::value::yaml::{Scalar, old_boolean};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    Single,
    Double,
    Literal,
}

pub fn is_break(letter: char) -> bool {
    matches!(letter, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

pub fn is_printable(letter: char) -> bool {
    matches!(letter, '\t' | '\n' | ' '..='~' | '\u{A0}'..='\u{FFFD}') && letter != '\u{FEFF}'
}

pub fn choose(text: &str) -> Style {
    let has_pair = |found: fn(char, char) -> bool| text.chars().zip(text.chars().skip(1)).any(|(a, b)| found(a, b));
    if !text.chars().all(is_printable) || has_pair(|first, second| first == ' ' && is_break(second)) {
        Style::Double
    } else if text.contains('\n') {
        if text.ends_with(' ') { Style::Double } else { Style::Literal }
    } else if means_something_else(text)
        || text.contains('\t')
        || has_pair(|first, second| is_break(first) && second == ' ')
    {
        Style::Double
    } else if looks_like_syntax(text) {
        Style::Single
    } else {
        Style::Plain
    }
}

fn means_something_else(text: &str) -> bool {
    let times = ["2006-1-2T15:4:5Z07:00", "2006-1-2t15:4:5Z07:00", "2006-1-2 15:4:5", "2006-1-2"];
    !matches!(Scalar::plain(text), Scalar::Text(_))
        || is_base_60(text)
        || text == "<<"
        || old_boolean(text).is_some()
        || times.iter().any(|layout| read(layout.as_bytes(), text.as_bytes()).is_some())
}

/// Such as `1:30`, which is 90 in YAML 1.1.
fn is_base_60(text: &str) -> bool {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (text, fraction) = text.split_once('.').unwrap_or((text, ""));
    text.split_once(':').is_some_and(|(first, rest)| {
        first.starts_with(|letter: char| letter.is_ascii_digit())
            && digits(first)
            && digits(fraction)
            && rest.split(':').all(|part| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
    })
}

fn looks_like_syntax(text: &str) -> bool {
    text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
        || text.contains(is_break)
}
