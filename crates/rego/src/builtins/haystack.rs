//! Searching text. A string is searched as the text that Go sees in it, with the way back from a match to the string's own bytes.

use std::borrow::Cow;
use std::ops::Range;

use crate::value::bytes::{has_raw, runes, to_text};

/// From this length on, a text repays setting up a search with the processor's widest vectors.
const LONG_TEXT: usize = 256;

#[inline]
pub fn contains(text: &str, wanted: &str) -> bool {
    if text.len() < LONG_TEXT { text.contains(wanted) } else { find(text, wanted).is_some() }
}

/// The offset of the first occurrence.
pub fn find(text: &str, wanted: &str) -> Option<usize> {
    memchr::memmem::find(text.as_bytes(), wanted.as_bytes())
}

pub struct Haystack<'a> {
    string: &'a str,
    /// As in Go, a byte that is not text is searched as U+FFFD.
    pub text: Cow<'a, str>,
    /// For each offset in the text, that in the string. Empty if they are the same.
    offsets: Vec<usize>,
}

impl<'a> Haystack<'a> {
    pub fn new(string: &'a str) -> Self {
        let mut offsets = Vec::new();
        if has_raw(string) {
            let mut offset = 0;
            for rune in runes(string) {
                offsets.extend(std::iter::repeat_n(offset, rune.lossy().len_utf8()));
                offset += rune.held.len();
            }
            offsets.push(offset);
        }
        Self { string, text: to_text(string), offsets }
    }

    /// The part of the string that this range of the text shows.
    pub fn part(&self, range: Range<usize>) -> &'a str {
        let in_string = |offset| self.offsets.get(offset).copied().unwrap_or(offset);
        self.string.get(in_string(range.start)..in_string(range.end)).unwrap_or_default()
    }

    /// The part of the string from this offset of the text on.
    pub fn rest(&self, start: usize) -> &'a str {
        self.part(start..self.text.len())
    }
}
