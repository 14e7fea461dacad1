//! How validation says no. Policies see no reasons, so it stops at the first.

use foldhash::HashSet;

use crate::builtins::BuiltinError;
use crate::builtins::args::undefined;

/// `BuiltinError::Undefined` if a document is invalid.
pub type Verdict = Result<(), BuiltinError>;

pub fn require(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(undefined(otherwise)) }
}

pub fn require_unique<'a>(names: impl IntoIterator<Item = &'a String>) -> Verdict {
    let mut seen = HashSet::default();
    require(names.into_iter().all(|name| seen.insert(name)), "a name is repeated")
}

/// `None` for an invalid document. What stops the evaluation stays an error.
pub fn if_valid<T>(result: Result<T, BuiltinError>) -> Result<Option<T>, BuiltinError> {
    match result {
        Err(BuiltinError::Undefined(_)) => Ok(None),
        other => other.map(Some),
    }
}
