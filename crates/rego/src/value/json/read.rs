//! JSON text to values.

use std::hash::BuildHasher;
use std::sync::Arc;

use jiter::{Jiter, JiterError, Peek};

use super::wanted::{Wanted, WantedMembers};
use crate::value::bytes::held;
use crate::value::decimal::Decimal;
use crate::value::{MAX_DIGITS, Object, Value, as_str, from_i64, loose, parse_number};

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 256;

/// The message for a number that OPA does not read either.
pub(crate) const OUT_OF_RANGE: &str = "number out of range";

/// In a text this short, such as most bodies, making an object of so few members compact costs more than it saves.
const SMALL_TEXT: usize = 64 << 10;
const SMALL_OBJECT: usize = 11;
const MAX_RECENT: usize = 256;
const MAX_SHARED_BYTES: usize = 64;
/// A value takes up to some 600 bytes, so this many take a fraction of a megabyte.
const VALUES_IN_CHECK: usize = 256;
/// An allocation of this size is announced before it is made.
const LARGE_BYTES: usize = 64 << 10;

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

/// Called every few hundred values with 0, and before a large allocation with its size. An error stops the reading.
pub type SizeCheck<'a, E> = &'a mut dyn FnMut(usize) -> Result<(), E>;

/// As in Go, half of a surrogate pair is read as U+FFFD.
pub fn parse(text: &[u8]) -> Result<Value, JsonError> {
    let Ok(parsed) = parse_within::<std::convert::Infallible>(text, &Wanted::All, &mut |_| Ok(()));
    parsed
}

/// As [`parse`], for the wanted parts. The outer error is the one that `check` gave.
pub fn parse_within<E>(text: &[u8], wanted: &Wanted, check: SizeCheck<E>) -> Result<Result<Value, JsonError>, E> {
    let mut stopped = None;
    let mut may_go_on = |bytes| check(bytes).map_err(|error| stopped = Some(error)).is_ok();
    let mut parsed = parse_exactly(text, wanted, &mut may_go_on);
    // Half a surrogate pair is rare, and mending it takes a copy of the text.
    if matches!(parsed, Err(Some(_)))
        && let Some(mended) = without_lone_surrogates(text)
    {
        parsed = parse_exactly(&mended, wanted, &mut may_go_on);
    }
    match (parsed, stopped) {
        (_, Some(error)) => Err(error),
        (Err(Some(invalid)), _) => Ok(Err(invalid)),
        (parsed, _) => Ok(Ok(parsed.unwrap_or(Value::Undefined))),
    }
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

/// The error is `None` if `may_go_on` said no.
fn parse_exactly(
    text: &[u8],
    wanted: &Wanted,
    may_go_on: &mut dyn FnMut(usize) -> bool,
) -> Result<Value, Option<JsonError>> {
    let strings = Strings { recent: vec![None; (text.len() / 64).next_power_of_two().min(MAX_RECENT)] };
    let small = text.len() <= SMALL_TEXT;
    let mut reader = Reader { tokens: Jiter::new(text), strings, small, values: 0, found: Vec::new(), may_go_on };
    reader.document(wanted).map_err(|stop| match *stop {
        Stop::Refused => None,
        Stop::Invalid { message, offset } => {
            let position = reader.tokens.error_position(offset);
            Some(JsonError { message, line: position.line, column: position.column })
        }
    })
}

enum Stop {
    Invalid { message: String, offset: usize },
    Refused,
}

/// The error is boxed so that results stay small.
type Read<T> = Result<T, Box<Stop>>;

impl From<JiterError> for Box<Stop> {
    #[cold]
    fn from(error: JiterError) -> Self {
        invalid(error.error_type.to_string(), error.index)
    }
}

#[cold]
fn invalid(message: String, offset: usize) -> Box<Stop> {
    Box::new(Stop::Invalid { message, offset })
}

struct Reader<'a> {
    tokens: Jiter<'a>,
    strings: Strings,
    small: bool,
    values: usize,
    /// A stack of the wanted members of the objects that are open.
    found: Vec<Value>,
    may_go_on: &'a mut dyn FnMut(usize) -> bool,
}

