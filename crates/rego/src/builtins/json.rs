//! `json.marshal` and `json.unmarshal`, with the text that Go writes and reads.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;

use serde::de::IgnoredAny;

use super::args::{Args, string, undefined, unsupported};
use super::size::check_tree;
use super::{BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::bytes::{from_text, has_raw, joined, runes, split_plain, to_text};
use crate::value::{Object, Value, as_str, in_order, json, members_in_order, number_text};

pub(super) const TABLE: BuiltinTable = &[
    ("json.is_valid", |_, args| Ok(args.string(0).is_ok_and(is_valid).into())),
    ("json.marshal", |context, args| marshal(context, args.value(0), None)),
    ("json.marshal_with_options", marshal_with_options),
    ("json.unmarshal", |context, args| unmarshal(context, args.string(0)?)),
];

/// Checks the syntax alone, at any depth and without recursion.
fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub fn unmarshal(context: &Context, text: &str) -> BuiltinResult {
    let text = to_text(text);
    let mut check = |bytes| context.tick().and_then(|()| context.reserve(bytes));
    json::parse_within(text.as_bytes(), &json::Wanted::All, &mut check)?.map_err(|error| {
        if is_valid(&text) && error.message != json::OUT_OF_RANGE {
            unsupported(format!("json.unmarshal: {error}"))
        } else {
            undefined("invalid JSON")
        }
    })
}

#[derive(Clone, Copy)]
pub struct Layout<'a> {
    prefix: &'a str,
    indent: &'a str,
}

fn marshal_with_options(context: &Context, args: &[Value]) -> BuiltinResult {
    let options = args.object(1)?;
    let mut layout = Layout { prefix: "", indent: "\t" };
    let mut pretty = !options.is_empty();
    for (name, value) in options.iter() {
        match (string(name)?, value) {
            ("prefix", _) => layout.prefix = string(value)?,
            ("indent", _) => layout.indent = string(value)?,
            ("pretty", Value::Bool(wanted)) => pretty = *wanted,
            _ => return Err(undefined("unknown or mistyped option")),
        }
    }
    marshal(context, args.value(0), pretty.then_some(layout))
}

pub fn marshal(context: &Context, value: &Value, layout: Option<Layout>) -> BuiltinResult {
    check_tree(context, value, 0, layout.map_or(0, |layout| layout.prefix.len() + layout.indent.len()))?;
    let mut writer = Writer { context, layout, text: layout.map_or("", |layout| layout.prefix).into() };
    writer.value(value, 0)?;
    Ok(joined(&writer.text))
}

/// The members by the names that they have in JSON, where a key that is not a string becomes its own JSON text.
pub fn by_name<'a>(context: &Context, members: &'a Object) -> Result<BTreeMap<Cow<'a, str>, &'a Value>, BuiltinError> {
    let named = members_in_order(members).map(|(key, value)| match key {
        Value::String(name) => Ok((Cow::Borrowed(&**name), value)),
        _ => {
            let mut writer = Writer { context, layout: None, text: String::new() };
            writer.value(key, 0).map(|()| (Cow::Owned(writer.text), value))
        }
    });
    named.collect()
}

/// The value as JSON holds it: sets as arrays, keys as strings, and only text in strings.
pub fn as_json(context: &Context, value: &Value) -> BuiltinResult {
    fn convert(context: &Context, value: &Value) -> BuiltinResult {
        let list = |items: &mut dyn Iterator<Item = &Value>| {
            items.map(|item| convert(context, item)).collect::<Result<Vec<_>, _>>().map(Value::from)
        };
        context.tick()?;
        match value {
            Value::String(text) if has_raw(text) => Ok(from_text(&to_text(text))),
            Value::Array(items) => list(&mut items.iter()),
            Value::Set(items) => list(&mut in_order(items)),
            Value::Object(members) => {
                let members = by_name(context, members)?.into_iter();
                let members = members.map(|(name, value)| Ok((from_text(&to_text(&name)), convert(context, value)?)));
                members.collect::<Result<Object, BuiltinError>>().map(Object::into_value)
            }
            scalar => Ok(scalar.clone()),
        }
    }
    check_tree(context, value, 0, 0)?;
    if is_json(value) { Ok(value.clone()) } else { convert(context, value) }
}

fn is_json(value: &Value) -> bool {
    match value {
        Value::String(text) => !has_raw(text),
        Value::Array(items) => items.iter().all(is_json),
        Value::Set(_) => false,
        Value::Object(members) => {
            members.iter().all(|(key, item)| as_str(key).is_some() && is_json(key) && is_json(item))
        }
        _ => true,
    }
}

struct Writer<'a> {
    context: &'a Context,
    layout: Option<Layout<'a>>,
    text: String,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), BuiltinError> {
        self.context.tick()?;
        match value {
            Value::Null | Value::Undefined => self.text.push_str("null"),
            Value::Bool(truth) => _ = write!(self.text, "{truth}"),
            Value::Number(_) => self.text.push_str(&number_text(value)),
            Value::String(text) => self.string(text),
            Value::Array(items) => self.list(['[', ']'], items.iter().map(|item| (None, item)), depth)?,
            Value::Set(items) => self.list(['[', ']'], in_order(items).map(|item| (None, item)), depth)?,
            Value::Object(members) if members.keys().all(|key| matches!(key, Value::String(_))) => {
                self.list(['{', '}'], members.iter().map(|(key, value)| (as_str(key), value)), depth)?;
            }
            Value::Object(members) => {
                let members = by_name(self.context, members)?;
                self.list(['{', '}'], members.iter().map(|(name, value)| (Some(&**name), *value)), depth)?;
            }
        }
        Ok(())
    }

    fn list<'v>(
        &mut self,
        [open, close]: [char; 2],
        entries: impl Iterator<Item = (Option<&'v str>, &'v Value)>,
        depth: usize,
    ) -> Result<(), BuiltinError> {
        self.text.push(open);
        let mut empty = true;
        for (name, value) in entries {
            if !empty {
                self.text.push(',');
            }
            empty = false;
            self.new_line(depth + 1);
            if let Some(name) = name {
                self.string(name);
                self.text.push_str(if self.layout.is_some() { ": " } else { ":" });
            }
            self.value(value, depth + 1)?;
        }
        if !empty {
            self.new_line(depth);
        }
        self.text.push(close);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(Layout { prefix, indent }) = self.layout {
            self.text.extend(["\n", prefix].into_iter().chain(std::iter::repeat_n(indent, depth)));
        }
    }

    fn string(&mut self, string: &str) {
        self.text.push('"');
        let mut rest = string;
        loop {
            let (plain, special) = split_plain(rest, |byte| matches!(byte, b'"' | b'\\' | b'<' | b'>' | b'&'));
            self.text.push_str(plain);
            let Some(rune) = runes(special).next() else { break };
            rest = special.split_at(rune.held.len()).1;
            let letter = rune.lossy();
            match letter {
                '"' | '\\' => self.text.extend(['\\', letter]),
                '\x08' => self.text.push_str("\\b"),
                '\x0C' => self.text.push_str("\\f"),
                '\n' => self.text.push_str("\\n"),
                '\r' => self.text.push_str("\\r"),
                '\t' => self.text.push_str("\\t"),
                ..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                    _ = write!(self.text, "\\u{:04x}", u32::from(letter))
                }
                _ if rune.letter.is_err() => self.text.push_str("\\ufffd"),
                _ => self.text.push_str(rune.held),
            }
        }
        self.text.push('"');
    }
}
