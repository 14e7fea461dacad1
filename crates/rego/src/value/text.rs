//! Values written as Rego, the way OPA shows them in `print`, `sprintf` and interpolated strings.

use std::fmt::Write;

use super::bytes::{runes, split_plain};
use super::unicode::is_printable;
use super::{Value, in_order, members_in_order, number_text};

/// The value as a Rego literal.
pub fn to_rego(value: &Value) -> String {
    let mut text = String::new();
    write(&mut text, value);
    text
}

#[derive(Clone, Copy, Default)]
pub struct Quoting {
    pub single: bool,
    pub ascii_only: bool,
}

/// Appends `string` as a Go literal, which is how OPA shows a string inside another value.
pub fn quote(text: &mut String, string: &str, Quoting { single, ascii_only }: Quoting) {
    let mark = if single { '\'' } else { '"' };
    text.push(mark);
    let mut rest = string;
    loop {
        let (plain, special) = split_plain(rest, |byte| (byte == mark as u8) | (byte == b'\\'));
        text.push_str(plain);
        let Some(rune) = runes(special).next() else { break };
        rest = special.split_at(rune.held.len()).1;
        let letter = match rune.letter {
            Ok(letter) => letter,
            Err(byte) => {
                _ = write!(text, "\\x{byte:02x}");
                continue;
            }
        };
        let code = u32::from(letter);
        match letter {
            _ if letter == mark || letter == '\\' => text.extend(['\\', letter]),
            _ if is_printable(letter) && (letter.is_ascii() || !ascii_only) => text.push(letter),
            // The controls from bell to carriage return have the escapes `\a` to `\r`.
            '\x07'..='\r' => text.extend(['\\'].into_iter().chain("abtnvfr".chars().nth(code as usize - 7))),
            _ if letter.is_ascii() => _ = write!(text, "\\x{code:02x}"),
            ..='\u{FFFF}' => _ = write!(text, "\\u{code:04x}"),
            _ => _ = write!(text, "\\U{code:08x}"),
        }
    }
    text.push(mark);
}

fn write(text: &mut String, value: &Value) {
    match value {
        Value::Null => text.push_str("null"),
        Value::Undefined => text.push_str("<undefined>"),
        Value::Bool(truth) => text.push_str(if *truth { "true" } else { "false" }),
        Value::Number(_) => text.push_str(&number_text(value)),
        Value::String(string) => quote(text, string, Quoting::default()),
        Value::Array(items) => list(text, ['[', ']'], items.iter(), write),
        Value::Set(items) if items.is_empty() => text.push_str("set()"),
        Value::Set(items) => list(text, ['{', '}'], in_order(items), write),
        Value::Object(members) => list(text, ['{', '}'], members_in_order(members), |text, (key, value)| {
            write(text, key);
            text.push_str(": ");
            write(text, value);
        }),
    }
}

fn list<T>(text: &mut String, [open, close]: [char; 2], items: impl Iterator<Item = T>, each: impl Fn(&mut String, T)) {
    text.push(open);
    for (position, item) in items.enumerate() {
        if position > 0 {
            text.push_str(", ");
        }
        each(text, item);
    }
    text.push(close);
}