impl Reader<'_> {
    fn document(&mut self, wanted: &Wanted) -> Read<Value> {
        let first = self.tokens.peek()?;
        let value = self.part(first, 0, wanted)?;
        self.tokens.finish()?;
        Ok(value)
    }

    fn announce(&mut self, bytes: usize) -> Read<()> {
        if (self.may_go_on)(bytes) { Ok(()) } else { Err(Box::new(Stop::Refused)) }
    }

    /// Comes before each value, whether or not that is built.
    #[inline]
    fn enter(&mut self, first: Peek, depth: usize) -> Read<()> {
        if depth == MAX_DEPTH && matches!(first, Peek::Array | Peek::Object) {
            return Err(invalid(format!("nested more than {MAX_DEPTH} levels deep"), self.tokens.current_index()));
        }
        self.values += 1;
        if self.values.is_multiple_of(VALUES_IN_CHECK) { self.announce(0) } else { Ok(()) }
    }

    #[inline]
    fn part(&mut self, first: Peek, depth: usize, wanted: &Wanted) -> Read<Value> {
        match (wanted, first) {
            (Wanted::Members(wanted), Peek::Object) => self.some_members(depth, wanted),
            (Wanted::Members(_), Peek::Array) => self.skip(first, depth).map(|()| Value::new_array()),
            (Wanted::Items(wanted), Peek::Array) if !matches!(**wanted, Wanted::All) => {
                self.enter(first, depth)?;
                self.items(|reader, first, _| reader.part(first, depth + 1, wanted))
            }
            _ => self.value(first, depth),
        }
    }

    fn some_members(&mut self, depth: usize, wanted: &WantedMembers) -> Read<Value> {
        self.enter(Peek::Object, depth)?;
        let find = |key: &str| {
            let key = held(key);
            wanted.names.iter().enumerate().find(|(_, (name, _))| as_str(name) == Some(&key))
        };
        let start = self.found.len();
        self.found.resize_with(start + wanted.names.len(), || Value::Undefined);
        let mut next = self.tokens.known_object()?.map(find);
        while let Some(name) = next {
            let first = self.tokens.peek()?;
            if let Some((position, (_, wanted))) = name {
                let value = self.part(first, depth + 1, wanted)?;
                if let Some(slot) = self.found.get_mut(start + position) {
                    *slot = value;
                }
            } else {
                self.skip(first, depth + 1)?;
            }
            next = self.tokens.next_key()?.map(find);
        }
        let members = wanted.object(self.found.get_mut(start..).unwrap_or_default());
        self.found.truncate(start);
        Ok(self.held_object(members))
    }

    /// The tokenizer's own way of skipping has other limits, and does not look at a number's size.
    fn skip(&mut self, first: Peek, depth: usize) -> Read<()> {
        self.enter(first, depth)?;
        match first {
            Peek::String => _ = self.tokens.known_str()?,
            Peek::Array => {
                let mut next = self.tokens.known_array()?;
                while let Some(first) = next {
                    self.skip(first, depth + 1)?;
                    next = self.tokens.array_step()?;
                }
            }
            Peek::Object => {
                let mut has_next = self.tokens.known_object()?.is_some();
                while has_next {
                    let first = self.tokens.peek()?;
                    self.skip(first, depth + 1)?;
                    has_next = self.tokens.next_key()?.is_some();
                }
            }
            _ => _ = self.literal(first)?,
        }
        Ok(())
    }

    #[inline]
    fn value(&mut self, first: Peek, depth: usize) -> Read<Value> {
        self.enter(first, depth)?;
        match first {
            Peek::String if self.small => Ok(Value::String((*held(self.tokens.known_str()?)).into())),
            Peek::String => Ok(self.strings.shared(self.tokens.known_str()?)),
            Peek::Array => self.array(depth + 1),
            Peek::Object => self.object(depth + 1),
            _ => self.literal(first),
        }
    }

    fn array(&mut self, depth: usize) -> Read<Value> {
        self.items(|reader, first, previous| match previous {
            Some(Value::Object(row)) if first == Peek::Object && reader.small && row.len() <= SMALL_OBJECT => {
                reader.next_row(row, depth + 1)
            }
            _ => reader.value(first, depth),
        })
    }

    /// `read_item` is given the item before, too.
    fn items(&mut self, read_item: impl Fn(&mut Self, Peek, Option<&Value>) -> Read<Value>) -> Read<Value> {
        let mut items = Vec::new();
        let mut next = self.tokens.known_array()?;
        while let Some(first) = next {
            let item = read_item(self, first, items.last())?;
            next = self.tokens.array_step()?;
            if items.is_empty() && next.is_none() {
                return Ok(vec![item].into());
            }
            if items.len() == items.capacity() && size_of_val(items.as_slice()) >= LARGE_BYTES {
                self.announce(2 * size_of_val(items.as_slice()))?;
            }
            items.push(item);
        }
        Ok(items.into())
    }

    fn object(&mut self, depth: usize) -> Read<Value> {
        let mut members = Object::new();
        let mut next = self.tokens.known_object()?.map(|key| self.strings.shared(key));
        while let Some(key) = next {
            let first = self.tokens.peek()?;
            members.insert(key, self.value(first, depth)?);
            next = self.tokens.next_key()?.map(|key| self.strings.shared(key));
        }
        let compact_bytes = members.len() * size_of::<(Value, Value)>();
        if compact_bytes >= LARGE_BYTES {
            self.announce(compact_bytes)?;
        }
        Ok(self.held_object(members))
    }

    fn held_object(&self, members: Object) -> Value {
        if self.small && members.len() <= SMALL_OBJECT { loose(members) } else { members.into_value() }
    }

    /// The objects of an array mostly have the same keys. A copy of the one before has them sorted already.
    fn next_row(&mut self, previous: &Object, depth: usize) -> Read<Value> {
        let mut row = previous.clone();
        let mut unset: Vec<_> = row.iter_mut().collect();
        let mut others = Vec::new();
        let mut next = self.tokens.known_object()?;
        while let Some(key) = next {
            let name = held(key);
            let slot = match unset.iter().position(|(known, _)| as_str(known) == Some(&name)) {
                Some(position) => Ok(unset.swap_remove(position).1),
                None => Err(self.strings.shared(key)),
            };
            let first = self.tokens.peek()?;
            let value = self.value(first, depth)?;
            match slot {
                Ok(slot) => *slot = value,
                Err(key) => others.push((key, value)),
            }
            next = self.tokens.next_key()?;
        }
        let absent: Vec<Value> = unset.iter().map(|(key, _)| Value::clone(key)).collect();
        absent.iter().for_each(|key| _ = row.remove(key));
        row.extend(others);
        Ok(loose(row))
    }

    #[inline]
    fn literal(&mut self, first: Peek) -> Read<Value> {
        let offset = self.tokens.current_index();
        match first {
            Peek::Null => Ok(self.tokens.known_null().map(|()| Value::Null)?),
            Peek::True | Peek::False => Ok(Value::Bool(self.tokens.known_bool(first)?)),
            _ if first.is_num() => {
                let digits = self.tokens.known_number_bytes(first)?;
                small_integer(digits).map_or_else(|| number(digits, offset), |small| Ok(from_i64(small)))
            }
            _ => Err(invalid("expected value".into(), offset)),
        }
    }
}

