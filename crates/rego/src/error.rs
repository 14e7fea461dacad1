//! Why a policy did not load, and why an evaluation has no answer.

use std::fmt;
use std::time::Duration;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// OPA's classes of load error, and ours for what OPA takes and we do not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Parse,
    Compile,
    UnsafeVar,
    Type,
    Recursion,
    Unsupported,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Parse => "rego_parse_error",
            Self::Compile => "rego_compile_error",
            Self::UnsafeVar => "rego_unsafe_var_error",
            Self::Type => "rego_type_error",
            Self::Recursion => "rego_recursion_error",
            Self::Unsupported => "rego_unsupported_error",
        }
    }
}

/// A position in the user's own source. Lines and columns count from 1.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Place {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One reason to refuse a policy. It displays as one line: `file:line: code: message`.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{place}: {}: {message}", code.as_str())]
pub struct LoadError {
    pub code: Code,
    pub message: String,
    pub place: Place,
    /// The source line, and the bytes of it that are at fault.
    pub(super) excerpt: (String, std::ops::Range<usize>),
}

impl LoadError {
    /// The message over the source line, with a caret under the fault.
    pub fn render(&self) -> String {
        let (line, fault) = &self.excerpt;
        let snippet = Snippet::source(line)
            .line_start(self.place.line as usize)
            .path(&self.place.file)
            .annotation(AnnotationKind::Primary.span(fault.clone()));
        Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).id(self.code.as_str()).element(snippet)])
    }
}

/// Every reason found to refuse a policy; never empty. It displays one reason to a line.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct LoadErrors(pub Vec<LoadError>);

impl LoadErrors {
    pub fn render(&self) -> String {
        self.0.iter().map(LoadError::render).collect::<Vec<_>>().join("\n\n")
    }
}

/// Why an evaluation has no answer. No message holds a value from the input.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("{place}: eval_conflict_error: {message}")]
    Conflict { place: Place, message: &'static str },
    #[error("evaluation ran past its time limit of {0:?}")]
    TimeLimit(Duration),
    #[error("evaluation ran past the caller's deadline")]
    Deadline,
    #[error("evaluation needed more than its memory limit of {0} bytes")]
    MemoryLimit(usize),
    #[error("too many slow evaluations are already running")]
    Overloaded,
    #[error("{0} may not be called here: this evaluation reaches no network")]
    Offline(&'static str),
    /// A builtin met something that OPA answers and we cannot, so no answer is given.
    #[error("{0}")]
    Unsupported(String),
    /// The policy read a [`super::Withholdable`] part of the input that the caller did not have.
    #[error("{} reads {description}", place.as_ref().map_or("the decision".into(), Place::to_string))]
    Withheld { code: &'static str, description: &'static str, place: Option<Place> },
    #[error("internal error: {0}")]
    Internal(String),
}

impl EvalError {
    /// A stable name, fit for a metric label.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Conflict { .. } => "eval_conflict_error",
            Self::TimeLimit(_) | Self::Deadline => "eval_cancel_error",
            Self::MemoryLimit(_) => "eval_memory_error",
            Self::Overloaded => "eval_overload_error",
            Self::Offline(_) | Self::Unsupported(_) => "eval_builtin_error",
            Self::Withheld { code, .. } => code,
            Self::Internal(_) => "eval_internal_error",
        }
    }
}
