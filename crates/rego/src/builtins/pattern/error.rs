//! Why a pattern is not matched, and the limits on patterns.

use crate::builtins::BuiltinError;
use crate::builtins::args::{undefined, unsupported};

pub const MAX_PATTERN_BYTES: usize = 256 << 10;
pub const MAX_NESTING: usize = 200;
pub const MAX_COMPILED_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PatternError {
    /// OPA refuses it too.
    Invalid,
    TooLarge,
}

impl From<PatternError> for BuiltinError {
    fn from(error: PatternError) -> Self {
        match error {
            PatternError::Invalid => undefined("invalid pattern"),
            PatternError::TooLarge => unsupported(format!(
                "a pattern is longer than {MAX_PATTERN_BYTES} bytes, nests more than {MAX_NESTING} groups deep or \
                 compiles to more than {MAX_COMPILED_BYTES} bytes"
            )),
        }
    }
}