/// The usual number, which needs no check of its size.
#[inline]
fn small_integer(digits: &[u8]) -> Option<i64> {
    let add = |total: i64, digit: &u8| digit.is_ascii_digit().then(|| total * 10 + i64::from(digit - b'0'));
    if digits.len() <= 18 { digits.iter().try_fold(0, add) } else { None }
}

fn number(digits: &[u8], offset: usize) -> Read<Value> {
    let text = str::from_utf8(digits).unwrap_or_default();
    parse_number(text).ok_or_else(|| match Decimal::parse(text) {
        Some(long) if !long.is_past_opas_range() => {
            invalid(format!("number has more than {MAX_DIGITS} digits"), offset)
        }
        _ => invalid(OUT_OF_RANGE.into(), offset),
    })
}

/// Short strings by hash, so that those that repeat share one allocation.
struct Strings {
    /// Its length is a power of two.
    recent: Vec<Option<Arc<str>>>,
}

impl Strings {
    fn shared(&mut self, text: &str) -> Value {
        let text = &*held(text);
        let hash = || foldhash::fast::FixedState::default().hash_one(text.as_bytes()) as usize;
        let slot = (text.len() <= MAX_SHARED_BYTES).then(|| hash() & (self.recent.len() - 1));
        Value::String(match slot.and_then(|slot| self.recent.get_mut(slot)) {
            Some(Some(known)) if **known == *text => known.clone(),
            Some(slot) => slot.insert(text.into()).clone(),
            None => text.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::json::to_string;

    fn parts(text: &[u8]) -> Result<Value, JsonError> {
        let members = |names| Wanted::Members(WantedMembers::new(names));
        let inner = members(vec![("b".into(), Wanted::All)]);
        let rows = Wanted::Items(Box::new(members(vec![("z".into(), Wanted::All), ("k".into(), inner.clone())])));
        let wanted = members(vec![("x".into(), rows), ("a".into(), inner), ("c".into(), Wanted::All)]);
        parse_within::<()>(text, &wanted, &mut |_| Ok(())).unwrap()
    }

    #[test]
    fn half_a_surrogate_pair_is_a_replacement_character() {
        assert_eq!(parse(br#""\ud83d\ude00\ud83d\\ud83d""#), Ok("😀\u{FFFD}\\ud83d".into()));
    }

    #[test]
    fn a_row_keeps_nothing_of_the_one_before() {
        let rows = parse(br#"[{"a": 1, "b": 2}, {"b": 3, "a": 4}, {"c": 5, "b": 6, "b": 7}, {}, {"a": [{"a": 8}]}]"#);
        assert_eq!(to_string(&rows.unwrap()), r#"[{"a":1,"b":2},{"a":4,"b":3},{"b":7,"c":5},{},{"a":[{"a":8}]}]"#);
    }

    #[test]
    fn only_the_wanted_parts_are_built() {
        for (text, built) in [
            (r#"{"a": {"b": [1], "x": 2}, "y": "\ud83d", "\u0063": {"z": 3}}"#, r#"{"a":{"b":[1]},"c":{"z":3}}"#),
            (r#"{"a": {"b": 1}, "a": {"x": 2}}"#, r#"{"a":{}}"#),
            (r#"{"a": false}"#, r#"{"a":false}"#),
            (r#"[{"a": 1}]"#, "[]"),
            (r#"{"x": {"q": {"r": 1}}}"#, r#"{"x":{"q":{"r":1}}}"#),
            (
                r#"{"x": [{"z": 1, "q": 2, "k": {"b": 3, "q": 4}}, {"k": 5}, {"z": 6, "z": null}, [7], 8]}"#,
                r#"{"x":[{"k":{"b":3},"z":1},{"k":5},{"z":null},[],8]}"#,
            ),
        ] {
            assert_eq!(to_string(&parts(text.as_bytes()).unwrap()), built);
        }
    }

    #[test]
    fn a_part_that_is_not_built_has_the_same_errors() {
        let mut random = fastrand::Rng::with_seed(1);
        let sound = br#"{"x": [1.5, {"k": "\u00e9\n"}, null], "a": {"y": [true, -2e3], "b": 1}, "c": "d"}"#;
        let deep = "[".repeat(MAX_DEPTH - 2) + &"]".repeat(MAX_DEPTH - 2) + ",";
        let pieces = ["", "\"", "\\", ",", "]", "}", "e99999", "NaN", "\\ud800", "\u{1}", "0", &deep];
        let mut errors = 0;
        for _ in 0..3000 {
            let mut text = sound.to_vec();
            let at = random.usize(..text.len());
            let piece = if random.u8(..12) == 0 { b"\xFF" } else { random.choice(pieces).unwrap().as_bytes() };
            text.splice(at..at + random.usize(..2), piece.iter().copied());
            let error = parse(&text).err();
            errors += usize::from(error.is_some());
            assert_eq!(parts(&text).err(), error, "{}", text.escape_ascii());
        }
        assert!((1000..3000).contains(&errors));
    }

    #[test]
    fn reading_stops_before_a_large_array_grows() {
        let text = format!("[{}0]", "0,".repeat(100_000));
        let mut check = |bytes| if bytes > 1 << 20 { Err("no room") } else { Ok(()) };
        assert_eq!(parse_within(text.as_bytes(), &Wanted::All, &mut check), Err("no room"));
    }
}
