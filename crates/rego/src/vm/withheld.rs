//! Stopping an evaluation that reads a withheld part of its input.

use super::run::Run;
use crate::builtins::BuiltinError;
use crate::diagnostics::error::EvalError;
use crate::diagnostics::source::Span;
use crate::ir::withheld::Withholdable;
use crate::value::Value;

pub fn is_withheld(failure: &BuiltinError) -> bool {
    matches!(failure, BuiltinError::Halt(error) if matches!(**error, EvalError::Withheld { .. }))
}

impl Run {
    #[inline]
    pub fn require_path(&self, value: &Value, path: &[Value], span: Option<Span>) -> Result<(), BuiltinError> {
        self.require(|part| part.is_on_path(value, path), span)
    }

    #[inline]
    pub fn require_whole(&self, value: &Value, span: Option<Span>) -> Result<(), BuiltinError> {
        self.require(|part| part.is_within(value), span)
    }

    #[inline]
    fn require(&self, is_read: impl Fn(&Withholdable) -> bool, span: Option<Span>) -> Result<(), BuiltinError> {
        let Some(part) = self.withheld.iter().find(|part| is_read(part)) else { return Ok(()) };
        let place = span.map(|span| self.linked.files.place(span));
        Err(EvalError::Withheld { code: part.code, description: part.description, place }.into())
    }
}
