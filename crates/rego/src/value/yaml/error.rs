//! Why a text is refused.

use super::events::Mark;
use crate::value::PackError;
use crate::value::json::MAX_DEPTH;

/// Why a text is not YAML, or is past a limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} at line {line} column {column}")]
pub struct YamlError {
    /// Never quotes the document.
    pub message: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1.
    pub column: usize,
    /// The document may be valid, but is past a limit of nesting, alias expansion or directives.
    pub past_limit: bool,
}

/// Reading may also run out of room, if it packs what it reads.
pub type ReadError = PackError<YamlError>;

pub fn error_at(message: &str, at: Mark) -> ReadError {
    PackError::Invalid(YamlError { message: message.into(), line: at.line, column: at.column, past_limit: false })
}

pub fn past_limit(message: String, at: Mark) -> ReadError {
    PackError::Invalid(YamlError { message, line: at.line, column: at.column, past_limit: true })
}

pub fn too_deep(at: Mark) -> ReadError {
    past_limit(format!("nested more than {MAX_DEPTH} levels deep"), at)
}

impl From<ReadError> for YamlError {
    fn from(error: ReadError) -> Self {
        match error {
            PackError::Invalid(error) => error,
            PackError::TooLarge => Self { message: error.to_string(), line: 1, column: 1, past_limit: true },
        }
    }
}
