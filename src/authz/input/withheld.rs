//! What a request has and Envoy did not pass on. An evaluation that reads it stops, so the request is denied.

use regogate_rego::value::Object;
use regogate_rego::{Entry, Value, Withholdable};
use regogate_runtime::config::BODY_PATHS;

use super::media::Media;
use super::schema::tag;
use super::wire::{self, MalformedError, Message};
use super::{InputOptions, headers};

const PARSED: &[&str] = BODY_PATHS[0];
const TEXT: &[&str] = BODY_PATHS[1];
const BYTES: &[&str] = BODY_PATHS[2];

pub const BODY_NOT_SENT: &str = "body_not_sent";
pub const PRINCIPAL_NOT_SENT: &str = "principal_not_sent";

/// The context extension by which a Check says that its caller is unknown, rather than anonymous.
pub const UNKNOWN_PRINCIPAL: &str = "regogate.io/unknown-principal";

static UNSENT_BODY: Withholdable = Withholdable::new(
    BODY_NOT_SENT,
    "a request body that Envoy did not send. To have bodies sent, annotate the pod regogate.io/request-body=true, \
     or set authorizer.requestBody in the chart, or with_request_body in Envoy's ext_authz filter",
    &BODY_PATHS,
);

static TRUNCATED_BODY: Withholdable = Withholdable::new(
    BODY_NOT_SENT,
    "a request body that Envoy sent only in part. Raise istio.maxRequestBodyBytes in the chart, or max_request_bytes \
     in Envoy's ext_authz filter, or have the policy test input.truncated_body",
    &BODY_PATHS,
);

static BODY_IN_OTHER_FORM: Withholdable = Withholdable::new(
    BODY_NOT_SENT,
    "a request body in a form that Envoy did not send. rawBody and gRPC messages need the annotation \
     regogate.io/request-body=bytes, or Envoy's pack_as_bytes; body needs the opposite",
    &BODY_PATHS,
);

static PRINCIPAL: Withholdable = Withholdable::new(
    PRINCIPAL_NOT_SENT,
    "the caller's identity, which this gateway did not send. Give the gateway a type in the chart's \
     authorizer.gateways, and annotate a waypoint ambient.istio.io/xfcc-include-client-identity=true",
    &[&["source_principal"], &["attributes", "source", "principal"]],
);

/// What a policy for Envoy is compiled with.
pub fn withholdable(may_lack_principal: bool) -> Vec<&'static Withholdable> {
    let mut parts = vec![&UNSENT_BODY, &TRUNCATED_BODY, &BODY_IN_OTHER_FORM];
    parts.extend(may_lack_principal.then_some(&PRINCIPAL));
    parts
}

/// Which of those parts one decision can read.
#[derive(Default)]
pub struct Withholding {
    parsed: bool,
    text: bool,
    bytes: bool,
    /// The policy looks at `truncated_body`, so it knows what to do with part of a body.
    handles_truncation: bool,
    principal: bool,
}

impl Withholding {
    pub fn of(entry: &Entry, options: &InputOptions) -> Self {
        let reads = entry.reads_to_decide();
        let is_read = |path: &[&str]| reads.touches(path.iter().copied());
        let is_guarded = |part, path| entry.may_withhold(part) && is_read(path);
        Self {
            parsed: is_guarded(&UNSENT_BODY, PARSED) && !options.skip_body_parse,
            text: is_guarded(&UNSENT_BODY, TEXT),
            bytes: is_guarded(&UNSENT_BODY, BYTES),
            handles_truncation: is_read(&["truncated_body"]) && !options.skip_body_parse,
            principal: PRINCIPAL.paths.iter().any(|path| is_guarded(&PRINCIPAL, path)),
        }
    }

