//! Why a token was not accepted. The policy sees only `false`, or an undefined call, as in OPA.

use regogate_rego::builtins::{BuiltinFailure, Context};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rejection {
    Expired,
    NotYetValid,
    WrongIssuer,
    WrongAudience,
    WrongAlgorithm,
    UnknownKey,
    BadSignature,
    MalformedToken,
    /// The policy's own keys cannot be read.
    InvalidKey,
    InvalidConstraints,
}

impl Rejection {
    pub fn note(self, context: &Context, builtin: &'static str) {
        let cause = match self {
            Self::Expired => "expired",
            Self::NotYetValid => "not_yet_valid",
            Self::WrongIssuer => "wrong_issuer",
            Self::WrongAudience => "wrong_audience",
            Self::WrongAlgorithm => "wrong_algorithm",
            Self::UnknownKey => "unknown_key",
            Self::BadSignature => "bad_signature",
            Self::MalformedToken => "malformed_token",
            Self::InvalidKey => "invalid_key",
            Self::InvalidConstraints => "invalid_constraints",
        };
        context.note_failure(BuiltinFailure { builtin, cause, subject: None });
    }
}
