//! `parsed_body` and `truncated_body`.

use prost_reflect::{DescriptorPool, MessageDescriptor};
use regogate_rego::value::json::{Wanted, WantedMembers};
use regogate_rego::{Reads, Value};

use super::body_signs::BodyHeaders;
use super::media::{Media, SizeCheck, lossy, parse_json};
use super::schema::tag;
use super::wire::Message;
use super::{grpc, multipart, url};
use crate::authz::CheckError;

/// A body whose kind is known, and whose content has not been looked at.
pub enum RequestBody<'a> {
    /// None was sent, or it is of a kind that is not parsed.
    Opaque,
    Truncated,
    Json(&'a [u8]),
    Form(&'a [u8]),
    Multipart(&'a [u8], Vec<u8>),
    Grpc(&'a [u8], MessageDescriptor),
}

impl<'a> RequestBody<'a> {
    pub fn of(
        http: &Message<'a>,
        headers: &BodyHeaders,
        path: &[u8],
        descriptors: Option<&DescriptorPool>,
    ) -> Result<Self, CheckError> {
        if headers.is_partial == Some(true) {
            return Ok(Self::Truncated);
        }
        let content_type = headers.content_type.as_deref().unwrap_or_default();
        let text = http.bytes(tag::BODY)?;
        let raw = http.bytes(tag::RAW_BODY)?;
        let content = if text.is_empty() { raw } else { text };
        let body = match Media::of(content_type).filter(|_| !content.is_empty()) {
            None => return Ok(Self::Opaque),
            Some(Media::Grpc) => return Self::grpc(raw, path, descriptors),
            Some(Media::Json) => Self::Json(content),
            Some(Media::Form) => Self::Form(content),
            Some(Media::Multipart) => Self::Multipart(content, content_type.to_vec()),
        };
        let Some(length) = &headers.content_length else { return Ok(body) };
        match String::from_utf8_lossy(length).parse::<i64>() {
            Ok(length) if length > content.len() as i64 => Ok(Self::Truncated),
            Ok(_) => Ok(body),
            Err(_) => Err(CheckError::request("content-length is not a number")),
        }
    }

    /// The first message of a unary or server-streaming call that the descriptors know.
    fn grpc(raw: &'a [u8], path: &[u8], descriptors: Option<&DescriptorPool>) -> Result<Self, CheckError> {
        let Some(descriptors) = descriptors.filter(|_| !raw.is_empty()) else { return Ok(Self::Opaque) };
        let names: Vec<_> = url::segments(path).map(String::from_utf8_lossy).collect();
        let [service, method] = names.as_slice() else {
            return Err(CheckError::request("the path of a gRPC call is not /SERVICE/METHOD"));
        };
        let Some(([compressed, length @ ..], rest)) = raw.split_first_chunk::<5>() else {
            return Err(CheckError::request("the gRPC body is shorter than its header"));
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

    pub fn parse(self, wanted: &Wanted, check: SizeCheck) -> Result<Value, CheckError> {
        match self {
            Self::Opaque | Self::Truncated => Ok(Value::Null),
            Self::Json(content) => parse_json(content, wanted, check),
            Self::Form(content) => {
                url::parse_pairs(content, lossy).map_err(|cause| CheckError::request(format!("the form has {cause}")))
            }
            Self::Multipart(content, content_type) => multipart::parse(content, &content_type, wanted, check),
            Self::Grpc(content, descriptor) => parse_json(&grpc::to_json(content, descriptor, check)?, wanted, check),
        }
    }
}

/// A policy that only names members of a value learns nothing from the items of an array in its place.
pub fn wanted(reads: &Reads) -> Wanted {
    match reads {
        Reads::All => Wanted::All,
        Reads::Fields(fields) => {
            let names = fields.iter().map(|(key, reads)| (key.clone(), wanted(reads)));
            Wanted::Members(WantedMembers::new(names.collect()))
        }
        Reads::Items(reads) => Wanted::Items(Box::new(wanted(reads))),
    }
}
