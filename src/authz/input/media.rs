//! The kinds of content that are parsed, in a body or in one part of it.

use regogate_rego::Value;
use regogate_rego::value::as_str;
use regogate_rego::value::bytes::{from_bytes, to_text};
use regogate_rego::value::json::{self, Wanted};

use crate::authz::CheckError;

/// Called now and then while a body is built, with how many bytes are about to be allocated. An error stops that.
pub type SizeCheck<'a> = json::SizeCheck<'a, CheckError>;

#[derive(Clone, Copy, PartialEq)]
pub enum Media {
    Json,
    Grpc,
    Form,
    Multipart,
}

impl Media {
    pub fn of(content_type: &[u8]) -> Option<Self> {
        const KNOWN: [(&str, Media); 4] = [
            ("application/json", Media::Json),
            ("application/grpc", Media::Grpc),
            ("application/x-www-form-urlencoded", Media::Form),
            ("multipart/form-data", Media::Multipart),
        ];
        if let Some((_, media)) = KNOWN.iter().find(|(name, _)| name.as_bytes() == content_type) {
            return Some(*media);
        }
        let whole = String::from_utf8_lossy(content_type).to_ascii_lowercase();
        let essence = whole.split([';', ',']).next().unwrap_or_default().trim();
        let within = |text: &str| KNOWN.iter().find(|(name, _)| text.contains(name)).map(|(_, media)| *media);
        // OPA-Envoy looks anywhere in the header. The type itself goes first here, or a parameter could show
        // the policy JSON where the upstream reads a form.
        within(essence).or(essence.ends_with("+json").then_some(Self::Json)).or_else(|| within(&whole))
    }
}

pub fn parse_json(content: &[u8], wanted: &Wanted, check: SizeCheck) -> Result<Value, CheckError> {
    // As in Go, bytes that are not UTF-8 become U+FFFD. This gives what `from_utf8_lossy` alone gives, but reads
    // valid text several times faster.
    let text = str::from_utf8(content).map_or_else(|_| String::from_utf8_lossy(content), Into::into);
    json::parse_within(text.as_bytes(), wanted, check)?
        .map_err(|error| CheckError::request(format!("the body is not valid JSON: {error}")))
}

/// A form's values reach OPA by way of JSON, where each byte that is not text becomes U+FFFD.
pub fn lossy(bytes: &[u8]) -> Value {
    let exact = from_bytes(bytes);
    match as_str(&exact) {
        Some(text) if str::from_utf8(bytes).is_err() => from_bytes(to_text(text).as_bytes()),
        _ => exact,
    }
}