    pub fn mark_principal(&self, attributes: &Message, input: &mut Object) -> Result<(), MalformedError> {
        if !self.principal {
            return Ok(());
        }
        attributes.each(tag::CONTEXT_EXTENSIONS, |entry| {
            if wire::entry(entry)?.0 == UNKNOWN_PRINCIPAL.as_bytes() {
                PRINCIPAL.paths.iter().for_each(|path| put(input, path, PRINCIPAL.marker()));
            }
            Ok(())
        })
    }

    pub fn mark_body(&self, http: &Message, options: &InputOptions, input: &mut Object) -> Result<(), MalformedError> {
        if !(self.parsed || self.text || self.bytes) {
            return Ok(());
        }
        let Some((part, missing)) = self.missing_body(http, options)? else { return Ok(()) };
        let members = [(PARSED, self.parsed), (TEXT, self.text), (BYTES, self.bytes)];
        for (path, _) in members.into_iter().filter(|(path, is_read)| *is_read && missing.contains(path)) {
            put(input, path, part.marker());
        }
        Ok(())
    }

    fn missing_body(&self, http: &Message, options: &InputOptions) -> Result<Option<Missing>, MalformedError> {
        let names = ["content-type", "content-length", "transfer-encoding", "x-envoy-auth-partial-body"];
        let [content_type, length, encoding, partial] = headers::find(http, names)?;
        let length = length.map(|digits| String::from_utf8_lossy(&digits).parse().unwrap_or(usize::MAX));
        let media = content_type.as_deref().and_then(Media::of);
        let text = http.bytes(tag::BODY)?;
        let bytes = http.bytes(tag::RAW_BODY)?;
        let sent = text.len().max(bytes.len());

        if sent == 0 && partial.is_none() {
            let missing = match length {
                Some(0) => None,
                None if encoding.is_none() && options.envoy_sends_bodies => None,
                None if encoding.is_none() => likely_body(http.bytes(tag::METHOD)?, content_type.is_some()),
                _ => Some(BODY_PATHS.as_slice()),
            };
            return Ok(missing.map(|paths| (&UNSENT_BODY, paths)));
        }
        let is_truncated = partial.as_deref() == Some(b"true") || length.is_some_and(|length| length > sent);
        if is_truncated && !self.handles_truncation {
            // The whole of a body that is never parsed would leave `parsed_body` null too.
            return Ok(Some((&TRUNCATED_BODY, if media.is_some() { &BODY_PATHS } else { &[TEXT, BYTES] })));
        }
        let is_decodable_grpc = media == Some(Media::Grpc) && options.descriptors.is_some();
        let other_form: &[&[&str]] = match (text.is_empty(), bytes.is_empty()) {
            (true, false) if !self.bytes => &[TEXT],
            (false, true) if is_decodable_grpc => &[PARSED, BYTES],
            (false, true) if !self.text => &[BYTES],
            _ => return Ok(None),
        };
        Ok(Some((&BODY_IN_OTHER_FORM, other_form)))
    }
}

/// Why members of the input are missing, and their paths.
type Missing = (&'static Withholdable, &'static [&'static [&'static str]]);

/// Envoy removes `transfer-encoding`, so with no `content-length` a Check does not tell whether a body follows.
fn likely_body(method: &[u8], has_content_type: bool) -> Option<&'static [&'static [&'static str]]> {
    match method {
        b"GET" | b"HEAD" | b"OPTIONS" => None,
        _ if has_content_type => Some(&BODY_PATHS),
        // With no content type, `parsed_body` would be null in any case.
        b"POST" | b"PUT" | b"PATCH" => Some(&[TEXT, BYTES]),
        _ => None,
    }
}

fn put(members: &mut Object, path: &[&str], marker: Value) {
    let Some((name, rest)) = path.split_first() else { return };
    let key = Value::from(*name);
    if rest.is_empty() {
        members.insert(key, marker);
        return;
    }
    let mut inner = members.remove(&key).unwrap_or_else(Value::new_object);
    if let Ok(inner) = inner.as_object_mut() {
        put(inner, rest, marker);
    }
    members.insert(key, inner);
}
