//! Stopping an evaluation that reads a withheld part of its input.

use super::run::Run;
use crate::builtins::BuiltinError;
use crate::diagnostics::error::EvalError;
use crate::diagnostics::source::Span;
use crate::ir::core::MemberSelector;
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

    pub fn require_selected(
        &self,
        value: &Value,
        selector: MemberSelector,
        argument: &Value,
        span: Option<Span>,
    ) -> Result<(), BuiltinError> {
        match (selector, argument) {
            (MemberSelector::Key, Value::Array(path)) => self.require_path(value, path.as_slice(), span),
            (MemberSelector::Key, key) => self.require_path(value, std::slice::from_ref(key), span),
            (MemberSelector::Overlay, _) => self.require(|part| part.is_under_overlay(value, argument), span),
            (MemberSelector::Pattern, _) => self.require(|part| part.is_in_pattern(value, argument), span),
        }
    }

    #[inline]
    fn require(&self, is_read: impl Fn(&Withholdable) -> bool, span: Option<Span>) -> Result<(), BuiltinError> {
        let Some(part) = self.withheld.iter().find(|part| is_read(part)) else { return Ok(()) };
        let place = span.map(|span| self.linked.files.place(span));
        Err(EvalError::Withheld { code: part.code, description: part.description, place }.into())
    }
}
