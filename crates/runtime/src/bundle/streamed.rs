//! The [`canonical`] form of a document of any size, written piece by piece so that it is never held whole.

use std::borrow::Cow;

use jiter::{Jiter, Peek};
use regogate_rego::value::json::{self, MAX_DEPTH};
use regogate_rego::value::{Data, Value};

use super::canonical;
use crate::watch::{Allowance, DoesNotFitError};

/// A part of up to this many bytes is put in order in memory.
const PIECE: usize = 16 << 10;
/// What the place of a member takes, in a list that grows by doubling and is sorted.
const MEMBER_BYTES: usize = 3 * size_of::<usize>();

pub enum StreamError {
    NotJson,
    DoesNotFit(DoesNotFitError),
}

pub struct Stream<'a> {
    pub write: &'a mut dyn FnMut(&[u8]),
    pub allowance: &'a mut Allowance,
    /// Of the whole file, for a refusal to give.
    pub size: usize,
}

impl Stream<'_> {
    /// `text` has no half of a surrogate pair. Its syntax is checked before anything is written.
    pub fn json(&mut self, text: &[u8]) -> Result<(), StreamError> {
        let mut tokens = Jiter::new(text);
        let first = tokens.peek()?;
        let root = skip(&mut tokens, first, 0)?;
        tokens.finish()?;
        self.part(root)
    }

    /// As JSON that holds the same.
    pub fn data(&mut self, data: &Data) -> Result<(), StreamError> {
        if data.packed_size() <= PIECE {
            return self.value(&data.to_value());
        }
        let (open, close) = if data.is_object() { (b"{", b"}") } else { (b"[", b"]") };
        (self.write)(open);
        for (position, (key, member)) in data.entries().enumerate() {
            self.comma_before(position);
            if data.is_object() {
                self.value(&key)?;
                (self.write)(b":");
            }
            self.data(&member)?;
        }
        (self.write)(close);
        Ok(())
    }

    fn value(&mut self, value: &Value) -> Result<(), StreamError> {
        self.piece(json::to_string(value).as_bytes())
    }

    fn piece(&mut self, text: &[u8]) -> Result<(), StreamError> {
        if text.len() > PIECE {
            self.take(2 * text.len())?;
        }
        (self.write)(&canonical::json(text).ok_or(StreamError::NotJson)?);
        Ok(())
    }

    /// `text` is one value, with no space around it.
    fn part(&mut self, text: &[u8]) -> Result<(), StreamError> {
        match text.first() {
            Some(b'[') if text.len() > PIECE => self.array(text),
            Some(b'{') if text.len() > PIECE => self.object(text),
            _ => self.piece(text),
        }
    }

    fn array(&mut self, text: &[u8]) -> Result<(), StreamError> {
        let mut tokens = Jiter::new(text);
        let mut next = tokens.next_array()?;
        (self.write)(b"[");
        while let Some(first) = next {
            self.part(skip(&mut tokens, first, 0)?)?;
            next = tokens.array_step()?;
            self.comma_before(usize::from(next.is_some()));
        }
        (self.write)(b"]");
        Ok(())
    }

    fn object(&mut self, text: &[u8]) -> Result<(), StreamError> {
        let from = |offset: usize| text.get(offset..).unwrap_or_default();
        let mut keys = self.key_offsets(text)?;
        // Of two equal keys the later counts, here as when the data is loaded.
        keys.reverse();
        keys.sort_by_key(|offset| key_at(from(*offset)));
        keys.dedup_by_key(|offset| key_at(from(*offset)));
        (self.write)(b"{");
        for (position, offset) in keys.into_iter().enumerate() {
            self.comma_before(position);
            let key = first_value(from(offset))?;
            self.piece(key)?;
            (self.write)(b":");
            let colon_and_rest = from(offset + key.len()).trim_ascii_start();
            self.part(first_value(colon_and_rest.get(1..).unwrap_or_default())?)?;
        }
        (self.write)(b"}");
        Ok(())
    }

    /// Where each key of the object starts.
    fn key_offsets(&mut self, text: &[u8]) -> Result<Vec<usize>, StreamError> {
        let mut tokens = Jiter::new(text);
        let mut keys = Vec::new();
        let mut before = 0;
        let mut has_key = tokens.next_object()?.is_some();
        while has_key {
            self.take(MEMBER_BYTES)?;
            keys.push(before + tokens.slice_to_current(before).iter().take_while(|byte| **byte != b'"').count());
            let first = tokens.peek()?;
            skip(&mut tokens, first, 0)?;
            before = tokens.current_index();
            has_key = tokens.next_key()?.is_some();
        }
        Ok(keys)
    }

    fn comma_before(&mut self, position: usize) {
        if position > 0 {
            (self.write)(b",");
        }
    }

    fn take(&mut self, bytes: usize) -> Result<(), StreamError> {
        self.allowance.take(bytes, self.size).map_err(StreamError::DoesNotFit)
    }
}

