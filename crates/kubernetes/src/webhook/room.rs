//! Room in the memory budget for each review: for its body as it arrives, and for the value that it is parsed to.

use std::sync::LazyLock;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::StatusCode;
use regogate_rego_io::memory::{self, Buffer, NoRoomError, Reservation};
use regogate_runtime::telemetry::Throttle;
use tokio::sync::Semaphore;

use super::admission::{AdmissionReview, AdmissionVerdict};

/// A review holds an object and its old version, and the API server takes 3 MiB for each.
pub const MAX_BODY: usize = 8 << 20;
/// The API server writes a review's version and uid before its objects.
const HEAD_BYTES: usize = 1 << 10;
const MIB: usize = 1 << 20;
const NO_ROOM: &str = "the webhook's memory budget has no room for this review: try again";

/// In MiB. Large reviews wait for it unparsed, when they are many times smaller.
static PARSED: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(parsed_mebibytes()));
static LOG: LazyLock<Throttle> = LazyLock::new(Throttle::default);

fn parsed_mebibytes() -> usize {
    (memory::budget_bytes() / 8).div_ceil(MIB)
}

/// Middleware that passes a review on once there is room for it, and refuses it if there is none.
pub async fn reserve(request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let body = match read(body).await {
        Ok(body) => body,
        Err(refusal) => return *refusal,
    };
    let parsed_bytes = memory::parsed_json_bytes(&body);
    let permits = (parsed_bytes / MIB).min(parsed_mebibytes()) as u32;
    let _turn = if permits > 0 { PARSED.acquire_many(permits).await.ok() } else { None };
    let mut room = Reservation::default();
    let reserved = if permits > 0 { room.grow(parsed_bytes) } else { room.grow_urgently(parsed_bytes) };
    match reserved {
        Ok(()) => next.run(Request::from_parts(head, body.into_bytes().into())).await,
        Err(error) => refuse(&body, error),
    }
}

/// A body with no room is still read to its end, since a caller that is cut off never sees the refusal.
async fn read(body: Body) -> Result<Buffer, Box<Response>> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have at most {MAX_BODY} bytes"));
    let expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut whole = Buffer::with_capacity(expected.min(MAX_BODY));
    let mut head = Vec::new();
    let mut length = 0;
    let mut chunks = body.into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| (StatusCode::BAD_REQUEST, "the body did not arrive in full").into_response())?;
        length += chunk.len();
        if length > MAX_BODY {
            return Err(too_large().into_response().into());
        }
        head.extend(chunk.iter().take(HEAD_BYTES - head.len()));
        whole = whole.and_then(|mut whole| whole.push(&chunk).map(|()| whole));
    }
    whole.map_err(|error| refuse(&head, error).into())
}

/// An AdmissionReview is refused in so many words, since an HTTP error would pass under `failurePolicy: Ignore`.
fn refuse(start: &[u8], error: NoRoomError) -> Response {
    if let Some(suppressed) = LOG.admit() {
        tracing::error!(suppressed, err = %error, "A review was refused: the memory budget has no room for it.");
    }
    match empty_review(start) {
        Some(review) => review.answer(&AdmissionVerdict::failure(NO_ROOM.into())),
        None => (StatusCode::SERVICE_UNAVAILABLE, NO_ROOM).into_response(),
    }
}

/// A review with only the version and the uid of the one that starts so.
fn empty_review(start: &[u8]) -> Option<AdmissionReview> {
    let start = String::from_utf8_lossy(start.get(..HEAD_BYTES).unwrap_or(start));
    let first_text = |key: &str| {
        let (_, after_key) = start.split_once(&format!("\"{key}\""))?;
        let (text, _) = after_key.split_once('"')?.1.split_once('"')?;
        Some(text)
    };
    let request = serde_json::json!({"uid": first_text("uid")?});
    let review =
        serde_json::json!({"apiVersion": first_text("apiVersion")?, "kind": "AdmissionReview", "request": request});
    AdmissionReview::parse(review.to_string().as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_review_with_no_room_is_denied_from_its_first_bytes() {
        let error = NoRoomError { needed: 2, free: 1 };
        let start = br#"{"kind":"AdmissionReview","apiVersion": "admission.k8s.io/v1","request":{"uid":"7","object":{"#;
        let body = axum::body::to_bytes(refuse(start, error).into_body(), usize::MAX).await.unwrap();
        let response = &serde_json::from_slice::<serde_json::Value>(&body).unwrap()["response"];
        assert_eq!(response["uid"], "7");
        assert_eq!(response["allowed"], false);
        assert_eq!(response["status"]["message"], NO_ROOM);

        let other = br#"{"kind":"SubjectAccessReview","apiVersion":"authorization.k8s.io/v1","spec":{"uid":"7""#;
        assert_eq!(refuse(other, error).status(), StatusCode::SERVICE_UNAVAILABLE);
    }
}
