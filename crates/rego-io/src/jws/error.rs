//! Why a key or a token cannot be used.

/// No message quotes a key or a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// OPA refuses it too.
    #[error("{0}")]
    Invalid(&'static str),
    /// Something that OPA takes, and that we can call neither good nor bad.
    #[error("{0} is not supported")]
    Unsupported(&'static str),
}
