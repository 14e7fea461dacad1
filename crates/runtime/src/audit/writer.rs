//! JSON, redacted as it is written. Every value in a log event passes through here.

use std::fmt::Write;
use std::ops::Range;

use regogate_rego::Value;
use regogate_rego::value::bytes::{is_plain, to_text};
use regogate_rego::value::json::{self, Json};
use regogate_rego::value::{as_str, in_order};
use serde::Serialize;

use super::print::SecretRuns;
use super::secrets::{SecretDetector, Treatment, hide, joined};

/// Anything deeper is erased, so that no caller can make an event that its readers refuse.
const MAX_DEPTH: usize = 100;
/// A list of pointers that grows past this ends with the whole of `/input` or `/result`.
const MAX_POINTER_BYTES: usize = 64 << 10;

/// What a member holds. Whether its name marks it as a credential depends on that.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    /// A string, or a list of them.
    Text,
    /// Null or a boolean.
    NoSecret,
    /// A number, an object or any other list.
    Other,
}

/// What the keys at the current place are.
#[derive(Clone, Copy, PartialEq)]
enum Zone {
    Members,
    Headers,
    Parameters,
    Verbatim,
}

/// Writes one event, and lists what it erased or masked. A method gives `None` if its value must be erased.
pub struct EventWriter<'a> {
    out: &'a mut Vec<u8>,
    /// With none, everything is written.
    secrets: Option<&'a SecretDetector>,
    /// Pieces of credentials that are hidden in any text.
    runs: Option<&'a SecretRuns>,
    zone: Zone,
    depth: usize,
    pointer: String,
    erased: Pointers,
    masked: Pointers,
    /// What was left out, if that is all that is wanted.
    taken: Option<Vec<Value>>,
}

/// The items of a JSON array.
#[derive(Default)]
struct Pointers {
    json: Vec<u8>,
    /// The root that stands for all that did not fit.
    summary: String,
}

impl Pointers {
    fn add(&mut self, mut pointer: &str) {
        if self.json.len() + pointer.len() > MAX_POINTER_BYTES {
            let end = pointer.match_indices('/').nth(1).map_or(pointer.len(), |(at, _)| at);
            pointer = pointer.get(..end).unwrap_or(pointer);
            if self.summary == pointer {
                return;
            }
            pointer.clone_into(&mut self.summary);
        }
        self.json.extend((!self.json.is_empty()).then_some(b','));
        _ = serde_json::to_writer(&mut self.json, pointer);
    }
}

impl<'a> EventWriter<'a> {
    /// Opens an object at the end of `out`.
    pub fn open(out: &'a mut Vec<u8>, secrets: Option<&'a SecretDetector>) -> Self {
        out.push(b'{');
        Self::new(out, secrets)
    }

    /// For one value that is not part of an event.
    pub(super) fn of_value(out: &'a mut Vec<u8>, secrets: &'a SecretDetector) -> Self {
        Self::new(out, Some(secrets))
    }

    fn new(out: &'a mut Vec<u8>, secrets: Option<&'a SecretDetector>) -> Self {
        let erased = Pointers::default();
        let masked = Pointers::default();
        let pointer = String::with_capacity(96);
        Self { out, secrets, runs: None, zone: Zone::Members, depth: 0, pointer, erased, masked, taken: None }
    }

    /// Hides these too, from here on.
    pub(super) fn hiding(self, runs: &'a SecretRuns) -> Self {
        Self { runs: Some(runs), ..self }
    }

