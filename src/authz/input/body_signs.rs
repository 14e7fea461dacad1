//! What a Check tells of its request's body, and how much of that body it holds.

use regogate_rego::Value;
use regogate_rego::value::as_str;

use super::headers;
use super::media::Media;
use super::schema::tag;
use super::wire::{MalformedError, Message};

const HEADERS: [&str; 4] = ["content-type", "content-length", "transfer-encoding", "x-envoy-auth-partial-body"];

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
    /// Envoy says this whenever it sends a body.
    pub is_partial: Option<bool>,
    pub text_length: usize,
    pub bytes_length: usize,
}

impl BodySigns {
    pub fn of_check(http: &Message) -> Result<Self, MalformedError> {
        let found = headers::find(http, HEADERS)?;
        Ok(Self {
            text_length: http.bytes(tag::BODY)?.len(),
            bytes_length: http.bytes(tag::RAW_BODY)?.len(),
            ..Self::of_head(http.bytes(tag::METHOD)?, found.each_ref().map(Option::as_deref))
        })
    }

    pub fn of_input(input: &Value) -> Self {
        let http = &input["attributes"]["request"]["http"];
        let text = |name: &str| as_str(&http[name]).unwrap_or_default();
        let found = HEADERS.map(|name| as_str(&http["headers"][name]).map(str::as_bytes));
        Self {
            text_length: text("body").len(),
            // It is in base64.
            bytes_length: text("rawBody").trim_end_matches('=').len() * 3 / 4,
            ..Self::of_head(text("method").as_bytes(), found)
        }
    }

    fn of_head(method: &[u8], [content_type, length, encoding, partial]: [Option<&[u8]>; 4]) -> Self {
        Self {
            method: match method {
                b"GET" | b"HEAD" | b"OPTIONS" => MethodKind::Reading,
                b"POST" | b"PUT" | b"PATCH" => MethodKind::Writing,
                _ => MethodKind::Other,
            },
            has_content_type: content_type.is_some(),
            media: content_type.and_then(Media::of),
            content_length: length.map(|digits| String::from_utf8_lossy(digits).parse().unwrap_or(usize::MAX)),
            has_transfer_encoding: encoding.is_some(),
            is_partial: partial.map(|text| text == b"true"),
            text_length: 0,
            bytes_length: 0,
        }
    }
}
