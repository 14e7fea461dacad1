//! YAML's syntax, from libyaml. OPA and Kubernetes read with a port of it, so users' files rely on what it lets pass,
//! such as a quoted string that goes on without indentation. Parsers of YAML 1.2 refuse those.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use libyaml_rs as sys;

/// Both count from 1.
#[derive(Clone, Copy)]
pub struct Mark {
    pub line: usize,
    pub column: usize,
}

pub enum Event {
    /// Of the stream or of a document.
    Start,
    DocumentEnd,
    StreamEnd,
    Alias(String),
    Scalar {
        text: String,
        plain: bool,
        tag: Option<String>,
        anchor: Option<String>,
    },
    Sequence {
        anchor: Option<String>,
    },
    Mapping {
        anchor: Option<String>,
    },
    CollectionEnd,
}

pub struct Events<'a> {
    /// It points to itself, so it stays on the heap behind a raw pointer.
    parser: NonNull<MaybeUninit<sys::yaml_parser_t>>,
    text: &'a str,
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str) -> Self {
        let events = Self { parser: NonNull::from(Box::leak(Box::new_uninit())), text };
        // SAFETY: initialising cannot fail, since the allocator aborts, and `text` outlives the parser.
        unsafe {
            _ = sys::yaml_parser_initialize(events.parser());
            sys::yaml_parser_set_encoding(events.parser(), sys::YAML_UTF8_ENCODING);
            sys::yaml_parser_set_input_string(events.parser(), text.as_ptr(), text.len() as u64);
        }
        events
    }

    fn parser(&self) -> *mut sys::yaml_parser_t {
        self.parser.as_ptr().cast()
    }

    /// An error's text never quotes the document. After an error or the end comes `StreamEnd`.
    pub fn next(&mut self) -> Result<(Event, Mark), (String, Mark)> {
        let mut raw = MaybeUninit::uninit();
        // SAFETY: the parser is initialised. A successful call fills `raw`, which is copied and then freed once.
        unsafe {
            if sys::yaml_parser_parse(self.parser(), raw.as_mut_ptr()).fail {
                return Err(self.problem());
            }
            let found = (copied(raw.assume_init_ref()), mark(raw.assume_init_ref().start_mark));
            sys::yaml_event_delete(raw.as_mut_ptr());
            Ok(found)
        }
    }

    fn problem(&self) -> (String, Mark) {
        // SAFETY: the parser is initialised and at rest, and its messages are null or static C strings.
        let (parser, words) = unsafe {
            let parser = &*self.parser();
            (parser, [string(parser.problem.cast()), string(parser.context.cast())])
        };
        let at = match self.text.get(..parser.problem_offset as usize) {
            Some(before) if parser.error == sys::YAML_READER_ERROR => Mark {
                line: before.split('\n').count(),
                column: before.chars().rev().take_while(|letter| *letter != '\n').count() + 1,
            },
            _ => mark(parser.problem_mark),
        };
        (words.into_iter().flatten().collect::<Vec<_>>().join(" "), at)
    }
}

impl Drop for Events<'_> {
    fn drop(&mut self) {
        // SAFETY: `new` initialised the parser in a box, and nothing uses either after this.
        unsafe {
            sys::yaml_parser_delete(self.parser());
            drop(Box::from_raw(self.parser.as_ptr()));
        }
    }
}

fn mark(raw: sys::yaml_mark_t) -> Mark {
    Mark { line: raw.line as usize + 1, column: raw.column as usize + 1 }
}

/// `start` must be null or a C string.
unsafe fn string(start: *const u8) -> Option<String> {
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start.cast()) }.to_string_lossy().into_owned())
}

/// `raw` must be as the parser filled it.
unsafe fn copied(raw: &sys::yaml_event_t) -> Event {
    // SAFETY: the type says which member of the union is set.
    unsafe {
        match raw.type_ {
            sys::YAML_STREAM_START_EVENT | sys::YAML_DOCUMENT_START_EVENT => Event::Start,
            sys::YAML_DOCUMENT_END_EVENT => Event::DocumentEnd,
            sys::YAML_ALIAS_EVENT => Event::Alias(string(raw.data.alias.anchor).unwrap_or_default()),
            sys::YAML_SCALAR_EVENT => {
                let scalar = &raw.data.scalar;
                let bytes = std::slice::from_raw_parts(scalar.value, scalar.length as usize);
                Event::Scalar {
                    text: String::from_utf8_lossy(bytes).into_owned(),
                    plain: scalar.style == sys::YAML_PLAIN_SCALAR_STYLE,
                    tag: string(scalar.tag),
                    anchor: string(scalar.anchor),
                }
            }
            sys::YAML_SEQUENCE_START_EVENT => Event::Sequence { anchor: string(raw.data.sequence_start.anchor) },
            sys::YAML_MAPPING_START_EVENT => Event::Mapping { anchor: string(raw.data.mapping_start.anchor) },
            sys::YAML_SEQUENCE_END_EVENT | sys::YAML_MAPPING_END_EVENT => Event::CollectionEnd,
            _ => Event::StreamEnd,
        }
    }
}
