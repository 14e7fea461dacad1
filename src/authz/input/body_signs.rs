//! What a Check tells of its request's body, and how much of that body it holds.

use std::borrow::Cow;

use data_encoding::BASE64;
use regogate_rego::Value;
use regogate_rego::value::as_str;

use super::headers;
use super::media::Media;
use super::schema::tag;
use super::wire::{MalformedError, Message};

const HEADERS: [&str; 4] = ["content-type", "content-length", "transfer-encoding", "x-envoy-auth-partial-body"];

/// The headers that tell of a body.
pub struct BodyHeaders<'a> {
    pub content_type: Option<Cow<'a, [u8]>>,
    pub content_length: Option<Cow<'a, [u8]>>,
    has_transfer_encoding: bool,
    /// Envoy says this whenever it sends a body.
    pub is_partial: Option<bool>,
}

impl<'a> BodyHeaders<'a> {
    pub fn find(http: &Message<'a>) -> Result<Self, MalformedError> {
        headers::find(http, HEADERS).map(Self::of)
    }

    fn of([content_type, content_length, encoding, partial]: [Option<Cow<'a, [u8]>>; 4]) -> Self {
        let is_partial = partial.map(|text| *text == *b"true");
        Self { content_type, content_length, has_transfer_encoding: encoding.is_some(), is_partial }
    }
}

#[derive(Clone, Copy)]
pub enum MethodKind {
    /// Usually has no body.
    Reading,
    /// Usually has one.
    Writing,
    Other,
}

pub struct BodySigns {
    pub method: MethodKind,
    pub has_content_type: bool,
    pub media: Option<Media>,
    pub content_length: Option<usize>,
    pub has_transfer_encoding: bool,
    pub is_partial: Option<bool>,
    pub text_length: usize,
    pub bytes_length: usize,
    /// In a gRPC call, it is not 0 if the first message is compressed.
    pub first_byte: Option<u8>,
}

impl BodySigns {
    pub fn of_check(http: &Message, headers: &BodyHeaders) -> Result<Self, MalformedError> {
        let bytes = http.bytes(tag::RAW_BODY)?;
        Ok(Self {
            text_length: http.bytes(tag::BODY)?.len(),
            bytes_length: bytes.len(),
            first_byte: bytes.first().copied(),
            ..Self::of_head(http.bytes(tag::METHOD)?, headers)
        })
    }

    pub fn of_input(input: &Value) -> Self {
        let http = &input["attributes"]["request"]["http"];
        let text = |name: &str| as_str(&http[name]).unwrap_or_default();
        let found = HEADERS.map(|name| as_str(&http["headers"][name]).map(|text| text.as_bytes().into()));
        let first_bytes = text("rawBody").get(..4).and_then(|start| BASE64.decode(start.as_bytes()).ok());
        Self {
            text_length: text("body").len(),
            // It is in base64.
            bytes_length: text("rawBody").trim_end_matches('=').len() * 3 / 4,
            first_byte: first_bytes.and_then(|bytes| bytes.first().copied()),
            ..Self::of_head(text("method").as_bytes(), &BodyHeaders::of(found))
        }
    }

    fn of_head(method: &[u8], headers: &BodyHeaders) -> Self {
        let length = |digits: &[u8]| str::from_utf8(digits).ok()?.parse().ok();
        Self {
            method: match method {
                b"GET" | b"HEAD" | b"OPTIONS" => MethodKind::Reading,
                b"POST" | b"PUT" | b"PATCH" => MethodKind::Writing,
                _ => MethodKind::Other,
            },
            has_content_type: headers.content_type.is_some(),
            media: headers.content_type.as_deref().and_then(Media::of),
            content_length: headers.content_length.as_deref().map(|digits| length(digits).unwrap_or(usize::MAX)),
            has_transfer_encoding: headers.has_transfer_encoding,
            is_partial: headers.is_partial,
            text_length: 0,
            bytes_length: 0,
            first_byte: None,
        }
    }
}
