//! Stopping an evaluation that reads a withheld part of its input.

use super::run::Run;
use crate::builtins::Failure;
use crate::error::EvalError;
use crate::source::Span;
use crate::value::Value;
use crate::withheld::Withholdable;

pub fn is_withheld(failure: &Failure) -> bool {
    matches!(failure, Failure::Halt(error) if matches!(**error, EvalError::Withheld { .. }))
}

impl Run {
    #[inline]
    pub fn require_path(&self, value: &Value, path: &[Value], span: Option<Span>) -> Result<(), Failure> {
        self.require(|part| part.is_on_path(value, path), span)
    }

    #[inline]
    pub fn require_whole(&self, value: &Value, span: Option<Span>) -> Result<(), Failure> {
        self.require(|part| part.is_within(value), span)
    }

    #[inline]
    fn require(&self, is_read: impl Fn(&Withholdable) -> bool, span: Option<Span>) -> Result<(), Failure> {
        let Some(part) = self.withheld.iter().find(|part| is_read(part)) else { return Ok(()) };
        let place = span.map(|span| self.linked.files.place(span));
        Err(EvalError::Withheld { code: part.code, description: part.description, place }.into())
    }
}
