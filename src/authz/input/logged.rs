//! The whole input, written into a log event straight from the request's bytes. What is redacted is never built,
//! and what is malformed is erased while the rest is kept.

use std::sync::LazyLock;

use regogate_rego::value::json::Wanted;
use regogate_rego::{Reads, Value};
use regogate_rego_io::memory::held_by_thread;
use regogate_runtime::audit::{EventWriter, ValueKind};

use super::body::RequestBody;
use super::body_signs::BodyHeaders;
use super::schema::{self, Field, FieldKind, tag};
use super::shape::{Member, Shape};
use super::wire::{self, MalformedError, Message};
use super::{InputBuilder, VERSION, url};
use crate::authz::CheckError;

/// A body that takes more than this once it is parsed is erased, even where bodies are kept.
const MAX_PARSED_BYTES: usize = 32 << 20;

static WHOLE: LazyLock<Shape> = LazyLock::new(|| Shape::new(schema::CHECK_REQUEST, &Reads::All));

impl InputBuilder {
    /// Writes the member `input` of a log event, with the parts that no policy reads too.
    pub fn write_whole(&self, request: &[u8], writer: &mut EventWriter) {
        writer.member("input", ValueKind::Other, |writer| {
            writer.object(|writer| self.write_members(request, writer).ok())
        });
    }

    fn write_members(&self, request: &[u8], writer: &mut EventWriter) -> Result<(), MalformedError> {
        let request = Message::scan(request)?;
        WHOLE.write(&request, writer)?;
        let attributes = request.message(tag::ATTRIBUTES)?.unwrap_or_default();
        let attributes = Message::scan(&attributes)?;
        let request = attributes.message(tag::REQUEST)?.unwrap_or_default();
        let http = Message::scan(&request)?.message(tag::HTTP)?.unwrap_or_default();
        let http = Message::scan(&http)?;

        let target = http.bytes(tag::PATH).and_then(url::split).ok();
        let path = target.and_then(|(path, _)| url::decode_path(path, true).ok());
        if !self.options.skip_body_parse {
            let path = path.as_deref().unwrap_or_default();
            let body = BodyHeaders::find(&http)
                .ok()
                .and_then(|headers| RequestBody::of(&http, &headers, path, self.options.descriptors.as_ref()).ok());
            let is_truncated = body.as_ref().map(|body| matches!(body, RequestBody::Truncated));
            let holds = if matches!(body, Some(RequestBody::Opaque | RequestBody::Truncated)) {
                ValueKind::NoSecret
            } else {
                ValueKind::Other
            };
            // A `None` from any of these closures marks that member as erased.
            writer.member("parsed_body", holds, |writer| writer.value(&parse_bounded(body?)?));
            writer.member("truncated_body", ValueKind::Other, |writer| writer.value(&is_truncated?.into()));
        }
        writer.member("parsed_path", ValueKind::Other, |writer| writer.value(&url::parse_path(&path?)));
        writer.member("parsed_query", ValueKind::Other, |writer| writer.value(&url::parse_query(target?.1).ok()?));
        let source = attributes.message(tag::SOURCE)?.unwrap_or_default();
        let principal = Message::scan(&source)?.bytes(tag::PRINCIPAL)?;
        if !principal.is_empty() {
            write_text("source_principal", principal, writer);
        }
        writer.member_value("version", &VERSION);
        Ok(())
    }
}

fn parse_bounded(body: RequestBody) -> Option<Value> {
    let before = held_by_thread();
    let mut check = |more: usize| {
        let held = usize::try_from(held_by_thread().wrapping_sub(before)).unwrap_or(0);
        if held + more <= MAX_PARSED_BYTES { Ok(()) } else { Err(CheckError::request("the body is too large to log")) }
    };
    body.parse(&Wanted::All, &mut check).ok()
}

fn write_text(name: &str, bytes: &[u8], writer: &mut EventWriter) {
    writer.member(name, ValueKind::Text, |writer| writer.text(str::from_utf8(bytes).ok()?));
}

impl Shape {
    fn write(&self, message: &Message, writer: &mut EventWriter) -> Result<(), MalformedError> {
        self.0.iter().try_for_each(|member| member.within(message, |message| member.write(message, writer)))
    }
}

impl Member {
    fn write(&self, message: &Message, writer: &mut EventWriter) -> Result<(), MalformedError> {
        let Field { tag, name, kind, rivals } = *self.field;
        match kind {
            FieldKind::Headers if message.has(tag) => {
                writer.member(name, ValueKind::Other, |writer| {
                    writer.object(|writer| write_headers(message, writer).ok())
                });
            }
            FieldKind::Message(_) => {
                let Some(inner) = message.message(tag)? else { return Ok(()) };
                let members = |writer: &mut EventWriter| self.inner.write(&Message::scan(&inner).ok()?, writer).ok();
                writer.member(name, ValueKind::Other, |writer| writer.object(members));
            }
            FieldKind::Text | FieldKind::Payload | FieldKind::Base64 => match message.bytes(tag)? {
                [] if rivals.is_none() || !message.has(tag) => {}
                bytes if matches!(kind, FieldKind::Text) => write_text(name, bytes, writer),
                _ => _ = writer.member(name, ValueKind::Text, |writer| writer.value(&self.value(message).ok()??)),
            },
            _ => self.value(message)?.iter().for_each(|value: &Value| writer.member_value(name, value)),
        }
        Ok(())
    }
}

fn write_headers(http: &Message, writer: &mut EventWriter) -> Result<(), MalformedError> {
    http.each(tag::HEADERS, |entry| {
        let (name, value) = wire::entry(entry)?;
        write_text(&String::from_utf8_lossy(name), value, writer);
        Ok(())
    })
}
