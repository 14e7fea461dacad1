//! What a request has and Envoy did not pass on. An evaluation that reads it stops, so the request is denied.

use regogate_rego::value::Object;
use regogate_rego::{Entry, Value, Withholdable};
use regogate_runtime::config::BODY_PATHS;

use super::InputOptions;
use super::body_signs::{BodyHeaders, BodySigns, MethodKind};
use super::media::Media;
use super::schema::tag;
use super::wire::{self, MalformedError, Message};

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

static COMPRESSED_MESSAGE: Withholdable = Withholdable::new(
    BODY_NOT_SENT,
    "a gRPC message that the caller compressed, and that is therefore not decoded. Have the caller turn compression \
     off for this method",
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
    let mut parts = vec![&UNSENT_BODY, &TRUNCATED_BODY, &BODY_IN_OTHER_FORM, &COMPRESSED_MESSAGE];
    parts.extend(may_lack_principal.then_some(&PRINCIPAL));
    parts
}

/// Which of those parts one decision can read.
#[derive(Default)]
pub struct Withholding {
    parsed: bool,
    text: bool,
    bytes: bool,
    /// The policy names `truncated_body`, so it knows what to do with part of a body.
    handles_truncation: bool,
    /// The one form of the body, `body` or `rawBody`, that the policy names.
    only_form: Option<&'static [&'static str]>,
    principal: bool,
}

impl Withholding {
    pub fn of(entry: &Entry, options: &InputOptions) -> Self {
        let reads = entry.reads_to_decide();
        let is_guarded = |part, path| entry.may_withhold(part) && reads.touches(path);
        let is_named = |path| reads.touches(path) && reads.names(path);
        Self {
            parsed: is_guarded(&UNSENT_BODY, PARSED) && !options.skip_body_parse,
            text: is_guarded(&UNSENT_BODY, TEXT),
            bytes: is_guarded(&UNSENT_BODY, BYTES),
            handles_truncation: is_named(&["truncated_body"]) && !options.skip_body_parse,
            only_form: match (is_named(TEXT), is_named(BYTES)) {
                (true, false) => Some(TEXT),
                (false, true) => Some(BYTES),
                _ => None,
            },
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

    pub fn guards_body(&self) -> bool {
        self.parsed || self.text || self.bytes
    }

    pub fn mark_body(
        &self,
        http: &Message,
        headers: &BodyHeaders,
        options: &InputOptions,
        input: &mut Object,
    ) -> Result<(), MalformedError> {
        if self.guards_body() {
            self.mark_missing(&BodySigns::of_check(http, headers)?, options, input);
        }
        Ok(())
    }

    /// As [`Self::mark_body`], for an input that a decision log recorded.
    pub fn mark_logged_body(&self, input: &mut Value) {
        let signs = BodySigns::of_input(input);
        if let Ok(members) = input.as_object_mut() {
            self.mark_missing(&signs, &InputOptions::default(), members);
        }
    }

    fn mark_missing(&self, signs: &BodySigns, options: &InputOptions, input: &mut Object) {
        let Some((part, missing)) = self.missing_body(signs, options) else { return };
        let members = [(PARSED, self.parsed), (TEXT, self.text), (BYTES, self.bytes)];
        for (path, _) in members.into_iter().filter(|(path, is_read)| *is_read && missing.contains(path)) {
            put(input, path, part.marker());
        }
    }

    fn missing_body(&self, signs: &BodySigns, options: &InputOptions) -> Option<Missing> {
        let sent = signs.text_length.max(signs.bytes_length);
        if sent == 0 && signs.is_partial.is_none() {
            let missing = match signs.content_length {
                Some(0) => None,
                None if !signs.has_transfer_encoding => likely_body(signs, options),
                _ => Some(BODY_PATHS.as_slice()),
            };
            return Some((&UNSENT_BODY, missing?));
        }
        let is_truncated = signs.is_partial == Some(true) || signs.content_length.is_some_and(|length| length > sent);
        if is_truncated && !self.handles_truncation {
            // The whole of a body that is never parsed would leave `parsed_body` null too.
            return Some((&TRUNCATED_BODY, if signs.media.is_some() { &BODY_PATHS } else { &[TEXT, BYTES] }));
        }
        let is_decodable_grpc = signs.media == Some(Media::Grpc) && options.descriptors.is_some();
        if is_decodable_grpc && signs.first_byte.is_some_and(|flag| flag != 0) {
            // The backend reads such a message as any other, so a caller could hide it from the policy at will.
            return Some((&COMPRESSED_MESSAGE, &[PARSED]));
        }
        let other_form: &[&[&str]] = match (signs.text_length > 0, signs.bytes_length > 0) {
            (false, true) if self.only_form == Some(TEXT) => &[TEXT],
            (true, false) if is_decodable_grpc => &[PARSED, BYTES],
            (true, false) if self.only_form == Some(BYTES) => &[BYTES],
            _ => return None,
        };
        Some((&BODY_IN_OTHER_FORM, other_form))
    }
}

/// Why members of the input are missing, and their paths.
type Missing = (&'static Withholdable, &'static [&'static [&'static str]]);

/// Envoy removes `transfer-encoding`, so with no `content-length` a Check does not tell whether a body follows.
fn likely_body(signs: &BodySigns, options: &InputOptions) -> Option<&'static [&'static [&'static str]]> {
    match (signs.method, signs.has_content_type) {
        (MethodKind::Reading, _) => None,
        // The setting is not trusted this far: Envoy's configuration may have changed without it.
        (MethodKind::Writing, true) => Some(&BODY_PATHS),
        _ if options.envoy_sends_bodies => None,
        (MethodKind::Other, true) => Some(&BODY_PATHS),
        // With no content type, `parsed_body` would be null in any case.
        (MethodKind::Writing, false) => Some(&[TEXT, BYTES]),
        (MethodKind::Other, false) => None,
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

#[cfg(test)]
mod tests;
