//! How much memory the input of a large CheckRequest may take, so that there is room before it is built.

use bytes::Bytes;
use prost::Message;
use regogate_rego_io::memory::{parsed_json_bytes, parsed_text_bytes};

use super::{CheckPlan, input};

/// Two bytes of protobuf can be an object, and the message is decoded, written as JSON and parsed.
const PROTOBUF_GROWTH: usize = 200;

/// The way to a CheckRequest's body, which is not copied.
#[derive(Message)]
struct Check {
    #[prost(message, optional, tag = "1")]
    attributes: Option<Attributes>,
}

#[derive(Message)]
struct Attributes {
    #[prost(message, optional, tag = "4")]
    request: Option<Request>,
}

#[derive(Message)]
struct Request {
    #[prost(message, optional, tag = "2")]
    http: Option<Http>,
}

#[derive(Message)]
struct Http {
    #[prost(bytes = "bytes", tag = "11")]
    body: Bytes,
    #[prost(bytes = "bytes", tag = "12")]
    raw_body: Bytes,
}

/// `None` if the body is not parsed, and so the input is no larger than the request and quick to build.
pub fn parsed_input_bytes(plan: &CheckPlan, request: &Bytes) -> Option<usize> {
    let options = plan.input.options();
    if options.skip_body_parse || plan.entry.reads().field("parsed_body").is_none() {
        return None;
    }
    let http = Check::decode(request.clone()).ok().and_then(|check| check.attributes?.request?.http);
    let body =
        http.map_or_else(|| request.clone(), |http| if http.body.is_empty() { http.raw_body } else { http.body });
    let content_type = input::header(request, "content-type").unwrap_or_default().to_ascii_lowercase();
    let parsed = if content_type.starts_with("application/json") {
        parsed_json_bytes(&body)
    } else if content_type.contains("application/grpc") && options.descriptors.is_some() {
        body.len() * PROTOBUF_GROWTH
    } else {
        parsed_text_bytes(&body)
    };
    // The policy may read the body as text too.
    Some(parsed + 2 * request.len())
}
