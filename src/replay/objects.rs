//! The JSON objects in a stream of text, one at a time: on lines with or without a prefix, in an array, or
//! indented over several lines. Whatever lies between them is passed over.

use std::io::{self, BufRead};

/// Several times the event of the largest Check, whose body is there twice and escaped.
const MAX_BYTES: usize = 64 << 20;

pub struct Objects<R> {
    stream: R,
    line: u64,
    text: Vec<u8>,
}

/// Where a scan is within an object.
#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// Whether anything has followed the first brace.
    has_content: bool,
    /// The first brace stood at the end of its line.
    is_indented: bool,
    starts_line: bool,
}

enum ScanStep {
    Inside,
    Last,
    /// The object was cut short, and this byte is no part of it.
    Past,
}

impl Scan {
    fn step(&mut self, byte: u8) -> ScanStep {
        if std::mem::take(&mut self.starts_line) && !matches!(byte, b' ' | b'\t' | b'}') {
            return ScanStep::Past;
        }
        match byte {
            b'\n' => {
                self.is_indented |= !self.has_content;
                if self.in_string || !self.is_indented {
                    return ScanStep::Past;
                }
                self.starts_line = true;
            }
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = self.in_string,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'{' => self.depth += 1,
            b'}' if self.depth == 0 => return ScanStep::Last,
            b'}' => self.depth -= 1,
            _ => {}
        }
        self.has_content |= !byte.is_ascii_whitespace();
        ScanStep::Inside
    }
}

impl<R: BufRead> Objects<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, line: 1, text: Vec::new() }
    }

    /// The current object. One that was cut short, or is past the limit, is not valid JSON.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Moves to the next object, and gives the line that it starts on.
    pub fn advance(&mut self) -> io::Result<Option<u64>> {
        self.text.clear();
        self.pass(false, |byte| if byte == b'{' { ScanStep::Last } else { ScanStep::Inside })?
            .then(|| self.read_object())
            .transpose()
    }

    fn read_object(&mut self) -> io::Result<u64> {
        let line = self.line;
        let mut scan = Scan::default();
        self.text.push(b'{');
        self.pass(true, |byte| scan.step(byte)).map(|_| line)
    }

    /// False if the stream ends before `step` says to stop.
    fn pass(&mut self, keep: bool, mut step: impl FnMut(u8) -> ScanStep) -> io::Result<bool> {
        loop {
            let buffer = self.stream.fill_buf()?;
            if buffer.is_empty() {
                return Ok(false);
            }
            let end = buffer.iter().enumerate().find_map(|(at, byte)| match step(*byte) {
                ScanStep::Inside => None,
                ScanStep::Last => Some(at + 1),
                ScanStep::Past => Some(at),
            });
            let (passed, _) = buffer.split_at(end.unwrap_or(buffer.len()));
            self.line += passed.iter().filter(|byte| **byte == b'\n').count() as u64;
            if keep && self.text.len() <= MAX_BYTES {
                self.text.extend_from_slice(passed);
            }
            let length = passed.len();
            self.stream.consume(length);
            if end.is_some() {
                return Ok(true);
            }
        }
    }
}
