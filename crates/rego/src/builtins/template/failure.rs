//! The two ways in which a template gives no text.

use crate::builtins::BuiltinError;
use crate::builtins::args::{undefined, unsupported};

/// Go refuses the template, or fails in it.
pub fn invalid() -> BuiltinError {
    undefined("invalid template")
}

pub fn not_supported(what: &str) -> BuiltinError {
    unsupported(format!("strings.render_template does not support {what}"))
}
