//! Why `http.send` has no response.

use regogate_rego::Value;

pub const NETWORK: &str = "eval_http_send_network_error";
const INTERNAL: &str = "eval_http_send_internal_error";
pub const UNSUPPORTED: &str = "unsupported";
pub const NO_ROOM: &str = "no_room";

/// Why there is no response. The message holds no header, body, URL credentials or query.
#[derive(Debug, Clone)]
pub struct SendError {
    pub code: &'static str,
    message: String,
}

impl SendError {
    pub fn network(message: impl Into<String>) -> Self {
        Self { code: NETWORK, message: message.into() }
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self { code: INTERNAL, message: message.into() }
    }

    /// OPA would have had a response, so the policy must not carry on as if there were none.
    pub fn unsupported(what: &str) -> Self {
        Self { code: UNSUPPORTED, message: format!("http.send: {what} is not supported") }
    }

    /// It stops the evaluation: a policy must not take our lack of memory for the server's failure.
    pub fn no_room() -> Self {
        Self { code: NO_ROOM, message: String::new() }
    }

    /// The evaluation's memory of answers holds values, so an error is kept there as a pair.
    pub fn into_pair(self) -> Value {
        vec![self.code.into(), Value::from(self.message)].into()
    }
}
