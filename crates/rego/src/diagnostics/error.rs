//! Why a policy did not load, and why an evaluation has no answer.

use std::fmt;
use std::time::Duration;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// OPA's classes of load error, and ours for what OPA takes and we do not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorCode {
    /// The text is not Rego.
    Parse,
    /// A name is declared or used against the scoping rules.
    Compile,
    /// Nothing gives a variable a value.
    UnsafeVar,
    /// Types, arities or the kinds of rules do not agree.
    Type,
    /// A rule depends on itself.
    Recursion,
    /// OPA loads it, and we do not.
    Unsupported,
}

impl ErrorCode {
    /// The code as OPA spells it.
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
    /// The name of the [`Source`](crate::Source).
    pub file: String,
    /// The line in it.
    pub line: u32,
    /// In characters.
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
    /// Its class.
    pub code: ErrorCode,
    /// What is wrong.
    pub message: String,
    /// Where.
    pub place: Place,
    /// The source line, and the bytes of it that are at fault.
    pub(crate) excerpt: (String, std::ops::Range<usize>),
}

impl LoadError {
    /// The message over the source line, with a caret under the fault.
    pub fn render(&self) -> String {
        let (line, error) = &self.excerpt;
        let snippet = Snippet::source(line)
            .line_start(self.place.line as usize)
            .path(&self.place.file)
            .annotation(AnnotationKind::Primary.span(error.clone()));
        Renderer::plain().render(&[Level::ERROR.primary_title(&self.message).id(self.code.as_str()).element(snippet)])
    }
}

/// Every reason found to refuse a policy; never empty. It displays one reason to a line.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
pub struct LoadErrors(pub Vec<LoadError>);

impl LoadErrors {
    /// Each reason as [`LoadError::render`] shows it.
    pub fn render(&self) -> String {
        self.0.iter().map(LoadError::render).collect::<Vec<_>>().join("\n\n")
    }
}

/// Something in a policy that loads, and that its author should look at. It displays as `file:line: message`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoadWarning {
    /// What to look at, and what to do about it.
    pub message: String,
    /// Where.
    pub place: Place,
}

impl fmt::Display for LoadWarning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place, self.message)
    }
}

/// Why an evaluation has no answer. No message holds a value from the input.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// A rule, a function or an object's key has two different values.
    #[error("{place}: eval_conflict_error: {message}")]
    Conflict {
        /// The rule that gave the second value.
        place: Place,
        /// OPA's words for this kind of conflict.
        message: &'static str,
    },
    /// It computed for longer than this limit.
    #[error("evaluation ran past its time limit of {0:?}")]
    TimeLimit(Duration),
    /// The caller's deadline passed.
    #[error("evaluation ran past the caller's deadline")]
    Deadline,
    /// It needed more than this many bytes.
    #[error("evaluation needed more than its memory limit of {0} bytes")]
    MemoryLimit(usize),
    /// The process has too little memory left for it.
    #[error("the process's memory budget has no room for this request")]
    NoRoom,
    /// It is slow, and those before it would take up its time.
    #[error("overloaded: the evaluations that are already waiting would take it past the caller's deadline")]
    Overloaded,
    /// It called this builtin, and the environment has no network.
    #[error("{0} may not be called here: this evaluation reaches no network")]
    Offline(&'static str),
    /// A builtin met something that OPA answers and we cannot, so no answer is given.
    #[error("{0}")]
    Unsupported(String),
    /// The policy read a [`crate::Withholdable`] part of the input that the caller did not have.
    #[error("{} reads {description}", place.as_ref().map_or("the decision".into(), Place::to_string))]
    Withheld {
        /// The part's own error code.
        code: &'static str,
        /// What messages say of the part.
        description: &'static str,
        /// Where it was read, if that is known.
        place: Option<Place>,
    },
    /// A bug of ours, such as a panic.
    #[error("internal error: {0}")]
    Internal(String),
}

impl EvalError {
    /// A stable name, fit for a metric label.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Conflict { .. } => "eval_conflict_error",
            Self::TimeLimit(_) | Self::Deadline => "eval_cancel_error",
            Self::MemoryLimit(_) | Self::NoRoom => "eval_memory_error",
            Self::Overloaded => "eval_overload_error",
            Self::Offline(_) | Self::Unsupported(_) => "eval_builtin_error",
            Self::Withheld { code, .. } => code,
            Self::Internal(_) => "eval_internal_error",
        }
    }
}