impl From<jiter::JiterError> for StreamError {
    fn from(_: jiter::JiterError) -> Self {
        Self::NotJson
    }
}

/// What the string at the start of `text` says. It has been read before, so it is valid.
fn key_at(text: &[u8]) -> Cow<'_, [u8]> {
    let inside = text.get(1..).unwrap_or_default();
    match inside.split_at(inside.iter().take_while(|byte| !matches!(byte, b'"' | b'\\')).count()) {
        (key, [b'"', ..]) => key.into(),
        _ => Jiter::new(text).next_str().unwrap_or_default().as_bytes().to_vec().into(),
    }
}

fn first_value(text: &[u8]) -> Result<&[u8], StreamError> {
    let mut tokens = Jiter::new(text);
    let first = tokens.peek()?;
    skip(&mut tokens, first, 0)
}

/// Passes over a value, and gives its text. jiter's own skipping stops at a lesser depth than data may have.
fn skip<'a>(tokens: &mut Jiter<'a>, first: Peek, depth: usize) -> Result<&'a [u8], StreamError> {
    let start = tokens.current_index();
    match first {
        Peek::Array | Peek::Object if depth == MAX_DEPTH => return Err(StreamError::NotJson),
        Peek::Array => {
            let mut next = tokens.known_array()?;
            while let Some(first) = next {
                skip(tokens, first, depth + 1)?;
                next = tokens.array_step()?;
            }
        }
        Peek::Object => {
            let mut has_key = tokens.known_object()?.is_some();
            while has_key {
                let first = tokens.peek()?;
                skip(tokens, first, depth + 1)?;
                has_key = tokens.next_key()?.is_some();
            }
        }
        Peek::String => _ = tokens.known_str()?,
        _ => tokens.known_skip(first)?,
    }
    Ok(tokens.slice_to_current(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streamed(write_to: impl FnOnce(&mut Stream) -> Result<(), StreamError>) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        let write = &mut |piece: &[u8]| out.extend(piece);
        write_to(&mut Stream { write, allowance: &mut Allowance::default(), size: 0 }).ok().map(|()| out)
    }

    #[test]
    fn a_large_document_has_the_form_that_a_small_one_would() {
        // Keys repeat, and some are the same only once their escapes are read.
        let keys = ["k", r"\u006b", "é", r#"\"q"#, "\u{2028}", "\u{10FF90}", "\u{10FF7F}"];
        let member = |n: usize| format!("\"{}{}\"\n : {{\"z\": [{n}, 1.5, null], \"a\": \"<\"}}", keys[n % 7], n % 900);
        let object = format!("{{ {} }}", (0..2000).map(member).collect::<Vec<_>>().join(" , "));
        let text =
            format!(r#" {{"z": [{object}, [], {object}], "long": "{}", "a": {object}}} "#, "x".repeat(2 * PIECE));
        let expected = canonical::json(text.as_bytes());
        assert!(expected.is_some());
        assert!(streamed(|stream| stream.json(text.as_bytes())) == expected);
        assert!(streamed(|stream| stream.data(&Data::pack_json(text.as_bytes(), usize::MAX).unwrap())) == expected);
        for damaged in [format!("{text} 1"), text.replacen("null", "nul", 1), "[".repeat(100_000)] {
            assert_eq!(streamed(|stream| stream.json(damaged.as_bytes())), None);
        }
    }
}
