//! JSON to values and back.
//!
//! regorus's own serde support is not used: it rounds large integers, and it turns an object with the key
//! `$serde_json::private::Number` into a number.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiter::{Jiter, JiterError, Peek};
use serde::ser::{Error as _, Serialize, Serializer};

use super::bytes::{held, to_text};
use super::decimal::Decimal;
use super::{MAX_DIGITS, Object, Value, in_order, is_float, loose, members_in_order, number_text, parse_number};

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 256;

/// The message for a number that OPA does not read either.
pub(crate) const OUT_OF_RANGE: &str = "number out of range";

/// Why a text is not JSON, or is past a limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} at line {line} column {column}")]
pub struct JsonError {
    /// Never quotes the document, which may be a request's body.
    pub message: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1.
    pub column: usize,
}

/// As in Go, half of a surrogate pair is read as U+FFFD.
pub fn parse(text: &[u8]) -> Result<Value, JsonError> {
    parse_exactly(without_lone_surrogates(text).as_deref().unwrap_or(text))
}

/// The text with `\ufffd` for each escape of half a surrogate pair, or `None` if it has no such escape. Every position
/// stays as it was.
pub fn without_lone_surrogates(text: &[u8]) -> Option<Vec<u8>> {
    let unit =
        |at: usize| u16::from_str_radix(str::from_utf8(text.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok();
    let mut mended = None;
    let mut at = 0;
    while let Some(skipped) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += skipped;
        at += match (unit(at), unit(at + 6)) {
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 12,
            (Some(0xD800..0xE000), _) => {
                mended.get_or_insert_with(|| text.to_vec()).get_mut(at..at + 6)?.copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    mended
}

fn parse_exactly(text: &[u8]) -> Result<Value, JsonError> {
    let mut reader =
        Reader { tokens: Jiter::new(text), recent: [const { None }; RECENT], small: text.len() <= SMALL_TEXT };
    reader.document().map_err(|(message, at)| {
        let position = reader.tokens.error_position(at);
        JsonError { message, line: position.line, column: position.column }
    })
}

/// Compact JSON. Sets become arrays, and a key that is not a string becomes its own JSON text.
pub fn to_string(value: &Value) -> String {
    serde_json::to_string(&Json(value)).unwrap_or_else(|_| "null".into())
}

const RECENT: usize = 256;
/// In a text this short, such as most bodies, making an object of so few members compact costs more than it saves.
const SMALL_TEXT: usize = 64 << 10;
const SMALL_OBJECT: usize = 6;

/// A message, and the offset that it is about.
type TokenError = (String, usize);

struct Reader<'a> {
    tokens: Jiter<'a>,
    /// Short strings by hash, so that repeated keys and values share one allocation.
    recent: [Option<Arc<str>>; RECENT],
    small: bool,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Value, TokenError> {
        let first = self.tokens.peek().map_err(token_error)?;
        let value = self.value(first, 0)?;
        self.tokens.finish().map_err(token_error)?;
        Ok(value)
    }

    fn value(&mut self, first: Peek, depth: usize) -> Result<Value, TokenError> {
        let at = self.tokens.current_index();
        match first {
            Peek::Null => self.tokens.known_null().map(|()| Value::Null).map_err(token_error),
            Peek::True | Peek::False => self.tokens.known_bool(first).map(Value::Bool).map_err(token_error),
            Peek::String => Ok(shared(&mut self.recent, self.tokens.known_str().map_err(token_error)?)),
            Peek::Array | Peek::Object if depth == MAX_DEPTH => {
                Err((format!("nested more than {MAX_DEPTH} levels deep"), at))
            }
            Peek::Array => {
                let mut items = Vec::new();
                let mut next = self.tokens.known_array().map_err(token_error)?;
                while let Some(first) = next {
                    items.push(self.value(first, depth + 1)?);
                    next = self.tokens.array_step().map_err(token_error)?;
                }
                Ok(Value::from(items))
            }
            Peek::Object => {
                let mut members = Object::new();
                let mut next =
                    self.tokens.known_object().map_err(token_error)?.map(|key| shared(&mut self.recent, key));
                while let Some(key) = next {
                    let first = self.tokens.peek().map_err(token_error)?;
                    members.insert(key, self.value(first, depth + 1)?);
                    next = self.tokens.next_key().map_err(token_error)?.map(|key| shared(&mut self.recent, key));
                }
                Ok(if self.small && members.len() <= SMALL_OBJECT { loose(members) } else { members.into_value() })
            }
            _ if first.is_num() => {
                let digits = self.tokens.known_number_bytes(first).map_err(token_error)?;
                let text = str::from_utf8(digits).unwrap_or_default();
                parse_number(text).ok_or_else(|| match Decimal::parse(text) {
                    Some(long) if !long.is_past_opas_range() => {
                        (format!("number has more than {MAX_DIGITS} digits"), at)
                    }
                    _ => (OUT_OF_RANGE.into(), at),
                })
            }
            _ => Err(("expected value".into(), at)),
        }
    }
}

fn token_error(error: JiterError) -> TokenError {
    (error.error_type.to_string(), error.index)
}

fn shared(recent: &mut [Option<Arc<str>>; RECENT], text: &str) -> Value {
    use std::hash::BuildHasher;
    let text = &*held(text);
    let slot = (text.len() <= 64).then(|| foldhash::fast::FixedState::default().hash_one(text) as usize % RECENT);
    Value::String(match slot.and_then(|slot| recent.get_mut(slot)) {
        Some(Some(known)) if **known == *text => known.clone(),
        Some(slot) => slot.insert(text.into()).clone(),
        None => text.into(),
    })
}

/// Serializes a value as OPA writes it in JSON.
pub struct Json<'a>(pub &'a Value);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null | Value::Undefined => out.serialize_unit(),
            Value::Bool(truth) => out.serialize_bool(*truth),
            Value::Number(number) => match number.as_i64().filter(|_| !is_float(self.0)) {
                Some(small) => out.serialize_i64(small),
                None => serde_json::value::RawValue::from_string(number_text(self.0))
                    .map_err(S::Error::custom)?
                    .serialize(out),
            },
            Value::String(text) => out.serialize_str(&to_text(text)),
            Value::Array(items) => out.collect_seq(items.iter().map(Json)),
            Value::Set(items) => out.collect_seq(in_order(items).map(Json)),
            Value::Object(members) if members.keys().all(|key| matches!(key, Value::String(_))) => {
                out.collect_map(members.iter().map(|(key, value)| (name(key), Json(value))))
            }
            Value::Object(members) => {
                let named = members_in_order(members).map(|(key, value)| (name(key), Json(value)));
                out.collect_map(named.collect::<BTreeMap<_, _>>())
            }
        }
    }
}

/// A key that is not a string is named by its JSON, with the escapes that Go adds for HTML.
fn name(key: &Value) -> Cow<'_, str> {
    let Value::String(text) = key else {
        let escape = |text: String, letter| text.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
        return ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(to_string(key), escape).into();
    };
    to_text(text)
}

#[cfg(test)]
mod tests {
    use super::super::object;
    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_a_replacement_character() {
        assert_eq!(parse(br#""\ud83d\ude00\ud83d\\ud83d""#), Ok("😀\u{FFFD}\\ud83d".into()));
    }

    #[test]
    fn a_key_that_is_not_a_string_is_named_as_in_opa() {
        let key = object([(Value::from(1.5), "<b>".into()), (false.into(), 1.into())]);
        assert_eq!(name(&key), r#"{"1.5":"\u003cb\u003e","false":1}"#);
    }
}
