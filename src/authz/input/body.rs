//! `parsed_body` and `truncated_body`.

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use regogate_rego::Value;
use regogate_rego::value::bytes::{from_bytes, to_text};
use regogate_rego::value::{as_str, json};

use super::schema::tag;
use super::wire::Message;
use super::{headers, multipart, url};
use crate::authz::Fault;

/// A body whose kind is known, and whose content has not been looked at.
pub enum Body<'a> {
    /// None was sent, or it is of a kind that is not parsed.
    Opaque,
    Truncated,
    Json(&'a [u8]),
    Form(&'a [u8]),
    Multipart(&'a [u8], Vec<u8>),
    Grpc(&'a [u8], MessageDescriptor),
}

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
        let whole = String::from_utf8_lossy(content_type).to_ascii_lowercase();
        let essence = whole.split([';', ',']).next().unwrap_or_default().trim();
        let within = |text: &str| KNOWN.iter().find(|(name, _)| text.contains(name)).map(|(_, media)| *media);
        // OPA-Envoy looks anywhere in the header. The type itself goes first here, or a parameter could show
        // the policy JSON where the upstream reads a form.
        within(essence).or(essence.ends_with("+json").then_some(Self::Json)).or_else(|| within(&whole))
    }
}

impl<'a> Body<'a> {
    pub fn of(http: &Message<'a>, path: &[u8], descriptors: Option<&DescriptorPool>) -> Result<Self, Fault> {
        let [content_type, length, partial] =
            headers::find(http, ["content-type", "content-length", "x-envoy-auth-partial-body"])?;
        if partial.as_deref() == Some(b"true") {
            return Ok(Self::Truncated);
        }
        let content_type = content_type.unwrap_or_default();
        let text = http.bytes(tag::BODY)?;
        let raw = http.bytes(tag::RAW_BODY)?;
        let content = if text.is_empty() { raw } else { text };
        let body = match Media::of(&content_type).filter(|_| !content.is_empty()) {
            None => return Ok(Self::Opaque),
            Some(Media::Grpc) => return Self::grpc(raw, path, descriptors),
            Some(Media::Json) => Self::Json(content),
            Some(Media::Form) => Self::Form(content),
            Some(Media::Multipart) => Self::Multipart(content, content_type.into_owned()),
        };
        let Some(length) = length else { return Ok(body) };
        match String::from_utf8_lossy(&length).parse::<i64>() {
            Ok(length) if length > content.len() as i64 => Ok(Self::Truncated),
            Ok(_) => Ok(body),
            Err(_) => Err(Fault::request("content-length is not a number")),
        }
    }

    /// The first message of a unary or server-streaming call that the descriptors know.
    fn grpc(raw: &'a [u8], path: &[u8], descriptors: Option<&DescriptorPool>) -> Result<Self, Fault> {
        let Some(descriptors) = descriptors.filter(|_| !raw.is_empty()) else { return Ok(Self::Opaque) };
        let names: Vec<_> = url::segments(path).map(String::from_utf8_lossy).collect();
        let [service, method] = names.as_slice() else {
            return Err(Fault::request("the path of a gRPC call is not /SERVICE/METHOD"));
        };
        let Some(([compressed, length @ ..], rest)) = raw.split_first_chunk::<5>() else {
            return Err(Fault::request("the gRPC body is shorter than its header"));
        };
        if *compressed != 0 {
            return Ok(Self::Opaque);
        }
        let Some(message) = rest.get(..u32::from_be_bytes(*length) as usize) else { return Ok(Self::Truncated) };
        let service = descriptors.get_service_by_name(service);
        let method = service.and_then(|service| service.methods().find(|known| known.name() == method));
        let method = method.filter(|method| !method.is_client_streaming());
        Ok(method.map_or(Self::Opaque, |method| Self::Grpc(message, method.input())))
    }

    pub fn parse(self) -> Result<Value, Fault> {
        match self {
            Self::Opaque | Self::Truncated => Ok(Value::Null),
            Self::Json(content) => parse_json(content),
            Self::Form(content) => {
                url::parse_pairs(content, lossy).map_err(|cause| Fault::request(format!("the form has {cause}")))
            }
            Self::Multipart(content, content_type) => multipart::parse(content, &content_type),
            Self::Grpc(content, descriptor) => {
                let message = DynamicMessage::decode(descriptor, content).ok();
                let json = message.and_then(|message| serde_json::to_vec(&message).ok());
                parse_json(&json.ok_or_else(|| Fault::request("the gRPC body is not the method's message"))?)
            }
        }
    }
}

pub fn parse_json(content: &[u8]) -> Result<Value, Fault> {
    // The lossy conversion reads valid text several times slower than this check does.
    let text = str::from_utf8(content).map_or_else(|_| String::from_utf8_lossy(content), Into::into);
    json::parse(text.as_bytes()).map_err(|error| Fault::request(format!("the body is not valid JSON: {error}")))
}

/// A form's values reach OPA by way of JSON, where each byte that is not text becomes U+FFFD.
pub fn lossy(bytes: &[u8]) -> Value {
    let exact = from_bytes(bytes);
    match as_str(&exact) {
        Some(text) if str::from_utf8(bytes).is_err() => from_bytes(to_text(text).as_bytes()),
        _ => exact,
    }
}
