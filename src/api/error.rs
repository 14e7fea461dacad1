//! An error response, in OPA's form.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use regogate_rego::{EvalError, LoadError};
use regogate_rego_io::memory::{self, NoRoomError};
use regogate_runtime::policy::WriteError;
use serde_json::{Value, json};

pub struct ApiError(StatusCode, Value);

impl ApiError {
    pub fn new(status: StatusCode, code: &str, message: impl ToString) -> Self {
        Self(status, json!({"code": code, "message": message.to_string()}))
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_parameter", message)
    }

    pub fn forbidden(message: &str) -> Self {
        Self::new(StatusCode::FORBIDDEN, "unauthorized", message)
    }

    pub fn no_room(cause: impl std::fmt::Display) -> Self {
        let message = format!("the memory budget has no room for this request: {cause}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "internal_error", message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", message)
    }
}

impl From<NoRoomError> for ApiError {
    fn from(error: NoRoomError) -> Self {
        if error.needed <= memory::budget_bytes() {
            return Self::no_room(error);
        }
        let message = format!("the body is too large for the memory budget: {error}");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid_parameter", message)
    }
}

impl From<EvalError> for ApiError {
    fn from(error: EvalError) -> Self {
        let cause = json!({"code": error.code(), "message": error.to_string()});
        let message = "error(s) occurred while evaluating query";
        Self(
            StatusCode::INTERNAL_SERVER_ERROR,
            json!({"code": "internal_error", "message": message, "errors": [cause]}),
        )
    }
}

impl From<WriteError> for ApiError {
    fn from(error: WriteError) -> Self {
        let (status, code) = match &error {
            WriteError::NotFound(_) => (StatusCode::NOT_FOUND, "resource_not_found"),
            WriteError::Conflict(_) => (StatusCode::NOT_FOUND, "resource_conflict"),
            WriteError::Invalid(_) | WriteError::Compile(_) => (StatusCode::BAD_REQUEST, "invalid_parameter"),
            WriteError::StillNeeded(_) => (StatusCode::BAD_REQUEST, "invalid_operation"),
            WriteError::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "invalid_parameter"),
            WriteError::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "internal_error"),
        };
        let (WriteError::Compile(errors) | WriteError::StillNeeded(errors)) = &error else {
            return Self::new(status, code, error);
        };
        let shown = |LoadError { code, message, place, .. }: &LoadError| {
            let location = json!({"file": place.file, "row": place.line, "col": place.column});
            json!({"code": code.as_str(), "message": message, "location": location})
        };
        let errors: Vec<Value> = errors.0.iter().map(shown).collect();
        Self(status, json!({"code": code, "message": "error(s) occurred while compiling module(s)", "errors": errors}))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}
