//! A request's body, within its limits and the memory budget.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use futures_util::StreamExt;
use regogate_rego::value::{json, yaml};
use regogate_rego::{EvalLimits, Value};
use regogate_rego_io::memory::{self, Buffer, Reservation};
use regogate_rego_io::scheduler;
use regogate_runtime::config::{BodyLimits, HttpSettings};
use regogate_runtime::decode_lossy;

use super::ApiError;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// A larger body is parsed off the serving thread.
const SMALL_BYTES: usize = 16 << 10;
/// A larger value is also freed off it.
const SMALL_VALUE_BYTES: usize = 4 << 20;

/// A body as a value, which counts against the budget until it is dropped.
pub struct Document {
    pub value: Value,
    room: Reservation,
}

impl Default for Document {
    fn default() -> Self {
        Self { value: Value::Undefined, room: Reservation::default() }
    }
}

impl Document {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.room.bytes()
    }
}

impl Drop for Document {
    fn drop(&mut self) {
        if self.bytes() > SMALL_VALUE_BYTES
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let parts = (std::mem::replace(&mut self.value, Value::Undefined), std::mem::take(&mut self.room));
            runtime.spawn_blocking(|| drop(parts));
        }
    }
}

fn too_large(setting: &str, limit: usize) -> ApiError {
    let message = format!("the body is larger than {setting}, which is {limit} bytes");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "invalid_parameter", message)
}

fn incomplete() -> ApiError {
    ApiError::invalid("the body did not arrive in full")
}

fn mentions(headers: &HeaderMap, name: HeaderName, word: &str) -> bool {
    headers.get(name).and_then(|value| value.to_str().ok()).is_some_and(|text| text.to_ascii_lowercase().contains(word))
}

/// Runs a long step on an evaluator thread, in its turn.
pub async fn off_thread<T: Send + 'static>(
    step: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    scheduler::offload(EvalLimits::default(), None, 0, |turn| {
        turn.join_queue()?;
        step()
    })
    .await?
}

/// The body of a query, as a value.
pub async fn read_query(headers: &HeaderMap, body: Body, settings: &HttpSettings) -> Result<Document, ApiError> {
    parse(headers, read(headers, body, settings.query_limits).await?).await
}

pub async fn read(headers: &HeaderMap, body: Body, limits: BodyLimits) -> Result<Bytes, ApiError> {
    let receiving = tokio::time::timeout(TIME_LIMIT, receive(body, limits.bytes));
    let mut bytes = receiving.await.map_err(|_| incomplete())??;
    if mentions(headers, header::CONTENT_ENCODING, "gzip") {
        let limit = limits.unzipped_bytes;
        bytes = off_thread(move || unzip(&bytes, limit)).await?;
    }
    Ok(bytes.into_bytes())
}

async fn receive(body: Body, limit: usize) -> Result<Buffer, ApiError> {
    let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut bytes = Buffer::with_capacity(expected.min(limit))?;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| incomplete())?;
        if bytes.len() + chunk.len() > limit {
            return Err(too_large("server.decoding.max_length", limit));
        }
        bytes.push(&chunk)?;
    }
    Ok(bytes)
}

fn unzip(zipped: &[u8], limit: usize) -> Result<Buffer, ApiError> {
    let mut unzipped = Buffer::default();
    match io::copy(&mut MultiGzDecoder::new(zipped).take((limit as u64).saturating_add(1)), &mut unzipped) {
        Ok(_) if unzipped.len() > limit => Err(too_large("server.decoding.gzip.max_length", limit)),
        Ok(_) => Ok(unzipped),
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Err(ApiError::no_room(error)),
        Err(_) => Err(ApiError::invalid("the body is not valid gzip")),
    }
}

/// JSON, or YAML if the content type says so. An empty body is undefined.
async fn parse(headers: &HeaderMap, bytes: Bytes) -> Result<Document, ApiError> {
    let is_yaml = mentions(headers, header::CONTENT_TYPE, "yaml");
    if bytes.len() <= SMALL_BYTES && !is_yaml {
        parse_here(&bytes, is_yaml)
    } else {
        off_thread(move || parse_here(&bytes, is_yaml)).await
    }
}

fn parse_here(bytes: &[u8], is_yaml: bool) -> Result<Document, ApiError> {
    let text = &*decode_lossy(bytes);
    if text.trim().is_empty() {
        return Ok(Document::default());
    }
    let estimate = if is_yaml { memory::parsed_yaml_bytes } else { memory::parsed_json_bytes };
    let mut room = Reservation::default();
    room.grow(estimate(text.as_bytes()))?;
    let held_before = memory::held_by_thread();
    let parsed = match is_yaml {
        true => yaml::parse(text).map_err(|error| error.to_string()),
        false => json::parse(text.as_bytes()).map_err(|error| error.to_string()),
    };
    let value =
        parsed.map_err(|error| ApiError::invalid(format!("body contains malformed input document: {error}")))?;
    let held = memory::held_by_thread().abs_diff(held_before);
    room.settle_at(held);
    room.shrink_to(held);
    Ok(Document { value, room })
}
