//! A request's body, within its limits.

use std::io::Read;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use regogate_rego::Value;
use regogate_rego::value::{json, yaml};
use regogate_runtime::config::HttpSettings;
use regogate_runtime::decode_lossy;

use super::ApiError;

const TIME_LIMIT: Duration = Duration::from_secs(30);

fn too_large(setting: &str, limit: usize) -> ApiError {
    let message = format!("the body is larger than {setting}, which is {limit} bytes");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid_parameter", message)
}

fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    headers.get(name).and_then(|value| value.to_str().ok()).is_some_and(|text| text.to_ascii_lowercase().contains(word))
}

pub async fn read(headers: &HeaderMap, body: Body, limits: &HttpSettings) -> Result<Bytes, ApiError> {
    let bytes = match tokio::time::timeout(TIME_LIMIT, Limited::new(body, limits.max_body_bytes).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(too_large("server.decoding.max_length", limits.max_body_bytes));
        }
        _ => return Err(ApiError::invalid("the body did not arrive in full")),
    };
    if !mentions(headers, header::CONTENT_ENCODING, "gzip") {
        return Ok(bytes);
    }
    let mut unzipped = Vec::new();
    let limit = limits.max_unzipped_bytes;
    match MultiGzDecoder::new(&bytes[..]).take((limit as u64).saturating_add(1)).read_to_end(&mut unzipped) {
        Ok(length) if length > limit => Err(too_large("server.decoding.gzip.max_length", limit)),
        Ok(_) => Ok(unzipped.into()),
        Err(_) => Err(ApiError::invalid("the body is not valid gzip")),
    }
}

/// JSON, or YAML if the content type says so. An empty body is undefined.
pub fn parse(headers: &HeaderMap, bytes: &[u8]) -> Result<Value, ApiError> {
    let text = &*decode_lossy(bytes);
    let malformed = |error: &dyn ToString| {
        ApiError::invalid(format!("body contains malformed input document: {}", error.to_string()))
    };
    if text.trim().is_empty() {
        Ok(Value::Undefined)
    } else if mentions(headers, header::CONTENT_TYPE, "yaml") {
        yaml::parse(text).map_err(|error| malformed(&error))
    } else {
        json::parse(text.as_bytes()).map_err(|error| malformed(&error))
    }
}
