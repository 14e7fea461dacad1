//! The user's files, and positions in them.

use crate::diagnostics::error::{ErrorCode, LoadError, LoadErrors, Place};
use crate::value::decode::without_bom;

/// How many reasons a refusal lists.
const MAX_ERRORS: usize = 10;
/// How much of a long line a message shows on each side of the fault, in bytes.
const MARGIN: usize = 200;

/// One Rego file. `name` is what messages call it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    /// Usually its path.
    pub name: String,
    /// The Rego.
    pub text: String,
    /// What a bundle's manifest says that the file is written in, if it says.
    pub version: Option<RegoVersion>,
}

impl Source {
    /// A file with no declared version.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), version: None }
    }
}

/// The version of Rego that a file is read as.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RegoVersion {
    /// The file's own syntax tells which of the two.
    #[default]
    V0OrV1,
    /// As if the file had `import rego.v2`.
    V2,
}

/// A range of bytes in one of the files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end, ..self }
    }

    pub fn error(self, code: ErrorCode, message: impl Into<String>) -> CompileError {
        CompileError { code, span: self, message: message.into() }
    }
}

/// A reason to refuse a policy, before it has been given its line.
#[derive(Debug, Clone, PartialEq)]
pub struct CompileError {
    pub code: ErrorCode,
    pub span: Span,
    pub message: String,
}

pub struct SourceFiles(Vec<File>);

struct File {
    source: Source,
    line_starts: Vec<u32>,
}

impl SourceFiles {
    pub fn new(sources: impl IntoIterator<Item = Source>) -> Self {
        let file = |Source { name, text, version }| {
            let text = without_bom(&text).to_owned();
            let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at as u32 + 1)).collect();
            File { source: Source { name, text, version }, line_starts }
        };
        Self(sources.into_iter().map(file).collect())
    }

    pub fn sources(&self) -> Vec<Source> {
        self.0.iter().map(|file| file.source.clone()).collect()
    }

    pub fn texts(&self) -> impl Iterator<Item = (u32, &str)> {
        (0..).zip(self.0.iter().map(|file| file.source.text.as_str()))
    }

    pub fn version(&self, file: u32) -> RegoVersion {
        self.0.get(file as usize).and_then(|file| file.source.version).unwrap_or_default()
    }

    pub fn text(&self, span: Span) -> &str {
        let file = self.0.get(span.file as usize);
        file.and_then(|file| file.source.text.get(span.start as usize..span.end as usize)).unwrap_or_default()
    }

    pub fn name(&self, span: Span) -> &str {
        self.0.get(span.file as usize).map_or("", |file| &file.source.name)
    }

    pub fn place(&self, span: Span) -> Place {
        let (line, start, _) = self.line(span);
        Place {
            file: self.name(span).into(),
            line,
            column: self.text(Span { start, end: span.start, ..span }).chars().count() as u32 + 1,
        }
    }

    /// The number, start and end of the line that `span` starts on.
    fn line(&self, span: Span) -> (u32, u32, u32) {
        let Some(file) = self.0.get(span.file as usize) else { return (1, 0, 0) };
        let number = file.line_starts.partition_point(|start| *start <= span.start);
        let start = file.line_starts.get(number - 1).copied().unwrap_or(0);
        let end = file.line_starts.get(number).map_or(file.source.text.len() as u32, |next| next - 1);
        (number as u32, start, end)
    }

    pub fn refusal(&self, mut errors: Vec<CompileError>) -> LoadErrors {
        errors.sort_by_key(|error| (error.span.file, error.span.start));
        errors.dedup();
        LoadErrors(errors.into_iter().take(MAX_ERRORS).map(|error| self.locate(error)).collect())
    }

    fn locate(&self, CompileError { code, span, message }: CompileError) -> LoadError {
        let (_, start, end) = self.line(span);
        let line = self.text(Span { start, end, ..span }).trim_end_matches('\r');
        let at = line.floor_char_boundary((span.start - start) as usize);
        let from = line.floor_char_boundary(at.saturating_sub(MARGIN));
        let to = line.floor_char_boundary(at + MARGIN);
        let error_end = line.floor_char_boundary((span.end.max(span.start) - start) as usize).min(to);
        let excerpt = (line.get(from..to).unwrap_or_default().to_owned(), at - from..error_end - from);
        LoadError { code, message, place: self.place(span), excerpt }
    }
}
