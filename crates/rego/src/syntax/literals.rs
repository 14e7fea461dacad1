//! Numbers, strings and interpolated strings.

use super::ast::{Part, Term, TermKind};
use super::scan::{Parsed, Parser};
use crate::diagnostics::error::ErrorCode;
use crate::diagnostics::source::Span;
use crate::value::bytes::held;
use crate::value::{MAX_DIGITS, Value, parse_number};

/// JSON's escapes. As in OPA, half of a surrogate pair becomes U+FFFD.
fn unescape(text: &str) -> Option<String> {
    let mut units = text.encode_utf16();
    let mut unescaped = Vec::new();
    while let Some(unit) = units.next() {
        if unit != u16::from(b'\\') {
            unescaped.push(unit);
            continue;
        }
        let mut letter = || char::from_u32(units.next()?.into());
        unescaped.push(match letter()? {
            'u' => (0..4).try_fold(0, |unit, _| Some(unit * 16 + letter()?.to_digit(16)? as u16))?,
            'b' => 8,
            't' => 9,
            'n' => 10,
            'f' => 12,
            'r' => 13,
            same @ ('"' | '\\' | '/') => same as u16,
            _ => return None,
        });
    }
    Some(String::from_utf16_lossy(&unescaped))
}

impl Parser<'_> {
    pub fn sees_number(&self) -> bool {
        let rest = self.rest();
        rest.strip_prefix('.').unwrap_or(rest).starts_with(|first: char| first.is_ascii_digit())
    }

    pub fn number(&mut self, sign: &str) -> Parsed<Value> {
        let rest = self.rest();
        let digits = |text: &'_ str| text.bytes().take_while(u8::is_ascii_digit).count();
        let (whole, after) = rest.split_at(digits(rest));
        let (fraction, after) = after.strip_prefix('.').map_or(("", after), |after| after.split_at(digits(after)));
        let (exponent, after) = after.strip_prefix(['e', 'E']).map_or(("", after), |power| {
            let unsigned = power.strip_prefix(['+', '-']).unwrap_or(power);
            after.split_at(after.len() - unsigned.len() + digits(unsigned))
        });
        let length = rest.len() - after.len();
        let span = self.span(self.position.at, self.position.at + length);
        if whole.len() > 1 && whole.starts_with('0') {
            return Err(span.error(ErrorCode::Parse, "expected number without leading zero"));
        }
        let name_follows = after.starts_with(|next: char| next.is_ascii_alphabetic() || next == '_');
        if name_follows || exponent.ends_with(|last: char| !last.is_ascii_digit()) {
            return Err(span.error(ErrorCode::Parse, "illegal number format"));
        }
        let whole = if whole.is_empty() { "0" } else { whole };
        // The spelling is kept, since `2.0` is no integer to a builtin.
        let point = if fraction.is_empty() { "" } else { "." };
        let text = format!("{sign}{whole}{point}{fraction}{exponent}");
        self.advance(length);
        parse_number(&text).ok_or_else(|| {
            span.error(ErrorCode::Unsupported, format!("number is out of range: the limit is {MAX_DIGITS} digits"))
        })
    }

    /// A string in quotes or backticks, or with `$` before it, a template.
    pub fn string(&mut self) -> Parsed<TermKind> {
        let opening = self.next_span();
        let template = self.rest().starts_with('$');
        self.position.at += usize::from(template);
        let raw = self.rest().starts_with('`');
        self.position.at += 1;
        let mut parts = Vec::new();
        loop {
            let (text, closed) = self.string_text(opening, raw, template)?;
            if !template {
                return Ok(TermKind::Scalar(text.into()));
            }
            parts.extend((!text.is_empty()).then_some(Part::Text(text)));
            if closed {
                return Ok(TermKind::Template(parts));
            }
            parts.push(self.interpolated()?);
        }
    }

    /// Reads up to and over the closing quote (true), or a template's next `{` (false).
    fn string_text(&mut self, opening: Span, raw: bool, template: bool) -> Parsed<(String, bool)> {
        let rest = self.rest();
        let quote = if raw { '`' } else { '"' };
        let mut text = String::new();
        let mut letters = rest.char_indices().peekable();
        let (length, closed) = loop {
            match letters.next() {
                Some((at, letter)) if letter == quote => break (at, true),
                Some((at, '{')) if template => break (at, false),
                Some((_, '\\')) if template && letters.next_if(|(_, next)| *next == '{').is_some() => text.push('{'),
                Some((_, '\\')) if !raw => text.extend(['\\'].into_iter().chain(letters.next().map(|(_, next)| next))),
                Some((_, letter)) if raw || letter != '\n' => text.push(letter),
                _ => return Err(opening.error(ErrorCode::Parse, "string is not closed")),
            }
        };
        let span = self.span(self.position.at, self.position.at + length);
        self.advance(length + 1);
        if raw || !text.contains('\\') {
            return Ok((held(&text).into_owned(), closed));
        }
        let unescaped = unescape(&text)
            .ok_or_else(|| span.error(ErrorCode::Parse, "illegal escape in string: use backticks for a raw string"))?;
        Ok((held(&unescaped).into_owned(), closed))
    }

    fn interpolated(&mut self) -> Parsed<Part> {
        let term = self.term()?;
        let with = self.with_modifiers()?;
        if !self.sees("}") {
            return Err(self.unexpected("`}` after the interpolated expression"));
        }
        self.position.at += 1;
        Ok(match term {
            // OPA shows a number as it was written.
            Term { kind: TermKind::Scalar(Value::Number(_)), span } if !self.source(span).contains(['(', ' ']) => {
                Part::Text(self.source(span).into())
            }
            term => Part::Value(term, with),
        })
    }
}
