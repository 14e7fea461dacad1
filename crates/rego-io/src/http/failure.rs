//! A failed `http.send`, as logs and metrics name it: its host, and one of a few causes.

use regogate_rego::Value;
use regogate_rego::builtins::{BuiltinFailure, Context};
use regogate_rego::value::as_str;
use url::{Position, Url};

use super::error::NETWORK;

/// Words in the messages of the system, of rustls and of hyper. The first that is found gives the cause.
const CAUSES: [(&str, &str); 13] = [
    ("timed out", "timeout"),
    ("stalled", "timeout"),
    ("connection refused", "connection_refused"),
    ("lookup address", "unknown_host"),
    ("unknownissuer", "untrusted_certificate"),
    ("invalid peer certificate", "invalid_certificate"),
    ("fatal alert", "tls_error"),
    ("corrupt message", "tls_error"),
    ("peer is incompatible", "tls_error"),
    ("unreachable", "unreachable"),
    ("no route", "unreachable"),
    ("connection reset", "connection_closed"),
    ("connection closed", "connection_closed"),
];

/// For a request that got no response.
pub fn note_error(context: &Context, request: &Value, code: &str, message: &str) {
    note(context, request, cause_of(code, message));
}

/// In a mesh, it is the proxy that answers for a service that is down.
pub fn note_status(context: &Context, request: &Value, response: &Value) {
    let mut members = response.as_object().into_iter().flat_map(|members| members.iter());
    let Some((_, Value::Number(status))) = members.find(|(name, _)| as_str(name) == Some("status_code")) else {
        return;
    };
    let cause = match status.as_u64() {
        Some(401) => "status_401",
        Some(403) => "status_403",
        Some(404) => "status_404",
        Some(429) => "status_429",
        Some(400..500) => "status_4xx",
        Some(500) => "status_500",
        Some(502) => "status_502",
        Some(503) => "status_503",
        Some(504) => "status_504",
        Some(501..) => "status_5xx",
        _ => return,
    };
    note(context, request, cause);
}

fn cause_of(code: &str, message: &str) -> &'static str {
    // A message may start with the method and the URL, whose words say nothing of the cause.
    let after_url = message.split_once("://").and_then(|(_, rest)| rest.split_once(": "));
    let words = after_url.map_or(message, |(_, words)| words).to_ascii_lowercase();
    let other = if code == NETWORK { "network_error" } else { "invalid_request_or_response" };
    CAUSES.iter().find(|(sign, _)| words.contains(sign)).map_or(other, |(_, cause)| cause)
}

fn note(context: &Context, request: &Value, cause: &'static str) {
    let url = as_str(&request["url"]).and_then(|url| Url::parse(url).ok()).filter(Url::has_host);
    let subject = url.map(|url| url[Position::BeforeHost..Position::AfterPort].to_owned());
    context.note_failure(BuiltinFailure { builtin: "http.send", cause, subject });
}