    pub(super) fn secrets(&self) -> Option<&'a SecretDetector> {
        self.secrets
    }

    pub(super) fn has_redacted(&self) -> bool {
        !self.erased.json.is_empty() || !self.masked.json.is_empty()
    }

    /// Lists the current place as masked.
    pub(super) fn note_masked(&mut self) {
        if self.secrets.is_some() {
            self.masked.add(&self.pointer);
        }
    }

    /// The values and parts of strings that would be erased or masked in this input.
    pub(super) fn left_out(input: &Value, secrets: &SecretDetector) -> Vec<Value> {
        let mut unused = Vec::with_capacity(256);
        let mut writer = EventWriter { taken: Some(Vec::new()), ..EventWriter::open(&mut unused, Some(secrets)) };
        writer.member_value("input", input);
        writer.taken.unwrap_or_default()
    }

    /// Lists what was redacted, and closes the object.
    pub fn close(mut self) {
        for (name, list) in [("erased", std::mem::take(&mut self.erased)), ("masked", std::mem::take(&mut self.masked))]
        {
            if !list.json.is_empty() {
                self.key(name);
                self.out.push(b'[');
                self.out.extend(list.json);
                self.out.push(b']');
            }
        }
        self.out.push(b'}');
    }

    /// Writes a member without redacting it, so its value must not come from a caller or a policy.
    pub(super) fn fact(&mut self, key: &str, value: impl Serialize) {
        self.key(key);
        _ = serde_json::to_writer(&mut *self.out, &value);
    }

    /// Writes an object, whose members `members` writes.
    pub fn object(&mut self, members: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.out.push(b'{');
        members(self)?;
        self.out.push(b'}');
        Some(())
    }

    /// Writes a member unless it is secret. One for which `write` gives `None` is erased too.
    pub fn member(&mut self, key: &str, holds: ValueKind, write: impl FnOnce(&mut Self) -> Option<()>) -> bool {
        let outer = self.zone;
        let pointer = self.pointer.len();
        let start = self.out.len();
        self.pointer.push('/');
        if key.bytes().any(|byte| matches!(byte, b'~' | b'/')) {
            self.pointer.push_str(&key.replace('~', "~0").replace('/', "~1"));
        } else {
            self.pointer.push_str(key);
        }
        self.depth += 1;
        let written = self.zone_under(key, holds).and_then(|zone| {
            self.zone = zone;
            self.key(key);
            write(self)
        });
        if written.is_none() {
            self.out.truncate(start);
            self.erased.add(&self.pointer);
        }
        self.depth -= 1;
        self.zone = outer;
        self.pointer.truncate(pointer);
        written.is_some()
    }

    /// [`EventWriter::member`], for a value that is already built.
    pub fn member_value(&mut self, key: &str, value: &Value) {
        let holds = match value {
            Value::Null | Value::Bool(_) => ValueKind::NoSecret,
            Value::String(_) => ValueKind::Text,
            Value::Array(items) if matches!(items.first(), Some(Value::String(_))) => ValueKind::Text,
            Value::Set(items) if matches!(items.iter().next(), Some(Value::String(_))) => ValueKind::Text,
            _ => ValueKind::Other,
        };
        if !self.member(key, holds, |writer| writer.value(value))
            && let Some(taken) = &mut self.taken
        {
            taken.push(value.clone());
        }
    }

    /// Writes a string, with the parts that look like credentials hidden.
    pub fn text(&mut self, text: &str) -> Option<()> {
        let parts = self.secret_parts(text);
        if parts.is_empty() {
            return self.string(text);
        }
        self.masked.add(&self.pointer);
        if let Some(taken) = &mut self.taken {
            taken.extend(parts.iter().filter_map(|part| text.get(part.clone())).map(Value::from));
        }
        self.string(&hide(text, &parts))
    }

    /// Writes any value, redacted at every depth.
    pub fn value(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::String(text) => self.text(&to_text(text)),
            Value::Array(_) | Value::Set(_) | Value::Object(_) if self.depth >= MAX_DEPTH => None,
            Value::Array(items) => self.items(items.iter()),
            Value::Set(items) => self.items(in_order(items)),
            Value::Object(members) => self.object(|writer| {
                for (key, value) in members.iter() {
                    let key = as_str(key).map_or_else(|| json::to_string(key).into(), to_text);
                    // A token can stand as a key, as in `?eyJ…`.
                    let parts = writer.secret_parts(&key);
                    if parts.is_empty() {
                        writer.member_value(&key, value);
                    } else {
                        writer.masked.add(&writer.pointer);
                        writer.member_value(&hide(&key, &parts), value);
                    }
                }
                Some(())
            }),
            scalar => serde_json::to_writer(&mut *self.out, &Json(scalar)).ok(),
        }
    }

    fn items<'v>(&mut self, items: impl Iterator<Item = &'v Value>) -> Option<()> {
        let pointer = self.pointer.len();
        self.out.push(b'[');
        self.depth += 1;
        let written = items.enumerate().try_for_each(|(position, item)| {
            self.out.extend((position > 0).then_some(b','));
            _ = write!(self.pointer, "/{position}");
            let written = self.value(item);
            self.pointer.truncate(pointer);
            written
        });
        self.depth -= 1;
        self.out.push(b']');
        written
    }

    fn secret_parts(&self, text: &str) -> Vec<Range<usize>> {
        let Some(secrets) = self.secrets.filter(|_| self.zone != Zone::Verbatim) else { return Vec::new() };
        match self.runs {
            Some(runs) => joined([secrets.find(text), runs.find(text)].concat()),
            None => secrets.find(text),
        }
    }

    fn string(&mut self, text: &str) -> Option<()> {
        if self.taken.is_some() {
            return Some(());
        }
        if !is_plain(text) {
            return serde_json::to_writer(&mut *self.out, text).ok();
        }
        self.out.push(b'"');
        self.out.extend_from_slice(text.as_bytes());
        self.out.push(b'"');
        Some(())
    }

    fn key(&mut self, key: &str) {
        self.out.extend((self.out.last() != Some(&b'{')).then_some(b','));
        self.string(key);
        self.out.push(b':');
    }

    /// `None` if the member is secret.
    fn zone_under(&self, key: &str, holds: ValueKind) -> Option<Zone> {
        let Some(secrets) = self.secrets else { return Some(Zone::Verbatim) };
        let treatment = match (self.zone, key) {
            (Zone::Verbatim, _) => Treatment::Keep,
            (Zone::Headers, _) => secrets.header(key),
            (Zone::Parameters, _) => secrets.parameter(key),
            _ if holds == ValueKind::Other && names_headers(key) => return Some(Zone::Headers),
            (_, "parsed_query" | "query_parameters_to_set") => return Some(Zone::Parameters),
            // The same headers again, in base64.
            (_, "headerMap") => Treatment::Erase,
            (_, "body" | "rawBody" | "raw_body" | "parsed_body") if self.is_request_body(holds) => {
                if secrets.keeps_bodies { Treatment::Keep } else { Treatment::Erase }
            }
            _ if holds == ValueKind::Text => secrets.member(key),
            _ if holds == ValueKind::Other && secrets.is_holder(key) => secrets.member(key),
            _ => Treatment::Search,
        };
        match treatment {
            Treatment::Erase => None,
            Treatment::Keep => Some(Zone::Verbatim),
            Treatment::Search => Some(Zone::Members),
        }
    }

    /// A denial's `body` is the policy's own text.
    fn is_request_body(&self, holds: ValueKind) -> bool {
        holds != ValueKind::NoSecret && self.pointer.starts_with("/input/")
    }
}

/// An application that asks the Data API may call them `Headers` or `request_headers`.
fn names_headers(key: &str) -> bool {
    let ending = key.as_bytes().last_chunk::<7>();
    ending.is_some_and(|ending| ending.eq_ignore_ascii_case(b"headers")) || key == "response_headers_to_add"
}
