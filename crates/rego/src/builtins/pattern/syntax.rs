//! The ways in which a pattern can be written.

use super::char_set::CharSet;
use super::error::{MAX_PATTERN_BYTES, PatternError};
use super::tree::Tree;
use super::{glob, re2, template};
use crate::value::bytes::strict_text;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Syntax {
    Regex,
    /// With its delimiters.
    Glob(CharSet),
    Template {
        open: u8,
        close: u8,
    },
}

impl Syntax {
    pub(super) fn parse(&self, source: &str) -> Result<Tree, PatternError> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLarge);
        }
        let source = strict_text(source).ok_or(PatternError::Invalid)?;
        match self {
            Self::Regex => re2::parse(&source),
            Self::Glob(delimiters) => glob::parse(&source, delimiters),
            Self::Template { open, close } => template::parse(&source, *open, *close),
        }
    }

    /// Whether Go would take the pattern.
    pub fn accepts(&self, source: &str) -> Result<bool, PatternError> {
        match self.parse(source) {
            Err(PatternError::TooLarge) => Err(PatternError::TooLarge),
            parsed => Ok(parsed.is_ok()),
        }
    }

    pub(super) fn is_glob(&self) -> bool {
        matches!(self, Self::Glob(_))
    }

    pub(super) fn bytes(&self) -> usize {
        if let Self::Glob(delimiters) = self { delimiters.bytes() } else { 0 }
    }
}
