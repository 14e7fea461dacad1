//! Why a Check has no decision. Each reason is an explicit denial: a gRPC error would let the request through
//! under Envoy's `failure_mode_allow`.

use std::borrow::Cow;

use envoy_types::pb::envoy::r#type::v3::StatusCode;
use regogate_rego::EvalError;
use regogate_runtime::net::MessageError;

/// No message holds a value from the request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CheckError {
    #[error("{0}")]
    Request(Cow<'static, str>),
    #[error("the CheckRequest is larger than grpc-max-recv-msg-size")]
    Oversized,
    #[error(transparent)]
    Evaluation(#[from] EvalError),
    #[error("the decision is undefined")]
    Undefined,
    #[error("the decision is not valid: {0}")]
    Decision(Cow<'static, str>),
    #[error("a panic ended this check")]
    Panic,
    #[error("no policy is active yet: it waits for a bundle, for discovery or for a write")]
    NotReady,
    #[error("no baseline has been loaded yet")]
    NoBaseline,
    #[error("the caller cancelled the check before it was decided")]
    Cancelled,
}

impl From<MessageError> for CheckError {
    fn from(error: MessageError) -> Self {
        match error {
            MessageError::Malformed => Self::request("the call does not hold exactly one uncompressed gRPC message"),
            MessageError::TooLarge => Self::Oversized,
            MessageError::NoRoom => EvalError::NoRoom.into(),
            MessageError::Late => EvalError::Deadline.into(),
            MessageError::Cancelled => Self::Cancelled,
        }
    }
}

impl CheckError {
    pub(super) const CANCELLED: &str = "check_cancelled";

    pub(super) fn request(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::Request(cause.into())
    }

    pub(super) fn decision(cause: impl Into<Cow<'static, str>>) -> Self {
        Self::Decision(cause.into())
    }

    /// A stable name, fit for a metric label.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Request(_) => "request_parse_error",
            Self::Oversized => "request_too_large",
            Self::Evaluation(error) => error.code(),
            Self::Undefined => "envoyauth_eval_error",
            Self::Decision(_) => "envoyauth_result_error",
            Self::Panic => "internal_error",
            Self::NotReady | Self::NoBaseline => "policy_not_ready",
            Self::Cancelled => Self::CANCELLED,
        }
    }

    /// What the caller is told: what is wrong with their own request, and nothing about the policy.
    pub(super) fn public(&self) -> (StatusCode, String) {
        match self {
            Self::Request(cause) => (StatusCode::BadRequest, format!("{}: {cause}", self.code())),
            Self::Oversized => (StatusCode::PayloadTooLarge, self.code().into()),
            _ => (StatusCode::Forbidden, String::new()),
        }
    }
}
